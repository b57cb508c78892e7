//! Loads and stores of a warp whose addresses are known to be good, as a few vector accesses.
//!
//! The warp is cut into *runs*: the most neighbouring lanes whose addresses lie close together in a known pattern. A run
//! is one access and a shuffle, and the runs may be any distance apart. At worst a run is one lane.

use inkwell::IntPredicate;
use understudy_ir::simt::vectorised::{Affine, LANE_BITS};
use understudy_ir::{Instruction, LANES, Target, Type, Value};

use super::Warp;
use super::memory::Transfer;
use crate::code::{Code, Val, constant_bits};

/// A load may cover this many times the bytes that it needs, which takes in fields of small structures.
const MAX_SPARSENESS: i64 = 4;

/// The size of a line of the cache.
const LINE_BYTES: u32 = 64;
/// How far ahead of a stream its lines are asked for.
const LOOK_AHEAD: u32 = 8 * LINE_BYTES;
/// No system has smaller pages.
const PAGE_BYTES: i64 = 4096;

pub struct Runs<'c> {
    ty: Type,
    /// How many values each lane moves.
    values: u32,
    /// For each lane of a run, the element of the run's access at which its values start.
    starts: Vec<u32>,
    /// The address of each run's first element.
    pub addresses: Vec<Val<'c>>,
    volatile: bool,
    is_global: bool,
}

/// What a store may do with the memory of idle lanes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Idle {
    /// Read it, and write back what was there. True when there are none, and in the block's own memory.
    MayTouch,
    MustAvoid,
}

impl<'c> Runs<'c> {
    /// `base` and `strides` are 64-bit. Strides that are constants must be multiples of a lane's bytes. If the
    /// class says that lanes may wrap, two of a run share a place only where it has a stride of 0, which holds even then.
    pub fn new(
        code: &Code<'c>,
        transfer: Transfer,
        base: Val<'c>,
        strides: [Val<'c>; LANE_BITS],
        class: Affine,
    ) -> Self {
        let (ty, bytes) = (transfer.ty, i64::from(transfer.bytes()));
        let (strides, mut offsets) = (&strides[..code.lanes.ilog2() as usize], vec![0i64]);
        let trusted = class.strides.iter().take_while(|stride| stride.is_some() || !class.may_wrap).count();
        for stride in
            strides.iter().take(trusted).map_while(|&stride| constant_bits(stride)).map(|stride| stride as i64)
        {
            let span = offsets.iter().max().zip(offsets.iter().min()).map_or(0, |(most, least)| most - least);
            let dense = offsets.len() as i64 * bytes;
            let overlaps = stride != 0 && stride.unsigned_abs() <= span as u64;
            let fits = match transfer.is_store() {
                true => stride == dense,
                false => stride.unsigned_abs() <= (2 * dense * MAX_SPARSENESS - bytes - span) as u64,
            };
            if !fits || (overlaps && class.may_wrap) {
                break;
            }
            offsets.extend(offsets.clone().iter().map(|offset| offset + stride));
        }
        let least = offsets.iter().copied().min().unwrap_or(0);
        let mut addresses = vec![code.add_imm(base, least)];
        for &stride in &strides[offsets.len().ilog2() as usize..] {
            addresses.extend(addresses.clone().iter().map(|&address| code.add(address, stride)));
        }
        let starts = offsets.iter().map(|offset| (offset - least) as u32 / ty.bytes()).collect();
        Runs {
            ty,
            values: transfer.values,
            starts,
            addresses,
            volatile: transfer.is_volatile(),
            is_global: transfer.is_global(),
        }
    }

    fn bytes(&self) -> u32 {
        self.elements() * self.ty.bytes()
    }

    /// Each lane's offset in a copy that has the runs one after another.
    pub fn places(&self) -> impl Iterator<Item = u32> {
        let starts = move |run: u32| self.starts.iter().map(move |start| run * self.bytes() + start * self.ty.bytes());
        (0..self.addresses.len() as u32).flat_map(starts)
    }

    /// The addresses of the runs in such a copy.
    pub fn staged(&self, code: &Code<'c>, copy: Val<'c>) -> Vec<Val<'c>> {
        (0..self.addresses.len() as u32).map(|run| code.add_imm(copy, (run * self.bytes()).into())).collect()
    }

    fn elements(&self) -> u32 {
        self.starts.iter().max().map_or(0, |last| last + self.values)
    }

    fn lanes(&self) -> u32 {
        self.starts.len() as u32
    }

    fn is_contiguous(&self) -> bool {
        (0..).zip(&self.starts).all(|(lane, &start)| start == lane * self.values)
    }

    /// Whether a run is long enough for blending it to beat going lane by lane.
    pub fn is_wide(&self) -> bool {
        self.lanes() >= 4
    }

    fn is_broadcast(&self) -> bool {
        self.elements() == self.values
    }
}

impl<'c> Warp<'_, 'c> {
    /// Whether the runs can be read whole although some lanes are idle, and from which addresses. A run that has an
    /// active lane and lies within a page faults only if that lane would. One that has none is read from elsewhere.
    pub(super) fn stays_in_pages(&self, runs: &Runs<'c>) -> (Val<'c>, Vec<Val<'c>>) {
        let code = self.code;
        let redirect = |(run, &address): (u32, &Val<'c>)| {
            let lanes = code.u32(u32::MAX >> (LANES as u32 - runs.lanes()) << (run * runs.lanes()));
            let is_wanted = code.is(code.and(self.mask, lanes), IntPredicate::NE, 0);
            if runs.addresses.len() == 1 { address } else { code.select(is_wanted, address, self.runtime.stage()) }
        };
        let room = PAGE_BYTES - i64::from(runs.bytes());
        let fits = |&address: &Val<'c>| code.is(code.and(address, code.i64(PAGE_BYTES - 1)), IntPredicate::SLE, room);
        let is_safe = code.all(runs.addresses.iter().filter(|_| !runs.is_broadcast()).map(fits));
        (is_safe, (0..).zip(&runs.addresses).map(redirect).collect())
    }

    /// For each element of a contiguous run, whether its lane is active.
    fn element_mask(&self, runs: &Runs, run: u32) -> Val<'c> {
        self.code.unpack(self.mask, runs.ty, (0..runs.elements()).map(|at| run * runs.lanes() + at / runs.values))
    }

    /// Whether a run is whole groups of eight `float4`s, for which LLVM's own shuffles are poor without AVX-512.
    fn has_quads(&self, runs: &Runs) -> bool {
        let is_quads = runs.ty == Type::B32 && runs.values == 4 && runs.is_contiguous();
        is_quads && runs.lanes() >= 8 && self.code.target == Target::Avx2
    }

    /// How many elements to move at once, and whether LLVM must keep those moves in order. Left to itself it often goes
    /// backwards, and the CPU's prefetcher then loses track of a stream.
    fn pieces(&self, runs: &Runs) -> (u32, bool) {
        match runs.is_global && !self.is_in_loop && runs.is_contiguous() && runs.bytes() > LINE_BYTES {
            true => (LINE_BYTES / runs.ty.bytes(), true),
            false => (runs.elements(), runs.volatile),
        }
    }

    /// Asks early for the lines that a later warp will want, if the kernel streams. The work between two warps' accesses
    /// keeps a CPU from running that far ahead by itself. Those without AVX-512 were no faster for it.
    fn look_ahead(&self, runs: &Runs, address: Val<'c>) {
        let code = self.code;
        let streams = runs.is_global && !self.is_in_loop && runs.is_contiguous() && runs.bytes() >= LINE_BYTES;
        for at in (0..runs.bytes()).step_by(LINE_BYTES as usize).filter(|_| streams && code.target == Target::Avx512) {
            let (ahead, [read, keep, data]) =
                (code.add_imm(address, (LOOK_AHEAD + at).into()), [0, 3, 1].map(|n| code.u32(n)));
            code.intrinsic("llvm.prefetch", &[code.pointer_type()], &[code.pointer(ahead), read, keep, data]);
        }
    }

    /// Whether each lane has a `float4` somewhere by itself.
    fn has_lone_quads(&self, runs: &Runs) -> bool {
        runs.ty == Type::B32 && runs.values == 4 && runs.lanes() == 1 && self.code.lanes >= 8 && !runs.volatile
    }

    /// Gives a vector for each of a lane's values, and remembers how they lay in memory.
    pub(super) fn load_runs(&mut self, runs: &Runs<'c>, load: &Instruction) -> Vec<Val<'c>> {
        let (fields, wholes) = self.read_runs(runs);
        if runs.values > 1 && runs.is_contiguous() && !runs.is_broadcast() {
            self.loaded.insert(load.results[0], self.code.concat(&wholes));
        }
        fields
    }

    /// Gives a vector for each of a lane's values, and one for each run that is no broadcast.
    pub(super) fn read_runs(&self, runs: &Runs<'c>) -> (Vec<Val<'c>>, Vec<Val<'c>>) {
        let (code, align) = (self.code, runs.ty.bytes());
        if self.has_lone_quads(runs) {
            return (code.load_quads(runs.addresses.iter().copied()), Vec::new());
        }
        let (mut parts, mut wholes) = (vec![Vec::new(); runs.values as usize], Vec::new());
        for &address in &runs.addresses {
            if runs.is_broadcast() {
                for (index, part) in (0..).zip(&mut parts) {
                    let at = code.add_imm(address, index * i64::from(align));
                    let scalar = code.load(code.int_type(runs.ty), at, align, runs.volatile);
                    part.push(if runs.lanes() == 1 { scalar } else { code.splat(scalar, runs.lanes()) });
                }
                continue;
            }
            self.look_ahead(runs, address);
            let (piece, volatile) = self.pieces(runs);
            let load = |at: u32| {
                code.load(code.vector_type(runs.ty, piece), code.add_imm(address, (at * align).into()), align, volatile)
            };
            let loaded = code.concat(&(0..runs.elements()).step_by(piece as usize).map(load).collect::<Vec<_>>());
            let fields = match self.has_quads(runs) {
                true => code.split_quads(loaded),
                false => (0..runs.values)
                    .map(|index| code.shuffle(loaded, runs.starts.iter().map(|at| at + index)))
                    .collect(),
            };
            parts.iter_mut().zip(fields).for_each(|(part, field)| part.push(field));
            wholes.push(loaded);
        }
        (parts.iter().map(|part| code.concat(part)).collect(), wholes)
    }

    /// What a store of these values writes in each run.
    pub(super) fn data_of_runs(&self, runs: &Runs<'c>, values: &[Value]) -> Vec<Val<'c>> {
        let (code, count) = (self.code, runs.addresses.len() as u32);
        let quads =
            || self.has_lone_quads(runs).then(|| code.join_quads(std::array::from_fn(|at| self.vector(values[at]))));
        if let Some(all) = (values.len() > 1).then(|| self.interleaved(values)).flatten().or_else(quads) {
            return (0..count)
                .map(|run| code.shuffle(all, run * runs.elements()..(run + 1) * runs.elements()))
                .collect();
        }
        let values: Vec<Val> = values.iter().map(|&value| self.vector(value)).collect();
        let joined = code.concat(&values);
        let data = |run: u32| {
            let element = |at: u32| at % runs.values * code.lanes + run * runs.lanes() + at / runs.values;
            let lanes = run * runs.lanes()..(run + 1) * runs.lanes();
            match self.has_quads(runs) {
                true => code.join_quads(std::array::from_fn(|index| code.shuffle(values[index], lanes.clone()))),
                false => code.shuffle(joined, (0..runs.elements()).map(element)),
            }
        };
        (0..count).map(data).collect()
    }

    /// Stores all lanes, or else the active ones in the way that `idle` allows.
    pub(super) fn store_runs(&self, runs: &Runs<'c>, data: &[Val<'c>], idle: Option<Idle>) {
        let (code, align) = (self.code, runs.ty.bytes());
        for (run, (&address, &data)) in (0..).zip(runs.addresses.iter().zip(data)) {
            match idle {
                None => {
                    self.look_ahead(runs, address);
                    let (piece, volatile) = self.pieces(runs);
                    for at in (0..runs.elements()).step_by(piece as usize) {
                        code.store(
                            code.shuffle(data, at..at + piece),
                            code.add_imm(address, (at * align).into()),
                            align,
                            volatile,
                        );
                    }
                }
                Some(Idle::MayTouch) => {
                    code.store(code.blend(self.element_mask(runs, run), data, address, align), address, align, false);
                }
                Some(Idle::MustAvoid) => self.store_active(data, runs.ty, runs.values, run * runs.lanes(), address),
            }
        }
    }
}
