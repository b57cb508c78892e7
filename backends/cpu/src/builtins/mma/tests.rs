use understudy_ir::LANES;
use understudy_ir::matrix::Element::{self, *};
use understudy_ir::matrix::{Accumulation, Fragment, MatrixRole, MmaForm, MmaShape};

use super::avx2::TiledMma;
use super::matrices::{self, FragmentLayouts};
use super::registers::Registers;
use crate::builtins::random::Random;

#[derive(Clone)]
struct TestRegisters {
    inputs: Vec<[u32; LANES]>,
    outputs: [[u32; LANES]; 8],
}

impl Registers for TestRegisters {
    fn input(&self, index: usize) -> &[u32; LANES] {
        &self.inputs[index]
    }

    fn output(&mut self, index: usize) -> &mut [u32; LANES] {
        &mut self.outputs[index]
    }
}

fn dense_shapes() -> Vec<MmaShape> {
    let mut shapes = Vec::new();
    let mut add = |form, [m, n, k]: [u16; 3], elements: [Element; 4]| {
        let sums = if elements[0] == S32 {
            &[Accumulation::Wrapping, Accumulation::Saturating][..]
        } else {
            &[Accumulation::Wrapping]
        };
        shapes.extend(sums.iter().map(|&accumulation| MmaShape { m, n, k, elements, form, accumulation }));
    };
    let short = [[F32, F16, F16, F32], [F16; 4], [F32, BF16, BF16, F32], [S32, S8, U8, S32], [S32, U8, S8, S32]];
    let others = [[F32, TF32, TF32, F32], [F32, E4M3, E5M2, F32], [F16, E5M2, E4M3, F16], [S32, S4, U4, S32]];
    for elements in short.into_iter().chain(others) {
        for bits in [128, 256] {
            add(MmaForm::Mma, [16, 8, (bits / elements[1].bits()) as u16], elements);
        }
    }
    for elements in short.into_iter().chain([[F32, F16, F16, F16], [F16, F16, F16, F32]]) {
        for sides in [[16, 16, 16], [32, 8, 16], [8, 32, 16]] {
            add(MmaForm::Wmma, sides, elements);
        }
    }
    add(MmaForm::Wmma, [16, 16, 8], others[0]);
    add(MmaForm::Wmma, [8, 8, 32], others[3]);
    shapes
}

/// Numbers of one size, which is ordinary in every other round. Every eighth round has the greatest significands.
fn matrix(random: &mut Random, fragment: Fragment, round: u32) -> Vec<[u32; LANES]> {
    // The bits of the exponent and of the fraction, or none for integers.
    let format = match fragment.element {
        F16 => [5, 10],
        BF16 => [8, 7],
        TF32 | F32 => [8, 23],
        E4M3 => [4, 3],
        E5M2 => [5, 2],
        _ => [0; 2],
    };
    let bits = fragment.element.bits() as u32;
    let bias = (1u32 << format[0] >> 1).saturating_sub(1);
    let least = if round.is_multiple_of(2) { bias.saturating_sub(6) } else { random.below(2 * bias + 1) };
    let spread = random.pick(&[0, 3, 12]);
    let mut element = || match format {
        [0, _] if fragment.role == MatrixRole::C => (1u32 << 31).wrapping_add(random.below(1 << 16)) - (1 << 15),
        [0, _] => random.word() >> (32 - bits),
        [_, fraction] if round % 8 == 1 => ((bias + 1) << fraction) - 1,
        _ => random.float(format, least, spread),
    };
    let mut word = |_| (0..32).step_by(bits as usize).fold(0, |word, shift| word | element() << shift);
    (0..fragment.registers()).map(|_| std::array::from_fn(&mut word)).collect()
}

#[test]
fn the_avx2_form_gives_the_bits_of_the_reference_for_all_ordinary_numbers() {
    let mut random = Random(1);
    for shape in dense_shapes() {
        let mut tiles = TiledMma::new(shape).expect("the CPU has AVX2");
        let layouts = FragmentLayouts::new(shape);
        for round in 0..200 {
            let inputs = shape.fragments()[1..].iter().flat_map(|&it| matrix(&mut random, it, round)).collect();
            let mut reference = TestRegisters { inputs, outputs: Default::default() };
            let mut tiled = reference.clone();
            matrices::multiply(&mut reference, shape, &layouts);
            if tiles.multiply(&mut tiled) {
                assert_eq!(tiled.outputs, reference.outputs, "{shape:?}, round {round}");
            } else {
                assert!(round % 2 == 1 || shape.elements[0] == F16, "{shape:?} is refused in round {round}");
            }
        }
    }
}
