// Runs each case in a process of its own, since a fault poisons the process, and prints one line for it.
//
//     ./cases            every case
//     ./cases NAME...    these cases
//
// A case holds no expectation. It prints what it saw, and nothing that depends on the card or the run.
#pragma once

#include <cuda.h>
#include <cuda_runtime.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <string>
#include <vector>

struct Case {
    std::string name;
    std::function<void()> run;
};

inline std::vector<Case> &cases() {
    static std::vector<Case> all;
    return all;
}

inline bool add_case(std::string name, std::function<void()> run) {
    cases().push_back({name, run});
    return true;
}

#define CASE(name)                                                                                                     \
    static void name();                                                                                                \
    static const bool added_##name = add_case(#name, name);                                                            \
    static void name()

// A step of preparation, which ends the case if it fails.
#define OK(call)                                                                                                       \
    do {                                                                                                               \
        if (int code = (int)(call)) {                                                                                  \
            printf("%s gave %d", #call, code);                                                                         \
            exit(0);                                                                                                   \
        }                                                                                                              \
    } while (0)

// Waits for the device, prints the result, and says whether all went well.
inline bool finish() {
    cudaError_t launch = cudaGetLastError();
    cudaError_t result = launch ? launch : cudaDeviceSynchronize();
    printf("%s", cudaGetErrorName(result));
    return result == cudaSuccess;
}

inline void run_alone(const Case &one) {
    printf("%s: ", one.name.c_str());
    fflush(stdout);
    pid_t child = fork();
    if (child == 0) {
        setvbuf(stdout, nullptr, _IONBF, 0);
        alarm(120);
        one.run();
        exit(0);
    }
    int status = 0;
    waitpid(child, &status, 0);
    if (WIFSIGNALED(status))
        printf("signal %s", WTERMSIG(status) == SIGSEGV ? "SIGSEGV" : strsignal(WTERMSIG(status)));
    printf("\n");
}

inline int run_cases(int argc, char **argv) {
    if (argc == 2 && !strcmp(argv[1], "--list")) {
        for (const Case &one : cases())
            puts(one.name.c_str());
        return 0;
    }
    for (const Case &one : cases()) {
        bool is_wanted = argc == 1;
        for (int index = 1; index < argc; index++)
            is_wanted |= one.name == argv[index];
        if (is_wanted)
            run_alone(one);
    }
    return 0;
}
