// Says whether NVRTC's entry point is among the process's symbols, where cuda-bindings looks first.
#include <cuda.h>
#include <dlfcn.h>

#include <cstdio>

int main() {
    printf("before %d", dlsym(RTLD_DEFAULT, "nvrtcCompileProgram") != nullptr);
    cuInit(0);
    printf(", after %d\n", dlsym(RTLD_DEFAULT, "nvrtcCompileProgram") != nullptr);
}
