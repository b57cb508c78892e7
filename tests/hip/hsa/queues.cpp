// A queue is a ring of packets, which a thread of its own takes one after another.

#include "stand_in.h"

#include <atomic>
#include <hsa/amd_hsa_queue.h>
#include <thread>

namespace {

union Packet {
    uint16_t header;
    hsa_kernel_dispatch_packet_t dispatch;
    hsa_barrier_and_packet_t barrier;
    hsa_amd_barrier_value_packet_t value_barrier;
};

amd_queue_t &at(const hsa_queue_t *queue) { return *reinterpret_cast<amd_queue_t *>(const_cast<hsa_queue_t *>(queue)); }

void perform(const Packet &packet) {
    switch (packet.header & 0xff) {
    case HSA_PACKET_TYPE_KERNEL_DISPATCH: return dispatch(packet.dispatch);
    case HSA_PACKET_TYPE_BARRIER_AND:
        for (hsa_signal_t signal : packet.barrier.dep_signal)
            if (signal.handle) await(signal, [](hsa_signal_value_t value) { return value == 0; });
        return;
    case HSA_PACKET_TYPE_VENDOR_SPECIFIC:
        auto &barrier = packet.value_barrier;
        if (barrier.header.AmdFormat != HSA_AMD_PACKET_TYPE_BARRIER_VALUE) break;
        if (barrier.signal.handle == 0) return;
        if (barrier.cond != HSA_SIGNAL_CONDITION_LT) break;
        return await(barrier.signal, [&](hsa_signal_value_t value) { return (value & barrier.mask) < barrier.value; });
    }
    fprintf(stderr, "the stand-in HSA runtime does not know the packet %#x\n", packet.header);
    abort();
}

[[noreturn]] void serve(hsa_queue_t *queue) {
    for (uint64_t index = 0;; index++) {
        Packet &slot = static_cast<Packet *>(queue->base_address)[index % queue->size];
        // Threads may ring the doorbell out of order, so it only says when to look.
        await(queue->doorbell_signal, [&](hsa_signal_value_t) {
            return (__atomic_load_n(&slot.header, __ATOMIC_ACQUIRE) & 0xff) != HSA_PACKET_TYPE_INVALID;
        });
        Packet packet = slot;
        slot.header = HSA_PACKET_TYPE_INVALID;
        uint64_t started = nanoseconds();
        perform(packet);
        at(queue).read_dispatch_id = index + 1;
        complete(packet.dispatch.completion_signal, started);
    }
}

} // namespace

hsa_status_t hsa_queue_create(hsa_agent_t, uint32_t size, hsa_queue_type32_t type,
                              void (*)(hsa_status_t, hsa_queue_t *, void *), void *, uint32_t, uint32_t,
                              hsa_queue_t **made) {
    static std::atomic<uint64_t> count;
    hsa_queue_t *queue = *made = &(new amd_queue_t{})->hsa_queue;
    auto ring = new Packet[size];
    for (uint32_t i = 0; i < size; i++) ring[i].header = HSA_PACKET_TYPE_INVALID;
    *queue = {type, HSA_QUEUE_FEATURE_KERNEL_DISPATCH, ring, {}, size, 0, count++};
    hsa_signal_create(0, 0, nullptr, &queue->doorbell_signal);
    std::thread(serve, queue).detach();
    return OK;
}

// Its thread goes on sleeping.
hsa_status_t hsa_queue_destroy(hsa_queue_t *) { return OK; }

// Every queue has a thread, so none waits for another.
hsa_status_t hsa_amd_queue_set_priority(hsa_queue_t *, hsa_amd_queue_priority_t) { return OK; }

uint64_t hsa_queue_add_write_index_screlease(const hsa_queue_t *queue, uint64_t count) {
    return __atomic_fetch_add(&at(queue).write_dispatch_id, count, __ATOMIC_ACQ_REL);
}

uint64_t hsa_queue_load_write_index_relaxed(const hsa_queue_t *queue) { return at(queue).write_dispatch_id; }
uint64_t hsa_queue_load_read_index_relaxed(const hsa_queue_t *queue) { return at(queue).read_dispatch_id; }
uint64_t hsa_queue_load_read_index_scacquire(const hsa_queue_t *queue) { return at(queue).read_dispatch_id; }
