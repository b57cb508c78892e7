//! Loads and stores of a warp whose addresses are known to be good, as a few vector accesses.
//!
//! The warp is cut into *runs*: the most neighbouring lanes whose addresses lie close together in a known pattern. A run
//! is one access and a shuffle, and the runs may be any distance apart. At worst a run is one lane.

use inkwell::IntPredicate;
use understudy_ir::form::fast::LANE_BITS;
use understudy_ir::{LANES, Target, Type};

use super::Warp;
use crate::code::{Val, constant_bits};
use crate::runtime::field;

/// A load may cover this many times the bytes that it needs, which takes in fields of small structures.
const MAX_SPARSENESS: i64 = 4;

/// The size of an AVX2 register.
const REGISTER_BYTES: u32 = 32;

pub struct Runs<'c> {
    ty: Type,
    /// How many values each lane moves.
    values: u32,
    /// For each lane of a run, the element of the run's access at which its values start.
    starts: Vec<u32>,
    /// The address of each run's first element.
    addresses: Vec<Val<'c>>,
    pub volatile: bool,
}

/// What an access may do with the memory of idle lanes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Idle {
    /// Read it, and write back what was there. True when there are none, and in the block's own memory.
    MayTouch,
    MustAvoid,
}

impl<'c> Runs<'c> {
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
    /// `base` and `strides` are 64-bit. Strides that are constants must be multiples of a lane's bytes.
    pub(super) fn runs(
        &self,
        base: Val<'c>,
        strides: [Val<'c>; LANE_BITS],
        ty: Type,
        values: u32,
        is_store: bool,
    ) -> Runs<'c> {
        let code = self.code;
        let bytes = i64::from(ty.bytes() * values);
        let mut offsets = vec![0i64];
        for stride in strides.iter().map_while(|&stride| constant_bits(stride)).map(|stride| stride as i64) {
            let span = offsets.iter().max().zip(offsets.iter().min()).map_or(0, |(most, least)| most - least);
            let dense = offsets.len() as i64 * bytes;
            let fits = match is_store {
                true => stride == dense,
                false => stride.unsigned_abs() <= (2 * dense * MAX_SPARSENESS - bytes - span) as u64,
            };
            if !fits {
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
        Runs { ty, values, starts, addresses, volatile: false }
    }

    /// Whether [`Idle::MustAvoid`] can be done with vector instructions.
    pub(super) fn can_avoid_idle(&self, runs: &Runs, is_store: bool) -> bool {
        let has_masked_form = runs.ty >= Type::B32 || self.code.target == Target::Avx512;
        let masks = has_masked_form && runs.is_contiguous() && runs.is_wide();
        !runs.volatile && (masks || (!is_store && runs.is_broadcast()))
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

    /// Gives a vector for each of a lane's values.
    pub(super) fn load_runs(&self, runs: &Runs<'c>, idle: Idle) -> Vec<Val<'c>> {
        let (code, align) = (self.code, runs.ty.bytes());
        let whole = code.vector_type(runs.ty, runs.elements());
        let mut parts = vec![Vec::new(); runs.values as usize];
        for (run, &(mut address)) in (0..).zip(&runs.addresses) {
            if runs.is_broadcast() {
                if idle == Idle::MustAvoid {
                    let lanes = code.u32(u32::MAX >> (LANES as u32 - runs.lanes()) << (run * runs.lanes()));
                    let is_wanted = code.is(code.and(self.mask, lanes), IntPredicate::NE, 0);
                    address = code.select(is_wanted, address, self.runtime.field(field!(rows), Type::B64));
                }
                for (index, part) in (0..).zip(&mut parts) {
                    let at = code.add_imm(address, index * i64::from(align));
                    let scalar = code.load(code.int_type(runs.ty), at, align, runs.volatile);
                    part.push(if runs.lanes() == 1 { scalar } else { code.splat(scalar, runs.lanes()) });
                }
                continue;
            }
            let loaded = match idle {
                Idle::MayTouch => code.load(whole, address, align, runs.volatile),
                Idle::MustAvoid => {
                    let args = [code.pointer(address), self.element_mask(runs, run), whole.const_zero()];
                    code.intrinsic("llvm.masked.load", &[whole, code.pointer_type()], &args).expect("it has a result")
                }
            };
            let fields = match self.has_quads(runs) {
                true => code.split_quads(loaded),
                false => (0..runs.values)
                    .map(|index| code.shuffle(loaded, runs.starts.iter().map(|at| at + index)))
                    .collect(),
            };
            parts.iter_mut().zip(fields).for_each(|(part, field)| part.push(field));
        }
        parts.iter().map(|part| code.concat(part)).collect()
    }

    /// Stores a vector for each of a lane's values: all lanes, or else the active ones in the way that `idle` allows.
    pub(super) fn store_runs(&self, runs: &Runs<'c>, values: &[Val<'c>], idle: Option<Idle>) {
        let (code, align) = (self.code, runs.ty.bytes());
        let joined = code.concat(values);
        for (run, &address) in (0..).zip(&runs.addresses) {
            let element = |at: u32| at % runs.values * LANES as u32 + run * runs.lanes() + at / runs.values;
            let lanes = run * runs.lanes()..(run + 1) * runs.lanes();
            let data = match self.has_quads(runs) {
                true => code.join_quads(std::array::from_fn(|index| code.shuffle(values[index], lanes.clone()))),
                false => code.shuffle(joined, (0..runs.elements()).map(element)),
            };
            match idle {
                None => code.store(data, address, align, runs.volatile),
                Some(Idle::MayTouch) => {
                    code.store(code.blend(self.element_mask(runs, run), data, address, align), address, align, false);
                }
                Some(Idle::MustAvoid) => self.store_masked(runs, lanes.start, data, address),
            }
        }
    }

    /// A masked store takes many times as long as a plain one on some CPUs, so a register that is full gets a plain one.
    fn store_masked(&self, runs: &Runs, first_lane: u32, data: Val<'c>, address: Val<'c>) {
        let (code, size) = (self.code, runs.ty.bytes());
        let splits = code.target == Target::Avx2 && runs.values == 1 && !code.is_compact;
        let piece = if splits { runs.elements().min(REGISTER_BYTES / size) } else { runs.elements() };
        for start in (0..runs.elements()).step_by(piece as usize) {
            let (data, address) =
                (code.shuffle(data, start..start + piece), code.add_imm(address, (start * size).into()));
            let lanes = (start..start + piece).map(|at| first_lane + at / runs.values);
            let all = code.u32(lanes.clone().fold(0, |all, lane| all | 1 << lane));
            let is_full = code.compare(IntPredicate::EQ, code.and(self.mask, all), all);
            let plain = || {
                code.store(data, address, size, false);
                Vec::new()
            };
            code.either(code.and(is_full, code.int(Type::B1, splits.into())), plain, || {
                let args = [data, code.pointer(address), code.unpack(self.mask, runs.ty, lanes)];
                code.intrinsic("llvm.masked.store", &[data.get_type(), code.pointer_type()], &args);
                Vec::new()
            });
        }
    }
}
