//! Coalesces a warp's load or store with affine addresses, which have been checked, into a few vector accesses.
//!
//! The warp is divided into equal *segments*: the most neighbouring lanes whose addresses lie close together in a known
//! pattern. A segment is one access and a shuffle, and segments may be any distance apart. The lane's bits are taken
//! from the lowest, and each doubles the segment until its stride is unknown or too large. For loads of words:
//!
//! ```text
//! address             strides in bytes      segments
//! a[lane]             4  8 16 32  64        1 of 32 lanes: a vector load
//! a[2 * lane]         8 16 32 64 128        1 of 32 lanes: a load of 63 words, and a shuffle that takes every other
//! a[y * n + x]        4  8 16 32   ?        2 of 16 lanes: two vector loads, however far apart
//! a[y * n]            0  0  0  0   ?        2 of 16 lanes: two scalar loads, each broadcast
//! a[64 * lane]        256 512 ...           32 of one lane: scalar loads
//! ```
//!
//! A store must not write between its lanes, so its segments are always contiguous.

use inkwell::IntPredicate;
use understudy_ir::simt::vectorised::{Affine, LANE_BITS};
use understudy_ir::{Instruction, LANES, Target, Type, Value};

use super::access::LoadOrStore;
use super::emitter::WarpEmitter;
use crate::builder::{LlvmBuilder, Val, constant_bits, transpose};

/// A load may cover this many times the bytes that it needs, which takes in fields of small structures.
const MAX_SPARSENESS: i64 = 4;
/// The fewest lanes in a segment for which a masked store beats a scatter.
const MIN_LANES_TO_MASK: u32 = 4;

const CACHE_LINE_BYTES: u32 = 64;
/// How far ahead of a stream its cache lines are prefetched.
const PREFETCH_DISTANCE: u32 = 8 * CACHE_LINE_BYTES;
/// No system has smaller pages.
const PAGE_BYTES: i64 = 4096;

/// The segments of one access, which all have the same layout.
pub struct Segments<'c> {
    ty: Type,
    /// How many adjacent values each lane moves.
    values: u32,
    /// For each lane of a segment, the element of the segment at which its values start.
    starts: Vec<u32>,
    /// The address of each segment's first element.
    pub addresses: Vec<Val<'c>>,
    is_volatile: bool,
    is_global: bool,
}

/// What a masked store does with the memory of inactive lanes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InactiveLanes {
    /// It reads it, and writes back what was there. That is safe only in a block's own memory.
    WriteBack,
    LeaveUntouched,
}

/// The offset from its first lane of each lane of a segment, which is as long as the `strides` allow.
///
/// If the addresses may have wrapped, the bounce buffer has to hold each lane's true value. Then two lanes may share an
/// element only by a stride of 0, which holds even after wrapping.
fn segment_offsets(access: LoadOrStore, strides: &[Val], known: Affine) -> Vec<i64> {
    let bytes = i64::from(access.bytes());
    let mut offsets = vec![0];
    // The distance between the lowest and the highest of those.
    let mut span = 0;
    for (&stride, known_stride) in strides.iter().zip(known.strides) {
        let Some(stride) = constant_bits(stride).map(u64::cast_signed) else { break };
        let useful_bytes = offsets.len() as i64 * bytes;
        let fits = if access.is_store() {
            stride == useful_bytes
        } else {
            stride.unsigned_abs() <= (2 * useful_bytes * MAX_SPARSENESS - bytes - span) as u64
        };
        let may_overlap = known_stride.is_none() || (stride != 0 && stride.unsigned_abs() <= span as u64);
        if !fits || (known.may_wrap && may_overlap) {
            break;
        }
        let upper_half: Vec<i64> = offsets.iter().map(|offset| offset + stride).collect();
        offsets.extend(upper_half);
        span += stride.abs();
    }
    offsets
}

impl<'c> Segments<'c> {
    /// `base` and `strides` are 64-bit. Strides that are constants must be multiples of a lane's bytes.
    pub fn new(
        llvm: &LlvmBuilder<'c>,
        access: LoadOrStore,
        base: Val<'c>,
        strides: [Val<'c>; LANE_BITS],
        known: Affine,
    ) -> Self {
        let strides = &strides[..llvm.lanes.ilog2() as usize];
        let offsets = segment_offsets(access, strides, known);
        let lowest = offsets.iter().copied().min().expect("a segment has a lane");
        let mut addresses = vec![llvm.add_imm(base, lowest)];
        for &stride in &strides[offsets.len().ilog2() as usize..] {
            let upper_half: Vec<Val> = addresses.iter().map(|&address| llvm.add(address, stride)).collect();
            addresses.extend(upper_half);
        }
        Segments {
            ty: access.ty,
            values: access.values,
            starts: offsets.iter().map(|offset| (offset - lowest) as u32 / access.ty.bytes()).collect(),
            addresses,
            is_volatile: access.is_volatile(),
            is_global: access.is_global(),
        }
    }

    fn count(&self) -> u32 {
        self.addresses.len() as u32
    }

    /// The lanes in each segment.
    fn lanes(&self) -> u32 {
        self.starts.len() as u32
    }

    /// The elements that each segment covers.
    fn elements(&self) -> u32 {
        self.starts.iter().max().map_or(0, |last| last + self.values)
    }

    /// The bytes that each segment covers.
    fn bytes(&self) -> u32 {
        self.elements() * self.ty.bytes()
    }

    fn are_contiguous(&self) -> bool {
        (0..).zip(&self.starts).all(|(lane, &start)| start == lane * self.values)
    }

    /// Whether all lanes of a segment have one address.
    fn are_broadcasts(&self) -> bool {
        self.elements() == self.values
    }

    /// Whether a lane moves four words, such as a `float4`.
    fn have_four_words_per_lane(&self) -> bool {
        self.ty == Type::B32 && self.values == transpose::FIELDS
    }

    pub fn are_worth_masking(&self) -> bool {
        self.lanes() >= MIN_LANES_TO_MASK
    }

    /// Each lane's offset in a buffer that has the segments one after another.
    pub fn packed_lane_offsets(&self) -> impl Iterator<Item = u32> {
        (0..self.count()).flat_map(move |segment| {
            self.starts.iter().map(move |start| segment * self.bytes() + start * self.ty.bytes())
        })
    }

    /// The addresses of the segments in such a buffer.
    pub fn packed_addresses(&self, llvm: &LlvmBuilder<'c>, buffer: Val<'c>) -> Vec<Val<'c>> {
        (0..self.count()).map(|segment| llvm.add_imm(buffer, (segment * self.bytes()).into())).collect()
    }

    /// Whether no segment crosses the end of a page.
    pub fn each_within_a_page(&self, llvm: &LlvmBuilder<'c>) -> Val<'c> {
        if self.are_broadcasts() {
            return llvm.bool(true);
        }
        let last_start = PAGE_BYTES - i64::from(self.bytes());
        let fits = |&address| llvm.compare_imm(IntPredicate::SLE, llvm.and_imm(address, PAGE_BYTES - 1), last_start);
        llvm.all(self.addresses.iter().map(fits))
    }
}

/// How the vector of a segment is moved.
struct Chunking {
    /// The elements in each access.
    elements: u32,
    /// Whether LLVM must keep those accesses as they are, and in order.
    volatile: bool,
}

/// What loads and stores share.
impl<'c> WarpEmitter<'_, 'c> {
    /// Whether successive warps are likely to access successive memory.
    fn streams(&self, segments: &Segments) -> bool {
        segments.is_global && !self.is_in_loop && segments.are_contiguous()
    }

    /// A stream is moved a cache line at a time, in order. Left to itself LLVM often goes backwards, and the CPU's
    /// prefetcher then loses track.
    fn chunking(&self, segments: &Segments) -> Chunking {
        if self.streams(segments) && segments.bytes() > CACHE_LINE_BYTES {
            Chunking { elements: CACHE_LINE_BYTES / segments.ty.bytes(), volatile: true }
        } else {
            Chunking { elements: segments.elements(), volatile: segments.is_volatile }
        }
    }

    /// Prefetches the cache lines that a later warp will want. The work between two warps' accesses keeps a CPU from
    /// running that far ahead by itself. CPUs without AVX-512 are no faster for it.
    fn prefetch(&self, segments: &Segments, address: Val<'c>) {
        let llvm = self.llvm;
        if !(llvm.target == Target::Avx512 && self.streams(segments) && segments.bytes() >= CACHE_LINE_BYTES) {
            return;
        }
        let for_reading = llvm.u32(0);
        let into_all_levels = llvm.u32(3);
        let as_data = llvm.u32(1);
        for offset in (0..segments.bytes()).step_by(CACHE_LINE_BYTES as usize) {
            let ahead = llvm.pointer(llvm.add_imm(address, (PREFETCH_DISTANCE + offset).into()));
            llvm.call_intrinsic(
                "llvm.prefetch",
                &[llvm.pointer_type()],
                &[ahead, for_reading, into_all_levels, as_data],
            );
        }
    }

    /// Whether each segment is an array of `float4`s or the like, for which LLVM's own shuffles are poor with AVX2.
    fn transposes_each_segment(&self, segments: &Segments) -> bool {
        let is_array = segments.have_four_words_per_lane() && segments.are_contiguous();
        is_array && segments.lanes() >= transpose::BATCH && self.llvm.target == Target::Avx2
    }

    /// Whether each segment is a single `float4` or the like, so that all are transposed together.
    fn transposes_across_segments(&self, segments: &Segments) -> bool {
        let is_single = segments.have_four_words_per_lane() && segments.lanes() == 1;
        is_single && self.llvm.lanes >= transpose::BATCH && !segments.is_volatile
    }
}

/// Loads.
impl<'c> WarpEmitter<'_, 'c> {
    /// The segments' addresses, with that of the bounce buffer for any segment that has no active lane.
    pub(super) fn addresses_of_active_segments(&self, segments: &Segments<'c>) -> Vec<Val<'c>> {
        let llvm = self.llvm;
        if segments.count() == 1 {
            return segments.addresses.clone();
        }
        let first_segment_mask = u32::MAX >> (LANES as u32 - segments.lanes());
        let redirect = |(segment, &address): (u32, &Val<'c>)| {
            let active = llvm.and(self.mask, llvm.u32(first_segment_mask << (segment * segments.lanes())));
            llvm.select(llvm.is_nonzero(active), address, self.runtime.bounce_buffer())
        };
        (0..).zip(&segments.addresses).map(redirect).collect()
    }

    /// Gives a vector for each of a lane's values.
    pub(super) fn read_segments(&self, segments: &Segments<'c>) -> Vec<Val<'c>> {
        self.read_segments_keeping(segments, &mut Vec::new())
    }

    /// The same, and remembers for [`WarpEmitter::interleaved`] how the values lay in memory.
    pub(super) fn load_segments(&mut self, segments: &Segments<'c>, load: &Instruction) -> Vec<Val<'c>> {
        let mut as_in_memory = Vec::new();
        let fields = self.read_segments_keeping(segments, &mut as_in_memory);
        if segments.values > 1 && segments.are_contiguous() && !segments.are_broadcasts() {
            self.interleaved_loads.insert(load.results[0], self.llvm.concat(&as_in_memory));
        }
        fields
    }

    /// Adds to `as_in_memory` each segment that it reads as a vector.
    fn read_segments_keeping(&self, segments: &Segments<'c>, as_in_memory: &mut Vec<Val<'c>>) -> Vec<Val<'c>> {
        let llvm = self.llvm;
        if self.transposes_across_segments(segments) {
            return llvm.load_structures(segments.addresses.iter().copied());
        }
        let mut fields = vec![Vec::new(); segments.values as usize];
        for &address in &segments.addresses {
            let of_segment = if segments.are_broadcasts() {
                self.read_and_broadcast(segments, address)
            } else {
                let vector = self.read_vector(segments, address);
                as_in_memory.push(vector);
                self.extract_fields(segments, vector)
            };
            for (field, part) in fields.iter_mut().zip(of_segment) {
                field.push(part);
            }
        }
        fields.iter().map(|parts| llvm.concat(parts)).collect()
    }

    fn read_and_broadcast(&self, segments: &Segments, address: Val<'c>) -> Vec<Val<'c>> {
        let llvm = self.llvm;
        let size = segments.ty.bytes();
        let read = |index: u32| {
            let element = llvm.add_imm(address, (index * size).into());
            let scalar = llvm.load_qualified(llvm.int_type(segments.ty), element, size, segments.is_volatile);
            if segments.lanes() == 1 { scalar } else { llvm.splat(scalar, segments.lanes()) }
        };
        (0..segments.values).map(read).collect()
    }

    fn read_vector(&self, segments: &Segments, address: Val<'c>) -> Val<'c> {
        let llvm = self.llvm;
        let size = segments.ty.bytes();
        self.prefetch(segments, address);
        let Chunking { elements, volatile } = self.chunking(segments);
        let chunk_type = llvm.vector_type(segments.ty, elements);
        let read =
            |first: u32| llvm.load_qualified(chunk_type, llvm.add_imm(address, (first * size).into()), size, volatile);
        let chunks: Vec<Val> = (0..segments.elements()).step_by(elements as usize).map(read).collect();
        llvm.concat(&chunks)
    }

    fn extract_fields(&self, segments: &Segments, vector: Val<'c>) -> Vec<Val<'c>> {
        if self.transposes_each_segment(segments) {
            return self.llvm.aos_to_soa(vector);
        }
        let field = |index: u32| self.llvm.shuffle(vector, segments.starts.iter().map(|start| start + index));
        (0..segments.values).map(field).collect()
    }
}

/// Stores.
impl<'c> WarpEmitter<'_, 'c> {
    /// The vector that a store of these values writes to each segment.
    pub(super) fn segment_data(&self, segments: &Segments<'c>, values: &[Value]) -> Vec<Val<'c>> {
        let llvm = self.llvm;
        let elements = segments.elements();
        let mut in_memory_order = if values.len() > 1 { self.interleaved(values) } else { None };
        if in_memory_order.is_none() && self.transposes_across_segments(segments) {
            in_memory_order = Some(llvm.soa_to_aos(std::array::from_fn(|field| self.vector(values[field]))));
        }
        if let Some(all) = in_memory_order {
            let part = |segment: u32| llvm.shuffle(all, segment * elements..(segment + 1) * elements);
            return (0..segments.count()).map(part).collect();
        }

        let fields: Vec<Val> = values.iter().map(|&value| self.vector(value)).collect();
        let all_fields = llvm.concat(&fields);
        let interleave = |segment: u32| {
            let first_lane = segment * segments.lanes();
            if self.transposes_each_segment(segments) {
                let part = |field: usize| llvm.shuffle(fields[field], first_lane..first_lane + segments.lanes());
                return llvm.soa_to_aos(std::array::from_fn(part));
            }
            let source = |element: u32| element % segments.values * llvm.lanes + first_lane + element / segments.values;
            llvm.shuffle(all_fields, (0..elements).map(source))
        };
        (0..segments.count()).map(interleave).collect()
    }

    /// Stores all lanes.
    pub(super) fn store_segments(&self, segments: &Segments<'c>, data: &[Val<'c>]) {
        let llvm = self.llvm;
        let size = segments.ty.bytes();
        let Chunking { elements, volatile } = self.chunking(segments);
        for (&address, &data) in segments.addresses.iter().zip(data) {
            self.prefetch(segments, address);
            for first in (0..segments.elements()).step_by(elements as usize) {
                let chunk = llvm.shuffle(data, first..first + elements);
                llvm.store_qualified(chunk, llvm.add_imm(address, (first * size).into()), size, volatile);
            }
        }
    }

    /// Stores the active lanes.
    pub(super) fn store_segments_masked(&self, segments: &Segments<'c>, data: &[Val<'c>], inactive: InactiveLanes) {
        let llvm = self.llvm;
        let size = segments.ty.bytes();
        for (segment, (&address, &data)) in (0..).zip(segments.addresses.iter().zip(data)) {
            let first_lane = segment * segments.lanes();
            match inactive {
                InactiveLanes::WriteBack => {
                    let lanes = (0..segments.elements()).map(|element| first_lane + element / segments.values);
                    let is_active = llvm.mask_to_predicates(self.mask, segments.ty, lanes);
                    llvm.store(llvm.blend_with_memory(is_active, data, address, size), address, size);
                }
                InactiveLanes::LeaveUntouched => {
                    self.masked_store(data, segments.ty, segments.values, first_lane, address);
                }
            }
        }
    }
}
