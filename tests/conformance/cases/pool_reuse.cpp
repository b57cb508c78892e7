// When a pool hands out again what a stream has freed, and what the memory then holds.

#include "pools.h"

constexpr CUmemPool_attribute FOLLOWS_EVENTS = CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES,
                              OPPORTUNISTIC = CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC,
                              ADDS_WAITS = CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES;

// NVIDIA's pools grow in steps of this size, so a buffer of it leaves no room beside it.
constexpr size_t STEP = 32 * MiB;

static CUstream independent() { return stream(CU_STREAM_NON_BLOCKING); }

static CUevent recorded(CUstream on) {
    CUevent made = event();
    OK(cuEventRecord(made, on));
    return made;
}

static void order(CUstream first, CUstream second) { OK(cuStreamWaitEvent(second, recorded(first), 0)); }

static CUmemoryPool pool_with(bool follows_events, bool opportunistic, bool adds_waits) {
    CUmemoryPool pool = new_pool();
    OK(set(pool, FOLLOWS_EVENTS, follows_events));
    OK(set(pool, OPPORTUNISTIC, opportunistic));
    OK(set(pool, ADDS_WAITS, adds_waits));
    OK(set(pool, THRESHOLD, ~0ull));
    return pool;
}

// A buffer whose free waits in a stream behind a gate.
struct PendingFree {
    CUmemoryPool pool;
    Address buffer;
    Gate gate;

    explicit PendingFree(CUstream on, CUmemoryPool from = pool_with(true, false, false))
        : pool(from), buffer(take(from, STEP, on)), gate(on) {
        OK(cuMemFreeAsync(buffer, on));
    }

    bool goes_to(CUstream other) { return take(pool, STEP, other).value == buffer.value; }

    void finish(CUevent after) {
        gate.open();
        while (cuEventQuery(after) == CUDA_ERROR_NOT_READY) std::this_thread::yield();
    }
};

CASE(ordered_by_an_event) {
    EACH (policies, 0, 1, 2, 3, 4, 5, 6, 7) {
        CUstream first = independent(), second = independent();
        PendingFree freed(first, pool_with(policies.value & 1, policies.value & 2, policies.value & 4));
        order(first, second);
        SHOW(freed.goes_to(second)), SHOW(get(freed.pool, RESERVED) / MiB), SHOW(get(freed.pool, USED) / MiB);
    }
}
CASE(not_ordered) {
    EACH (policies, 0, 1, 2, 3, 4, 5, 6, 7) {
        CUstream first = independent(), second = independent();
        PendingFree freed(first, pool_with(policies.value & 1, policies.value & 2, policies.value & 4));
        SHOW(freed.goes_to(second)), SHOW(get(freed.pool, RESERVED) / MiB), SHOW(freed.gate.passed());
    }
}
CASE(event_recorded_before_the_free) {
    CUstream first = independent(), second = independent();
    e = recorded(first);
    PendingFree freed(first);
    OK(cuStreamWaitEvent(second, e, 0));
    SHOW(freed.goes_to(second));
}
CASE(event_recorded_again_after_the_wait) {
    CUstream first = independent(), second = independent();
    e = recorded(first);
    OK(cuStreamWaitEvent(second, e, 0));
    PendingFree freed(first);
    OK(cuEventRecord(e, first));
    SHOW(freed.goes_to(second));
}
CASE(event_without_timing_and_destroyed) {
    CUstream first = independent(), second = independent();
    PendingFree freed(first);
    e = event(CU_EVENT_DISABLE_TIMING);
    OK(cuEventRecord(e, first)), OK(cuStreamWaitEvent(second, e, 0)), OK(cuEventDestroy(e));
    SHOW(freed.goes_to(second));
}
CASE(ordered_the_other_way) {
    CUstream first = independent(), second = independent();
    PendingFree freed(first);
    order(second, first);
    SHOW(freed.goes_to(second));
}
CASE(ordered_through_other_streams) {
    EACH (between, 1, 3) {
        CUstream last = independent();
        PendingFree freed(last);
        for (int step = 0; step <= between.value; step++) {
            CUstream next = independent();
            order(last, next);
            last = next;
        }
        SHOW(freed.goes_to(last));
    }
}
CASE(chain_made_in_the_wrong_order) {
    CUstream first = independent(), second = independent(), third = independent();
    PendingFree freed(first);
    order(second, third), order(first, second);
    SHOW(freed.goes_to(third));
}
CASE(freeing_stream_destroyed) {
    CUstream first = independent(), second = independent();
    PendingFree freed(first);
    order(first, second);
    OK(cuStreamDestroy(first));
    SHOW(freed.goes_to(second));
}
CASE(from_the_legacy_stream) {
    EACH (flags, CU_STREAM_DEFAULT, CU_STREAM_NON_BLOCKING)
        EACH (has_work, 0, 1) {
            s = stream(flags);
            Address word = device();
            PendingFree freed(nullptr);
            if (has_work.value) OK(cuMemsetD8Async(word, 0, 4, s));
            SHOW(freed.goes_to(s));
        }
}
CASE(to_the_legacy_stream) {
    EACH (flags, CU_STREAM_DEFAULT, CU_STREAM_NON_BLOCKING)
        EACH (has_work, 0, 1) {
            Address word = device();
            PendingFree freed(stream(flags));
            if (has_work.value) OK(cuMemsetD8Async(word, 0, 4, nullptr));
            SHOW(freed.goes_to(nullptr));
        }
}
CASE(through_the_legacy_stream) {
    EACH (has_work, 0, 1, 2) {
        Address word = device();
        s = stream();
        PendingFree freed(stream());
        if (has_work.value > 0) OK(cuMemsetD8Async(word, 0, 4, nullptr));
        if (has_work.value > 1) OK(cuMemsetD8Async(word, 0, 4, s));
        SHOW(freed.goes_to(s));
    }
}
CASE(legacy_order_without_following_events) {
    Address word = device();
    s = stream();
    PendingFree freed(nullptr, pool_with(false, false, false));
    OK(cuMemsetD8Async(word, 0, 4, s));
    SHOW(freed.goes_to(s));
}
CASE(ordered_by_the_context) {
    CUstream first = independent(), second = independent();
    PendingFree freed(first);
    OK(cuCtxWaitEvent(current(), recorded(first)));
    SHOW(freed.goes_to(second));
}
CASE(ordered_by_an_event_of_the_context) {
    CUstream first = independent(), second = independent();
    PendingFree freed(first);
    e = event();
    OK(cuCtxRecordEvent(current(), e)), OK(cuStreamWaitEvent(second, e, 0));
    SHOW(freed.goes_to(second));
}
CASE(free_has_happened) {
    EACH (policies, 0, 1, 2) {
        CUstream first = independent(), second = independent();
        PendingFree freed(first, pool_with(policies.value & 1, policies.value & 2, false));
        freed.finish(recorded(first));
        SHOW(freed.goes_to(second));
    }
}
CASE(free_has_happened_and_is_ordered) {
    CUstream first = independent(), second = independent();
    PendingFree freed(first);
    freed.finish(e = recorded(first));
    OK(cuStreamWaitEvent(second, e, 0));
    SHOW(freed.goes_to(second));
}
CASE(free_was_synchronized) {
    EACH (how, 0, 1, 2) {
        CUstream first = independent(), second = independent();
        PendingFree freed(first, pool_with(false, false, false));
        freed.gate.open();
        if (how.value == 0) OK(cuStreamSynchronize(first));
        if (how.value == 1) OK(cuEventSynchronize(recorded(first)));
        if (how.value == 2) OK(cuCtxSynchronize());
        SHOW(freed.goes_to(second));
    }
}
CASE(producer_and_consumer) {
    CUstream producer = stream(), consumer = stream();
    pool = new_pool();
    Gate gate(producer);
    for (int round = 0; round < 6; round++) {
        Address buffer = take(pool, STEP, producer);
        order(producer, consumer);
        OK(cuMemFreeAsync(buffer, consumer));
        order(consumer, producer);
    }
    SHOW(get(pool, RESERVED_HIGH) / MiB), SHOW(get(pool, USED_HIGH) / MiB), SHOW(get(pool, USED));
}

// Fills a buffer and frees it, and shows both ends of the next one.
static void show_next_contents(CUmemoryPool pool, size_t bytes, bool synchronizes) {
    Address first = take(pool, bytes);
    OK(cuMemsetD8Async(first, 7, bytes, nullptr));
    OK(cuMemFreeAsync(first, nullptr));
    if (synchronizes) OK(cuStreamSynchronize(nullptr));
    Address second = take(pool, bytes);
    DEVICE_BYTES(second, 4), DEVICE_BYTES(second + (bytes - 4), 4);
}

CASE(contents_without_synchronizing) {
    EACH (bytes, 256, MiB, STEP) show_next_contents(new_pool(), bytes, false);
}
CASE(contents_below_the_threshold) {
    EACH (bytes, 256, MiB, STEP) show_next_contents(pool_with(true, true, true), bytes, true);
}
CASE(contents_after_release) {
    EACH (bytes, 256, 64 * KiB, MiB, STEP) show_next_contents(new_pool(), bytes, true);
}
CASE(contents_beside_a_live_buffer) {
    EACH (bytes, 256, MiB) {
        pool = new_pool();
        take(pool, 256);
        show_next_contents(pool, bytes, true);
    }
}
