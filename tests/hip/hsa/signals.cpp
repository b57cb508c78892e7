// Signals, under one lock, and the one thread that runs their handlers.

#include "stand_in.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <hsa/amd_hsa_signal.h>
#include <mutex>
#include <thread>

namespace {

struct Handler {
    hsa_signal_t signal;
    hsa_signal_condition_t condition;
    hsa_signal_value_t value;
    hsa_amd_signal_handler function;
    void *argument;
};

// Never destroyed, since threads wait on them until the process is gone.
auto &lock = *new std::mutex;
auto &changed = *new std::condition_variable;
auto &handlers = *new std::vector<Handler>;

const uint64_t lag = getenv("HSA_STAND_IN_LAG") ? atoll(getenv("HSA_STAND_IN_LAG")) * 1000 : 0;

// This follows HIP's own teardown, and gives a late handler the time to meet what is left.
[[gnu::destructor]] void linger() { std::this_thread::sleep_for(std::chrono::nanoseconds(2 * lag)); }

amd_signal_t &at(hsa_signal_t signal) { return *reinterpret_cast<amd_signal_t *>(signal.handle); }

bool holds(hsa_signal_value_t value, hsa_signal_condition_t condition, hsa_signal_value_t other) {
    switch (condition) {
    case HSA_SIGNAL_CONDITION_EQ: return value == other;
    case HSA_SIGNAL_CONDITION_NE: return value != other;
    case HSA_SIGNAL_CONDITION_LT: return value < other;
    default: return value >= other;
    }
}

void change(std::function<void()> how) {
    std::lock_guard held(lock);
    how();
    changed.notify_all();
}

[[noreturn]] void run_handlers() {
    auto is_due = [](Handler &it) { return holds(at(it.signal).value, it.condition, it.value); };
    for (std::unique_lock held(lock);;) {
        auto due = handlers.end();
        changed.wait(held, [&] { return (due = std::find_if(handlers.begin(), handlers.end(), is_due)) != handlers.end(); });
        Handler handler = *due;
        handlers.erase(due);
        hsa_signal_value_t value = at(handler.signal).value;
        held.unlock();
        // It spins, as a thread that waits for a core is not asleep either.
        for (uint64_t end = nanoseconds() + lag; nanoseconds() < end;) {}
        bool stays = handler.function(value, handler.argument);
        held.lock();
        if (stays) handlers.push_back(handler);
    }
}

} // namespace

uint64_t nanoseconds() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

void await(hsa_signal_t signal, std::function<bool(hsa_signal_value_t)> test) {
    std::unique_lock held(lock);
    changed.wait(held, [&] { return test(at(signal).value); });
}

void complete(hsa_signal_t signal, uint64_t started) {
    if (signal.handle == 0) return;
    change([&] {
        at(signal).start_ts = started;
        at(signal).end_ts = nanoseconds();
        at(signal).value -= 1;
    });
}

hsa_status_t hsa_signal_create(hsa_signal_value_t value, uint32_t, const hsa_agent_t *, hsa_signal_t *signal) {
    signal->handle = reinterpret_cast<uint64_t>(new amd_signal_t{});
    at(*signal).value = value;
    return OK;
}

hsa_status_t hsa_amd_signal_create(hsa_signal_value_t value, uint32_t, const hsa_agent_t *, uint64_t,
                                   hsa_signal_t *signal) {
    return hsa_signal_create(value, 0, nullptr, signal);
}

// A queue or a handler may still look at it, so it stays.
hsa_status_t hsa_signal_destroy(hsa_signal_t) { return OK; }

hsa_signal_value_t hsa_signal_load_relaxed(hsa_signal_t signal) { return at(signal).value; }

void hsa_signal_store_relaxed(hsa_signal_t signal, hsa_signal_value_t value) {
    change([&] { at(signal).value = value; });
}

void hsa_signal_store_screlease(hsa_signal_t signal, hsa_signal_value_t value) { hsa_signal_store_relaxed(signal, value); }
void hsa_signal_silent_store_relaxed(hsa_signal_t signal, hsa_signal_value_t value) { at(signal).value = value; }

void hsa_signal_add_relaxed(hsa_signal_t signal, hsa_signal_value_t value) {
    change([&] { at(signal).value += value; });
}

void hsa_signal_subtract_relaxed(hsa_signal_t signal, hsa_signal_value_t value) { hsa_signal_add_relaxed(signal, -value); }

hsa_signal_value_t hsa_signal_wait_scacquire(hsa_signal_t signal, hsa_signal_condition_t condition,
                                             hsa_signal_value_t other, uint64_t timeout, hsa_wait_state_t) {
    std::unique_lock held(lock);
    std::chrono::nanoseconds limit(std::min(timeout, uint64_t(1) << 60));
    changed.wait_for(held, limit, [&] { return holds(at(signal).value, condition, other); });
    return at(signal).value;
}

hsa_status_t hsa_amd_signal_async_handler(hsa_signal_t signal, hsa_signal_condition_t condition,
                                          hsa_signal_value_t value, hsa_amd_signal_handler function, void *argument) {
    static std::once_flag started;
    std::call_once(started, [] { std::thread(run_handlers).detach(); });
    change([&] { handlers.push_back({signal, condition, value, function, argument}); });
    return OK;
}

hsa_status_t hsa_amd_profiling_get_dispatch_time(hsa_agent_t, hsa_signal_t signal,
                                                 hsa_amd_profiling_dispatch_time_t *time) {
    return *time = {at(signal).start_ts, at(signal).end_ts}, OK;
}

hsa_status_t hsa_amd_profiling_get_async_copy_time(hsa_signal_t signal, hsa_amd_profiling_async_copy_time_t *time) {
    return *time = {at(signal).start_ts, at(signal).end_ts}, OK;
}

// Times are always noted.
hsa_status_t hsa_amd_profiling_set_profiler_enabled(hsa_queue_t *, int) { return OK; }
hsa_status_t hsa_amd_profiling_async_copy_enable(bool) { return OK; }
