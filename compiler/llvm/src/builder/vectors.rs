//! Building and rearranging vectors, and converting between vectors of predicates and masks.

use inkwell::module::Linkage;
use inkwell::values::InstructionOpcode;
use understudy_ir::{LANES, Target, Type};

use super::{LlvmBuilder, Val, built, constant_bits, vector_length, vector_of};

impl<'c> LlvmBuilder<'c> {
    pub fn splat(&self, scalar: Val<'c>, length: u32) -> Val<'c> {
        self.shuffle(self.vector_from(&[scalar]), (0..length).map(|_| 0))
    }

    /// The scalar in every lane.
    pub fn broadcast(&self, scalar: Val<'c>) -> Val<'c> {
        self.splat(scalar, self.lanes)
    }

    pub fn vector_from(&self, scalars: &[Val<'c>]) -> Val<'c> {
        let mut vector = vector_of(scalars[0].get_type(), scalars.len() as u32).into_vector_type().get_poison();
        for (index, &scalar) in (0..).zip(scalars) {
            vector = built(self.builder.build_insert_element(vector, scalar, self.u32(index).into_int_value(), ""));
        }
        vector.into()
    }

    pub fn extract(&self, vector: Val<'c>, index: Val<'c>) -> Val<'c> {
        built(self.builder.build_extract_element(vector.into_vector_value(), index.into_int_value(), ""))
    }

    pub fn reduce_or(&self, vector: Val<'c>) -> Val<'c> {
        self.intrinsic("llvm.vector.reduce.or", &[vector])
    }

    /// Whether two vectors are equal in every element.
    pub fn all_equal(&self, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        self.is_zero(self.reduce_or(self.xor(a, b)))
    }

    pub fn shuffle(&self, vector: Val<'c>, indices: impl IntoIterator<Item = u32>) -> Val<'c> {
        self.shuffle_two(vector, vector, self.int_vector(Type::B32, indices.into_iter().map(u64::from)))
    }

    /// `indices` is a constant vector, which counts through `a` and then `b`.
    pub fn shuffle_two(&self, a: Val<'c>, b: Val<'c>, indices: Val<'c>) -> Val<'c> {
        let [a, b, indices] = [a, b, indices].map(Val::into_vector_value);
        built(self.builder.build_shuffle_vector(a, b, indices, "")).into()
    }

    /// Joins scalars, or a power of two of vectors of one length.
    pub fn concat(&self, parts: &[Val<'c>]) -> Val<'c> {
        let Some(length) = vector_length(parts[0]) else { return self.vector_from(parts) };
        if let &[whole] = parts {
            return whole;
        }
        let (low, high) = parts.split_at(parts.len() / 2);
        let indices = self.int_vector(Type::B32, 0..u64::from(length) * parts.len() as u64);
        self.shuffle_two(self.concat(low), self.concat(high), indices)
    }

    /// Joins what `map` makes of each chunk of `length` elements.
    pub fn map_chunks(&self, vector: Val<'c>, length: u32, map: impl Fn(Val<'c>) -> Val<'c>) -> Val<'c> {
        let starts = (0..vector_length(vector).expect("it is a vector")).step_by(length as usize);
        let chunks: Vec<Val> = starts.map(|start| map(self.shuffle(vector, start..start + length))).collect();
        self.concat(&chunks)
    }

    /// The `u32` with a bit for each lane's predicate.
    pub fn predicates_to_mask(&self, predicates: Val<'c>) -> Val<'c> {
        self.zero_extend(built(self.builder.build_bit_cast(predicates, self.bits_type(self.lanes), "")), Type::B32)
    }

    /// Whether each of `lanes` is in the mask, computed in the way that suits selecting among elements of type `ty`.
    pub fn mask_to_predicates(&self, mask: Val<'c>, ty: Type, lanes: impl IntoIterator<Item = u32>) -> Val<'c> {
        let lanes: Vec<u32> = lanes.into_iter().collect();
        let are_consecutive = lanes.windows(2).all(|pair| pair[1] == pair[0] + 1);
        let suits_bit_cast = self.target == Target::Avx512 || matches!(ty, Type::B8 | Type::B16);
        if constant_bits(mask).is_none() && are_consecutive && suits_bit_cast {
            let all = built(self.builder.build_bit_cast(mask, self.vector_type(Type::B1, LANES as u32), ""));
            return self.shuffle(all, lanes);
        }
        // Without mask registers, LLVM would move the bits one at a time.
        let ty = ty.max(Type::B32);
        let bits = self.int_vector(ty, lanes.iter().map(|lane| 1 << lane));
        self.is_nonzero(self.and(self.splat_like(self.zero_extend(mask, ty), bits), bits))
    }

    /// The address of a constant table of these words.
    pub fn constant_table(&self, words: impl IntoIterator<Item = u32>) -> Val<'c> {
        *self.tables.borrow_mut().entry(words.into_iter().collect()).or_insert_with_key(|words| self.new_table(words))
    }

    fn new_table(&self, words: &[u32]) -> Val<'c> {
        let words: Vec<_> = words.iter().map(|&word| self.u32(word).into_int_value()).collect();
        let array = self.bits_type(u32::BITS).const_array(&words);
        let table = self.module.add_global(array.get_type(), None, "table");
        table.set_initializer(&array);
        table.set_constant(true);
        table.set_linkage(Linkage::Private);
        self.cast(InstructionOpcode::PtrToInt, table.as_pointer_value().into(), self.int_type(Type::B64))
    }
}
