// The language that conformance cases are written in.
//
// A case holds no expectation. It makes calls and prints what came back, and that text is compared with what
// NVIDIA's driver printed. So a case prints nothing that depends on the card or the run: no address, no time, no
// count of cores. Cases may leak what they create, but leave no capture open and change no shared setting unless
// they run ALONE.
#pragma once

#include <cuda.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

// What a case finds when it starts.
enum class Start {
    Shared,      // The primary context is current, in a process that other cases have used.
    Alone,       // The primary context is current, in a fresh process.
    Initialised, // A fresh process after cuInit.
    Bare,        // A fresh process before cuInit.
};

// Results for cases to pass to the driver. Each starts at 77, which shows when a call leaves it alone.
struct Results {
    template <class T> static T unset() { return (T)77; }

    int i = 77, j = 77;
    unsigned u = 77, w = 77;
    size_t size = 77, count = 77;
    cuuint64_t wide = 77;
    unsigned long long id = 77, other_id = 77;
    float real = 77;
    CUdeviceptr p = 77, q = 77;
    void *v = unset<void *>();
    const char *text = "unset";
    CUcontext ctx = unset<CUcontext>();
    CUstream s = unset<CUstream>();
    CUevent e = unset<CUevent>();
    CUarray a = unset<CUarray>();
    CUmemoryPool pool = unset<CUmemoryPool>();
    CUmodule m = unset<CUmodule>();
    CUfunction f = unset<CUfunction>();
    CUlibrary lib = unset<CUlibrary>();
    CUkernel k = unset<CUkernel>();
    CUgraph g = unset<CUgraph>();
    CUgraphNode n = unset<CUgraphNode>();
    CUgraphExec x = unset<CUgraphExec>();
};

bool enlist(const char *file, const char *name, Start start, void (*run)());

#define DEFINE_CASE(name, start)                                                                                       \
    namespace {                                                                                                        \
    struct Case_##name : Results {                                                                                     \
        void run();                                                                                                    \
    };                                                                                                                 \
    const bool enlisted_##name = enlist(__FILE__, #name, Start::start, [] { Case_##name().run(); });                   \
    }                                                                                                                  \
    void Case_##name::run()

#define CASE(name) DEFINE_CASE(name, Shared)
#define ALONE(name) DEFINE_CASE(name, Alone)
#define NO_CONTEXT(name) DEFINE_CASE(name, Initialised)
#define BEFORE_INIT(name) DEFINE_CASE(name, Bare)

void ask(const char *question);
CUresult answer(CUresult result);
void answer(long long value);
void answer(const char *text);
void answer_bytes(const void *bytes, size_t count);
void require(const char *call, CUresult result);

// Prints a call and its result. The call is printed first, so that a crash has a name.
#define CALL(...) (ask(#__VA_ARGS__), answer(__VA_ARGS__))
// Prints an integer, or a string.
#define SHOW(...) (ask(#__VA_ARGS__), answer((long long)(__VA_ARGS__)))
#define TEXT(...) (ask(#__VA_ARGS__), answer((const char *)(__VA_ARGS__)))
// Prints bytes of host memory, or of device memory after the legacy stream's work.
#define HOST_BYTES(at, count) (ask("host bytes at " #at), answer_bytes(at, count))
#define DEVICE_BYTES(at, count) (ask("device bytes at " #at), answer_bytes(download(at, count).data(), count))
// A step of preparation: it prints only when it fails, and that ends the case.
#define OK(...) require(#__VA_ARGS__, __VA_ARGS__)
// Repeats a statement for several values, each of which converts to any integer or enum.
#define EACH(name, ...)                                                                                                \
    for (Any name : std::initializer_list<Any>{__VA_ARGS__})                                                           \
        if (SHOW(name.value), true)

struct Any {
    long long value;
    template <class T> Any(T value) : value((long long)value) {}
    template <class T> operator T() const { return (T)value; }
};

// An address that goes wherever the API wants a host or a device pointer.
struct Address {
    CUdeviceptr value;
    Address(CUdeviceptr value) : value(value) {}
    template <class T> Address(T *pointer) : value((CUdeviceptr)pointer) {}
    operator CUdeviceptr() const { return value; }
    template <class T> operator T *() const { return (T *)value; }
    template <class T> Address operator+(T bytes) const { return value + bytes; }
    volatile unsigned &word() const { return *(volatile unsigned *)value; }
};

constexpr size_t KiB = 1 << 10, MiB = 1 << 20, TOO_MUCH = size_t(1) << 50;

// Memory that holds zeros.
Address device(size_t bytes = 64);
Address pinned(size_t bytes = 64, unsigned flags = 0);
Address pageable(size_t bytes = 4096); // Whole pages of its own.
// Pageable or device memory that holds 1, 2, 3...
Address counting(size_t bytes = 4096);
Address counting_device(size_t bytes = 64);
std::vector<uint8_t> download(Address from, size_t bytes);
unsigned word_at(Address from);

CUcontext current();
CUcontext new_context(unsigned flags = 0); // It becomes current.
CUstream stream(unsigned flags = CU_STREAM_DEFAULT);
CUevent event(unsigned flags = CU_EVENT_DEFAULT);
CUgraph graph();
size_t node_count(CUgraph graph);
size_t edge_count(CUgraph graph);
CUgraphExec instantiate(CUgraph graph, unsigned long long flags = 0);
void run_graph(CUgraphExec executable);         // Waits for it.
void on_new_thread(std::function<void()> body); // Waits for it.
void count_call(void *counter);                 // A host function that adds 1 to an int.

// See harness.cpp for the kernels and variables in it.
extern const char *const PTX;
CUmodule module();
CUfunction kernel(const char *name);

template <class... Arguments>
CUresult launch(CUfunction function, CUstream on, unsigned threads, Arguments... arguments) {
    void *list[] = {&arguments..., nullptr};
    return cuLaunchKernel(function, 1, 1, 1, threads, 1, 1, 0, on, list, nullptr);
}

// Holds a stream up until it is opened, destroyed or out of time. A case that expects some call to wait for the
// stream gives it a SHORT time; the default is long enough that only such a wait runs it out.
class Gate {
public:
    static constexpr int SHORT = 100;
    explicit Gate(CUstream stream, int milliseconds = 4000);
    ~Gate() { open(); }
    void open() { state->is_open = true; }
    bool passed() const { return state->has_passed; }

private:
    struct State {
        int milliseconds;
        std::atomic<bool> is_open{false}, has_passed{false};
    } *state;
};
