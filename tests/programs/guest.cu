// guest SCENARIO: a program that treats the driver as real hosts do, or starves it. It prints "ok" if all went well.
#include "../samples/sample.h"

#include <cuda.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csetjmp>
#include <map>
#include <string>
#include <thread>

template <int Factor> __global__ void scale(int *values) { values[threadIdx.x] *= Factor; }

__global__ void endless(unsigned *state) {
    for (unsigned step = 0; step != 1; step += 2) *state += step;
}

__global__ void waits_in_vain(volatile unsigned *flag) {
    while (!*flag) {}
}

// Each factor is another kernel, and so another compile.
template <int Factor> static void compute() {
    std::vector<int> values = random_integers(64, 1000);
    Device<int> device(values);
    scale<Factor><<<1, 64>>>(device);
    for (int &value : values) value *= Factor;
    SAME(device.read(), values);
}

static unsigned *word() {
    unsigned *state;
    CHECK(cudaMalloc(&state, sizeof *state));
    CHECK(cudaMemset(state, 0, sizeof *state));
    return state;
}

static void start_endless() {
    endless<<<4, 32>>>(word());
    CHECK(cudaGetLastError());
    usleep(20000);
}

static void in_child(void (*body)()) {
    int status;
    pid_t child = fork();
    if (child == 0) body(), exit(0);
    REQUIRE(waitpid(child, &status, 0) == child && status == 0);
}

static void limit(int resource, rlim_t most) {
    rlimit both = {most, most};
    REQUIRE(setrlimit(resource, &both) == 0);
}

// Root is exempt from the limit on threads, so the refusal is made here.
static bool no_threads;
extern "C" int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*body)(void *), void *data) noexcept {
    static auto real = (decltype(&pthread_create))dlsym(RTLD_NEXT, "pthread_create");
    return no_threads ? EAGAIN : real(thread, attributes, body, data);
}

// Only root can give a file away, so any other user has to seem to be a stranger to its own.
static bool is_stranger;
extern "C" uid_t geteuid() noexcept { return syscall(SYS_geteuid) + is_stranger; }

// Root is exempt from a file's permissions too, until it gives that up.
static void drop_capabilities() {
    __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    __user_cap_data_struct none[2] = {};
    REQUIRE(syscall(SYS_capset, &header, none) == 0);
}

static sigjmp_buf after_fault;

static void leave_fault(int) { siglongjmp(after_fault, 1); }

static void each_gets_its_own_fault() {
    int *volatile nowhere = nullptr;
    if (sigsetjmp(after_fault, 1) == 0) exit(1 | *nowhere);
    if (sigsetjmp(after_fault, 1) != 0) FAIL("the program was given the kernel's fault");
    scale<3><<<1, 1>>>(nullptr);
    EXPECT(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
}

// A handler that passes every fault on, and that takes the first place back whenever it has lost it.
static struct sigaction displaced;
static volatile int faults_passed;

static void install_chaining_handler() {
    struct sigaction action = {};
    action.sa_flags = SA_SIGINFO;
    action.sa_sigaction = [](int signal, siginfo_t *info, void *context) {
        faults_passed = faults_passed + 1;
        displaced.sa_sigaction(signal, info, context);
    };
    usleep(1000);
    REQUIRE(sigaction(SIGSEGV, &action, &displaced) == 0);
}

static const std::map<std::string, void (*)()> scenarios = {
    {"plain", compute<3>},
    {"fork_before", [] { in_child(compute<3>), compute<5>(); }},
    {"fork_after",
     [] {
         start_endless();
         in_child([] { EXPECT(cudaDeviceSynchronize(), cudaErrorInitializationError); });
     }},
    {"exec",
     [] {
         start_endless();
         execlp("sh", "sh", "-c", "test -e /proc/$$/fd/3 || echo ok", nullptr);
     }},
    {"exit", start_endless},
    {"interrupt",
     [] {
         // A shell has its background jobs ignore it.
         signal(SIGINT, SIG_DFL);
         start_endless();
         std::thread([] { usleep(20000), kill(getpid(), SIGINT); }).detach();
         cudaDeviceSynchronize();
     }},
    {"dlclose",
     [] {
         for (int round = 0; round < 2; round++) {
             void *driver = dlopen("libcuda.so.1", RTLD_NOW);
             CHECK(((decltype(&cuInit))dlsym(driver, "cuInit"))(0));
             CHECK(dlclose(driver));
         }
         compute<3>();
     }},
    {"close_all",
     [] {
         // The numbers are closed and used again while the driver waits for a compiler that waits for this file to go.
         std::thread compiling(compute<5>);
         int mine[8];
         for (int tries = 0; tries < 1000 && access("waiting", F_OK) != 0; tries++) usleep(10000);
         for (int descriptor = 3; descriptor < 64; descriptor++) close(descriptor);
         for (int &descriptor : mine) descriptor = open("/dev/null", O_RDWR | O_CLOEXEC);
         usleep(400000);
         unlink("waiting");
         compiling.join();
         for (int descriptor : mine) REQUIRE(close(descriptor) == 0);
     }},
    {"reap_all",
     [] {
         signal(SIGCHLD, SIG_IGN);
         compute<3>();
         signal(SIGCHLD, [](int) { while (waitpid(-1, nullptr, WNOHANG) > 0) {} });
         compute<5>();
     }},
    {"own_handler", [] { signal(SIGSEGV, leave_fault), compute<3>(), each_gets_its_own_fault(); }},
    {"late_handler", [] { compute<3>(), signal(SIGSEGV, leave_fault), compute<5>(), each_gets_its_own_fault(); }},
    {"chaining_handler",
     [] {
         signal(SIGSEGV, leave_fault);
         for (int round = 0; round < 20; round++) compute<3>(), install_chaining_handler();
         each_gets_its_own_fault();
         REQUIRE(faults_passed == 1);
     }},
    {"unprivileged", [] { drop_capabilities(), compute<3>(), compute<5>(); }},
    {"stranger", [] { is_stranger = true, compute<3>(); }},
    {"cache_removed", [] { compute<3>(), REQUIRE(system("rm -r kernels") == 0), compute<5>(); }},
    {"hot",
     [] {
         Device<int> values(64);
         while (access("waiting", F_OK) != 0) scale<3><<<1000, 64>>>(values), values.read();
         compute<3>();
     }},
    {"runaway", [] { start_endless(); EXPECT(cudaDeviceSynchronize(), cudaErrorLaunchTimeout); }},
    {"starved",
     [] {
         waits_in_vain<<<4, 32>>>(word());
         EXPECT(cudaDeviceSynchronize(), cudaErrorLaunchTimeout);
     }},
    {"small_address_space", [] { limit(RLIMIT_AS, 512 << 20), compute<3>(); }},
    {"out_of_address_space",
     [] {
         limit(RLIMIT_AS, 1 << 30);
         void *huge;
         EXPECT(cudaMalloc(&huge, size_t(1) << 30), cudaErrorMemoryAllocation);
         cudaGetLastError();
         compute<3>();
     }},
    {"no_descriptors", [] { CHECK(cudaFree(0)); limit(RLIMIT_NOFILE, 3), compute<3>(); }},
    {"no_threads", [] { no_threads = true, compute<3>(); }},
    {"full_disk", [] { signal(SIGXFSZ, SIG_IGN), limit(RLIMIT_FSIZE, 400), compute<3>(); }},
    {"killed_in_mid_write", [] { limit(RLIMIT_CORE, 0), limit(RLIMIT_FSIZE, 400), compute<3>(); }},
    {"blocking",
     [] {
         scale<3><<<1, 1>>>(nullptr);
         EXPECT(cudaGetLastError(), cudaErrorIllegalAddress);
     }},
};

int main(int, char **argv) {
    scenarios.at(argv[1])();
    return passed();
}
