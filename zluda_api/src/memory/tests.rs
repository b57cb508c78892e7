//! Memory on the mock back end, whose queues run as late as they may: a buffer that is reused or freed too early shows
//! as a wrong byte or a panic every time.

use std::collections::BTreeMap;

use understudy_backend::Timing;

use super::pointer::AttributeValue;
use super::pool::{Pool, PoolClass};
use super::range_map::RangeMap;
use super::*;
use crate::context::ApiVersion;
use crate::mock::{self, MEMORY_BYTES, memset};
use crate::operation::MemcpyOperation;
use crate::operation::memcpy::Pointer;
use crate::{Context, Live, Operation, Stream};

struct Random(u64);

impl Random {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 24) % limit
    }

    /// As often small as large.
    fn size(&mut self, most_bits: u64) -> u64 {
        let bits = self.below(most_bits + 1);
        1 + self.below(1 << bits)
    }
}

fn code<T>(result: Result<T>) -> CUresult {
    result.map_or_else(|error| error.code(), |_| CUDA_SUCCESS)
}

fn copy(stream: &Stream, to: Address, from: Address, bytes: u64) {
    // SAFETY: the tests name only pageable memory of their own, which outlives this call.
    let memcpy = unsafe { MemcpyOperation::linear(stream.context(), Pointer::any(to), Pointer::any(from), bytes) };
    stream.submit(Operation::Memcpy(memcpy.unwrap().unwrap())).unwrap();
}

fn streams<const N: usize>(context: &'static Context) -> [Live<Stream>; N] {
    [(); N].map(|()| Stream::create(context, CU_STREAM_NON_BLOCKING.0, 0).unwrap())
}

fn counter(pool: &Pool, attribute: CUmemPool_attribute) -> u64 {
    let AttributeValue::U64(bytes) = pool.attribute(attribute).unwrap() else { panic!("a counter has 64 bits") };
    bytes
}

#[test]
fn the_range_map_agrees_with_a_list() {
    for seed in 0..10 {
        let mut random = Random(seed);
        let mut map = RangeMap::default();
        let mut model = Vec::<std::ops::Range<u64>>::new();
        for _ in 0..2000 {
            let start = random.below(1 << 20);
            let range = start..start + random.size(17);
            let meeting = model.iter().filter(|other| other.start < range.end && range.start < other.end);
            let mut expected: Vec<_> = meeting.map(|other| other.start).collect();
            let mut found: Vec<u64> = map.overlapping(range.clone()).into_iter().copied().collect();
            expected.sort_unstable();
            found.sort_unstable();
            assert_eq!(found, expected, "seed {seed}");
            let holder = model.iter().find(|other| other.contains(&start)).map(|other| other.start);
            assert_eq!((map.get(start).copied(), map.get_mut(start).copied()), (holder, holder), "seed {seed}");
            if expected.is_empty() {
                map.insert(range.clone(), start);
                model.push(range);
            } else if random.below(3) == 0 {
                assert_eq!((map.remove(expected[0]), map.remove(expected[0])), (Some(expected[0]), None));
                model.retain(|other| other.start != expected[0]);
            }
        }
    }
}

/// What the model knows of a live allocation.
struct ModelAllocation {
    bytes: u64,
    pool: Option<usize>,
    /// The stream that last used it, and that wrote `mark` to its first byte.
    stream: usize,
    mark: u8,
}

/// Each allocation's mark is copied to a log just before it is freed, in stream order. If its memory went to someone
/// else too early, the log has the newcomer's mark.
#[test]
fn random_allocations_agree_with_a_model() {
    const STEPS: u64 = 1500;
    for seed in 0..12 {
        let (context, mock) = mock::start();
        let driver = context.driver();
        let memory = &context.driver().memory;
        let mut random = Random(seed);
        let streams = streams::<3>(context);
        let class = PoolClass::device(context.device_id());
        let location = Location::Device(context.device_id()).to_cuda();
        let properties = CUmemPoolProps { allocType: CU_MEM_ALLOCATION_TYPE_PINNED, location, ..Default::default() };
        let pools = [memory.default_pool(driver, class).unwrap(), Pool::create(driver, &properties).unwrap()];
        pools[1].set_attribute(CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, random.size(28)).unwrap();
        pools[1].set_attribute(CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC, seed & 1).unwrap();
        pools[1].set_attribute(CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, seed & 2).unwrap();
        let log = memory.allocate_pinned(context, STEPS, 0).unwrap();
        let mut live = BTreeMap::<Address, ModelAllocation>::new();
        let mut expected_log = Vec::new();
        let mut refusals = 0;

        for step in 0..STEPS {
            let at = random.below(3) as usize;
            let stream = &streams[at];
            match random.below(20) {
                0..10 => {
                    let bytes = if random.below(4) == 0 { (4 + random.below(4)) << 20 } else { random.size(12) };
                    let pool = Some(random.below(3) as usize).filter(|&pool| pool < pools.len());
                    let allocated = match pool {
                        Some(pool) => memory.allocate_async(stream, Some(pools[pool].clone()), bytes),
                        None => memory.allocate(context, bytes),
                    };
                    let Ok(address) = allocated else {
                        // A reused buffer may be a quarter larger than what it was asked for.
                        let held: u64 = live.values().map(|one| one.bytes.next_multiple_of(512)).sum();
                        assert!(held + held / 4 + bytes > MEMORY_BYTES, "seed {seed}: refused with room to spare");
                        assert_eq!(code(allocated), CUDA_ERROR_OUT_OF_MEMORY);
                        refusals += 1;
                        continue;
                    };
                    let before = live.range(..address + bytes).next_back();
                    assert!(before.is_none_or(|(start, one)| start + one.bytes <= address), "seed {seed}: overlap");
                    assert_eq!(memory.address_range(address + bytes - 1), Ok((address, bytes)));
                    assert_eq!(code(memset(stream, address, bytes + 1, 0)), CUDA_ERROR_INVALID_VALUE);
                    memset(stream, address, 1, step as u8).unwrap();
                    live.insert(address, ModelAllocation { bytes, pool, stream: at, mark: step as u8 });
                }
                10..18 if !live.is_empty() => {
                    let address = *live.keys().nth(random.below(live.len() as u64) as usize).unwrap();
                    let one = live.remove(&address).unwrap();
                    stream.wait_for(streams[one.stream].record(Timing::Untimed).unwrap()).unwrap();
                    copy(stream, log + expected_log.len() as u64, address, 1);
                    expected_log.push(one.mark);
                    let freed = if random.below(12) == 0 {
                        memory.free(driver, address)
                    } else {
                        memory.free_async(stream, address)
                    };
                    assert_eq!(
                        (code(freed), code(memory.free(driver, address))),
                        (CUDA_SUCCESS, CUDA_ERROR_INVALID_VALUE)
                    );
                }
                18 => stream.synchronize().unwrap(),
                _ => pools[at % 2].trim(random.size(24)),
            }
            for (index, pool) in pools.iter().enumerate() {
                let used: u64 = live.values().filter(|one| one.pool == Some(index)).map(|one| one.bytes).sum();
                assert_eq!(counter(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), used, "seed {seed}, step {step}");
                assert!(counter(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) >= used);
            }
            assert!(
                live.values().map(|one| one.bytes).sum::<u64>() + memory.info(context.device_id()).0 <= MEMORY_BYTES
            );
        }

        context.synchronize().unwrap();
        assert_eq!(mock.read(log, expected_log.len() as u64), expected_log, "seed {seed}");
        assert!(refusals > 0, "seed {seed} never met the budget");
        Pool::destroy(driver, &pools[1]).unwrap();
        for address in live.into_keys() {
            memory.free(driver, address).unwrap();
        }
        context.destroy().unwrap();
        assert_eq!(
            (mock.allocations(), memory.info(context.device_id())),
            (0, (MEMORY_BYTES, MEMORY_BYTES)),
            "seed {seed}"
        );
    }
}

#[test]
fn the_budget_is_exact_and_each_device_has_its_own() {
    let (context, _mock) = mock::start();
    let memory = &context.driver().memory;
    assert_eq!(code(memory.allocate(context, MEMORY_BYTES + 1)), CUDA_ERROR_OUT_OF_MEMORY);
    memory.allocate(context, MEMORY_BYTES).unwrap();
    assert_eq!(code(memory.allocate(context, 1)), CUDA_ERROR_OUT_OF_MEMORY);
    memory.allocate_managed(context, 1, CU_MEM_ATTACH_GLOBAL.0).unwrap();
    memory
        .allocate(Context::create(context.driver(), &context.driver().devices()[1], 0, ApiVersion::V3020).unwrap(), 1)
        .unwrap();
}

#[test]
fn a_full_device_makes_one_stream_wait_for_anothers_free() {
    let (context, mock) = mock::start();
    let memory = &context.driver().memory;
    let [first, second] = streams(context);
    let address = memory.allocate_async(&first, None, MEMORY_BYTES).unwrap();
    memset(&first, address, 1, 1).unwrap();
    memory.free_async(&first, address).unwrap();
    assert_eq!(memory.allocate_async(&second, None, MEMORY_BYTES), Ok(address));
    assert_eq!(first.is_idle(), Ok(false));
    memset(&second, address, 1, 2).unwrap();
    second.synchronize().unwrap();
    assert_eq!((first.is_idle(), mock.read(address, 1)), (Ok(true), vec![2]));
}

#[test]
fn waiting_for_a_stream_shrinks_the_pools() {
    let (context, _mock) = mock::start();
    let memory = &context.driver().memory;
    let [stream] = streams(context);
    let before = memory.info(DeviceId(0));
    let address = memory.allocate_async(&stream, None, MEMORY_BYTES / 2).unwrap();
    memset(&stream, address, 1, 1).unwrap();
    memory.free_async(&stream, address).unwrap();
    assert_ne!(memory.info(DeviceId(0)), before);
    stream.synchronize().unwrap();
    assert_eq!(memory.info(DeviceId(0)), before);
}

#[test]
fn a_pageable_source_is_finished_with_whatever_its_size() {
    let (context, mock) = mock::start();
    let memory = &context.driver().memory;
    let [stream] = streams(context);
    for bytes in [3, 3 << 20] {
        let address = memory.allocate(context, bytes).unwrap();
        let mut source = vec![7u8; bytes as usize];
        memset(&stream, address, bytes, 1).unwrap();
        copy(&stream, address, source.as_mut_ptr() as Address, bytes);
        source.fill(9);
        stream.synchronize().unwrap();
        assert!(mock.read(address, bytes).iter().all(|&byte| byte == 7));
    }
}

#[test]
fn a_variable_is_aligned_and_only_its_owner_frees_it() {
    let (context, mock) = mock::start();
    let memory = &context.driver().memory;
    memory.allocate(context, 1).unwrap();
    let variable = memory.allocate_driver_buffer(Some(context), 10, 8192, false).unwrap();
    let address = variable.address();
    assert_eq!((address % 8192, memory.address_range(address + 9)), (0, Ok((address, 10))));
    assert_eq!(code(memory.free(context.driver(), address)), CUDA_ERROR_INVALID_VALUE);
    context.destroy().unwrap();
    drop(variable);
    assert_eq!(
        (code(memory.check_reachable(address, 1, Access::Read)), mock.allocations()),
        (CUDA_ERROR_INVALID_VALUE, 0)
    );
}

#[test]
fn a_graphs_allocation_outlives_the_graph_until_it_is_freed() {
    let (context, mock) = mock::start();
    let memory = &context.driver().memory;
    let buffer = memory.graph_buffer(context.device_id(), 100).unwrap();
    let address = buffer.address();
    assert_eq!(code(memory.free(context.driver(), address)), CUDA_ERROR_INVALID_VALUE);
    buffer.set_live(true);
    drop(buffer);
    memory.check_reachable(address, 100, Access::ReadWrite).unwrap();
    memory.free(context.driver(), address).unwrap();
    assert_eq!(mock.allocations(), 0);
}

#[test]
fn advice_holds_for_a_range_only_if_it_holds_for_every_page() {
    let (context, _mock) = mock::start();
    let driver = context.driver();
    let memory = &context.driver().memory;
    let start = memory.allocate_managed(context, 6 << 12, CU_MEM_ATTACH_GLOBAL.0).unwrap().next_multiple_of(1 << 12);
    let advise = |page: u64, bytes, advice, ordinal| {
        memory.advise(driver, start + (page << 12), bytes, advice, &Location::from_ordinal(ordinal))
    };
    let ask = |page: u64, pages: u64, attribute, bytes| -> Vec<i32> {
        memory.hints(start + (page << 12), pages << 12).unwrap().attribute(attribute, bytes).unwrap().collect()
    };
    advise(1, 4097, CU_MEM_ADVISE_SET_READ_MOSTLY, 99).unwrap();
    advise(0, 4 << 12, CU_MEM_ADVISE_SET_ACCESSED_BY, 1).unwrap();
    advise(2, 1, CU_MEM_ADVISE_SET_ACCESSED_BY, 0).unwrap();
    advise(3, 1, CU_MEM_ADVISE_SET_PREFERRED_LOCATION, CU_DEVICE_CPU).unwrap();
    memory
        .prefetch(&[Prefetch { address: start, bytes: 1, destination: Some(Location::Device(DeviceId(1))) }])
        .unwrap();
    assert_eq!(memory.locations(start, 4 << 12, 3 << 12), Ok(vec![Location::Host; 2]));
    assert_eq!(memory.locations(start, 5000, 4096), Ok(vec![Location::Device(DeviceId(1)), Location::Host]));
    assert_eq!(code(advise(0, 1, CU_MEM_ADVISE_SET_PREFERRED_LOCATION, 2)), CUDA_ERROR_INVALID_DEVICE);
    assert_eq!(code(advise(0, 7 << 12, CU_MEM_ADVISE_SET_READ_MOSTLY, 0)), CUDA_ERROR_INVALID_VALUE);

    assert_eq!(
        [(1, 2), (0, 2), (2, 2)].map(|(page, pages)| ask(page, pages, CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY, 4)),
        [[1], [0], [0]]
    );
    assert_eq!([1, 2].map(|pages| ask(2, pages, CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY, 12)), [[0, 1, -2], [1, -2, -2]]);
    assert_eq!([1, 2].map(|pages| ask(3, pages, CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION, 4)), [[-1], [-2]]);
    assert_eq!([1, 2].map(|pages| ask(0, pages, CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION, 4)), [[1], [-2]]);
}

#[test]
fn registered_memory_may_have_another_address_on_the_device() {
    let (context, _) = mock::start();
    let driver = context.driver();
    let host = 0x7000_0000;
    let memory = &driver.memory;
    memory.register(context, host, 100, 0).unwrap();
    let on_device = memory.device_pointer(host + 8, 0).unwrap();
    assert_ne!(on_device, host + 8);
    for address in [host + 8, on_device] {
        assert_eq!(
            memory.attribute(None, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, address),
            Ok(AttributeValue::U64(on_device))
        );
        assert_eq!(
            memory.attribute(None, CU_POINTER_ATTRIBUTE_HOST_POINTER, address),
            Ok(AttributeValue::U64(host + 8))
        );
        assert_eq!(code(memory.check_reachable(address, 92, Access::ReadWrite)), CUDA_SUCCESS);
    }
    memory.unregister(driver, host).unwrap();
    assert_eq!(code(memory.check_reachable(on_device, 1, Access::Read)), CUDA_ERROR_INVALID_VALUE);
}
