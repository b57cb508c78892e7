// A stand-in for AMD's HSA runtime, so that the real HIP runs without a GPU. It is preloaded, and is never shipped.
//
// It shows one GPU, whose memory is the host's. Queues, copies and signal handlers run on threads of their own, as they
// do on a GPU, and kernels run in tests/hip/executor. What is not defined here falls to the real runtime, which refuses.
//
//     HSA_STAND_IN_GPU       the target, such as gfx1100
//     HSA_STAND_IN_EXECUTOR  the executor's library; without it, kernels are skipped
//     HSA_STAND_IN_LAG       microseconds by which each signal's handler is late
//     HSA_STAND_IN_LOG       a file that gets a line for each dispatch

#pragma once

#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <string>
#include <vector>

constexpr hsa_status_t OK = HSA_STATUS_SUCCESS;
constexpr uint64_t CPU = 1, GPU = 2;
enum Pool : uint64_t { FINE_POOL = 1, KERNARG_POOL, COARSE_POOL, DEVICE_POOL, GROUP_POOL };
constexpr size_t DEVICE_BYTES = size_t(8) << 30;

template <class T> hsa_status_t give(void *to, T value) { return memcpy(to, &value, sizeof value), OK; }

uint64_t nanoseconds();

// Blocks until the signal's value satisfies the test.
void await(hsa_signal_t signal, std::function<bool(hsa_signal_value_t)> test);
// Notes when the work started and ended, and counts the signal down, unless it is null.
void complete(hsa_signal_t signal, uint64_t started);

// Runs a dispatch to its end.
void dispatch(const hsa_kernel_dispatch_packet_t &packet);
