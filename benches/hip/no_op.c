// HIP with the calls that are timed doing nothing, so that what is left is the driver's own time. It links the real one
// for the rest.

static _Alignas(4096) char memory[4096];

int hipMalloc(void **address) { return *address = memory, 0; }
int hipFree() { return 0; }
int hipMemcpyAsync() { return 0; }
int hipMemsetD32Async() { return 0; }
int hipModuleLaunchKernel() { return 0; }
int hipEventCreateWithFlags() { return 0; }
int hipEventRecord() { return 0; }
int hipEventDestroy() { return 0; }
int hipStreamSynchronize() { return 0; }
