// A driver that does nothing. It answers just enough for the tracer to do all of its work, spans included.
#include <stddef.h>
#include <stdint.h>

#define SUCCEEDS(name)                                                                                                 \
    int name(void) { return 0; }

SUCCEEDS(cuInit)
SUCCEEDS(cuCtxSetCurrent)
SUCCEEDS(cuEventQuery)
SUCCEEDS(cuEventRecord)
SUCCEEDS(cuLaunchKernel)
SUCCEEDS(cuMemcpyHtoDAsync_v2)
SUCCEEDS(cuMemFree_v2)
SUCCEEDS(cuStreamSynchronize)
SUCCEEDS(cuThreadExchangeStreamCaptureMode)

static const uintptr_t CONTEXT = 0x55d0c0de1000;
static uintptr_t last_handle = 0x7f0000000000;

int cuCtxGetCurrent(uintptr_t *context) { return *context = CONTEXT, 0; }
int cuCtxGetDevice(int *device) { return *device = 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) { return *value = 1024, 0; }
int cuDevicePrimaryCtxRetain(uintptr_t *context, int device) { return *context = CONTEXT, 0; }
int cuEventCreate(uintptr_t *event, unsigned flags) { return *event = last_handle += 256, 0; }
int cuEventElapsedTime(float *milliseconds, void *from, void *to) { return *milliseconds = 0, 0; }
int cuFuncGetParamCount(void *function, size_t *count) { return *count = 3, 0; }
int cuFuncGetParamInfo(void *function, size_t index, size_t *offset, size_t *size) { return *size = 8, 0; }
int cuMemAlloc_v2(uintptr_t *address, size_t bytes) { return *address = last_handle += 256, 0; }
int cuModuleGetFunction(uintptr_t *function, void *module, char *name) { return *function = last_handle += 256, 0; }
int cuStreamGetCtx(void *stream, uintptr_t *context) { return *context = CONTEXT, 0; }
int cuStreamIsCapturing(void *stream, int *status) { return *status = 0; }
