// `calls LIBRARY WHAT COUNT` makes one kind of call COUNT times, and prints the mean seconds for each.
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

// Each use looks its function up once.
#define CALL(name, ...)                                                                                                \
    do {                                                                                                               \
        static int (*function)();                                                                                      \
        if (!function) function = dlsym(library, #name);                                                               \
        int result = function(__VA_ARGS__);                                                                            \
        if (result) fprintf(stderr, #name " gave %d\n", result), exit(1);                                              \
    } while (0)

static void *library, *kernel;
static uint64_t address;

static void attribute(void) {
    int value;
    CALL(cuDeviceGetAttribute, &value, 1, 0);
}

static void copy(void) { CALL(cuMemcpyHtoDAsync_v2, address, &address, sizeof address, NULL); }

static void launch(void) {
    void *arguments[] = {&address, &address, &address};
    CALL(cuLaunchKernel, kernel, 4096, 1, 1, 256, 1, 1, 0, NULL, arguments, NULL);
}

static void allocate(size_t bytes) {
    uint64_t block;
    CALL(cuMemAlloc_v2, &block, bytes);
    CALL(cuMemFree_v2, block);
}

static void small(void) { allocate(4 << 10); }
static void large(void) { allocate(64 << 20); }

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

int main(int argc, char **argv) {
    const struct {
        const char *name;
        void (*run)(void);
    } all[] = {{"attribute", attribute}, {"copy", copy}, {"launch", launch}, {"small", small}, {"large", large}},
      *chosen = all;
    while (strcmp(chosen->name, argv[2])) chosen++;
    if (!(library = dlopen(argv[1], RTLD_NOW))) return fprintf(stderr, "%s\n", dlerror()), 1;

    void *context;
    CALL(cuInit, 0);
    CALL(cuDevicePrimaryCtxRetain, &context, 0);
    CALL(cuCtxSetCurrent, context);
    if (chosen->run == copy || chosen->run == launch) CALL(cuMemAlloc_v2, &address, sizeof address);
    if (chosen->run == launch) CALL(cuModuleGetFunction, &kernel, context, "_Z10vector_addPKfS0_Pf");

    long count = atol(argv[3]);
    chosen->run();
    double start = now();
    for (long i = 0; i < count; i++) chosen->run();
    CALL(cuStreamSynchronize, NULL);
    printf("%g\n", (now() - start) / count);
}
