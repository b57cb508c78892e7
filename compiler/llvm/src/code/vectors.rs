//! Building and rearranging vectors, and moving between predicates and masks.

use inkwell::IntPredicate;
use inkwell::module::Linkage;
use inkwell::values::InstructionOpcode;
use understudy_ir::{LANES, Target, Type};

use super::{Code, Val, built, constant_bits, length, vector_of};

impl<'c> Code<'c> {
    pub fn splat(&self, scalar: Val<'c>, length: u32) -> Val<'c> {
        self.shuffle(self.single(scalar), (0..length).map(|_| 0))
    }

    /// A vector of one element.
    fn single(&self, scalar: Val<'c>) -> Val<'c> {
        let empty = vector_of(scalar.get_type(), 1).into_vector_type().get_poison();
        built(self.builder.build_insert_element(empty, scalar, self.u32(0).into_int_value(), "")).into()
    }

    pub fn extract(&self, vector: Val<'c>, index: Val<'c>) -> Val<'c> {
        built(self.builder.build_extract_element(vector.into_vector_value(), index.into_int_value(), ""))
    }

    /// The bits that any element has.
    pub fn union(&self, vector: Val<'c>) -> Val<'c> {
        self.intrinsic("llvm.vector.reduce.or", &[vector.get_type()], &[vector]).expect("it has a result")
    }

    pub fn shuffle(&self, vector: Val<'c>, indices: impl IntoIterator<Item = u32>) -> Val<'c> {
        self.shuffle_by(vector, vector, self.ints(Type::B32, indices.into_iter().map(u64::from)))
    }

    /// `indices` is a constant vector, which counts through `a` and then `b`.
    pub fn shuffle_by(&self, a: Val<'c>, b: Val<'c>, indices: Val<'c>) -> Val<'c> {
        let [a, b, indices] = [a, b, indices].map(Val::into_vector_value);
        built(self.builder.build_shuffle_vector(a, b, indices, "")).into()
    }

    /// Joins a power of two of scalars, or of vectors of one length.
    pub fn concat(&self, parts: &[Val<'c>]) -> Val<'c> {
        match (parts, length(parts[0])) {
            (_, None) => {
                let empty = vector_of(parts[0].get_type(), parts.len() as u32).into_vector_type().get_poison();
                let insert = |vector, (index, &part): (u32, &Val<'c>)| {
                    built(self.builder.build_insert_element(vector, part, self.u32(index).into_int_value(), ""))
                };
                (0..).zip(parts).fold(empty, insert).into()
            }
            (&[whole], _) => whole,
            (_, Some(each)) => {
                let (low, high) = parts.split_at(parts.len() / 2);
                let indices = self.ints(Type::B32, 0..u64::from(each) * parts.len() as u64);
                self.shuffle_by(self.concat(low), self.concat(high), indices)
            }
        }
    }

    /// Joins what `each` makes of the pieces of `length` elements that the vector has.
    pub fn by_pieces(&self, vector: Val<'c>, length: u32, each: impl Fn(Val<'c>) -> Val<'c>) -> Val<'c> {
        let starts = (0..super::length(vector).expect("it is a vector")).step_by(length as usize);
        self.concat(&starts.map(|at| each(self.shuffle(vector, at..at + length))).collect::<Vec<_>>())
    }

    /// The `u32` of a warp's predicates.
    pub fn pack(&self, predicates: Val<'c>) -> Val<'c> {
        self.zero_extend(built(self.builder.build_bit_cast(predicates, self.bits_type(self.lanes), "")), Type::B32)
    }

    /// Whether each of `lanes` is in the mask, made in the way that suits choosing among elements of type `ty`.
    pub fn unpack(&self, mask: Val<'c>, ty: Type, lanes: impl IntoIterator<Item = u32>) -> Val<'c> {
        let lanes: Vec<u32> = lanes.into_iter().collect();
        let is_run = lanes.windows(2).all(|pair| pair[1] == pair[0] + 1);
        if constant_bits(mask).is_none()
            && is_run
            && (self.target == Target::Avx512 || matches!(ty, Type::B8 | Type::B16))
        {
            let all = built(self.builder.build_bit_cast(mask, self.vector_type(Type::B1, LANES as u32), ""));
            return self.shuffle(all, lanes);
        }
        // Without mask registers, LLVM would move the bits one at a time.
        let ty = ty.max(Type::B32);
        let bits = self.ints(ty, lanes.iter().map(|lane| 1 << lane));
        self.is(self.and(self.shaped_like(self.zero_extend(mask, ty), bits), bits), IntPredicate::NE, 0)
    }

    /// The address of constant words.
    pub fn table(&self, words: impl IntoIterator<Item = u32>) -> Val<'c> {
        *self.tables.borrow_mut().entry(words.into_iter().collect()).or_insert_with_key(|words| self.new_table(words))
    }

    fn new_table(&self, words: &[u32]) -> Val<'c> {
        let words: Vec<_> = words.iter().map(|&word| self.u32(word).into_int_value()).collect();
        let array = self.bits_type(32).const_array(&words);
        let table = self.module.add_global(array.get_type(), None, "table");
        table.set_initializer(&array);
        table.set_constant(true);
        table.set_linkage(Linkage::Private);
        self.cast(InstructionOpcode::PtrToInt, table.as_pointer_value().into(), self.int_type(Type::B64))
    }
}
