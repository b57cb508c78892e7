use understudy_backend::lanes::lanes_of;
use understudy_ir::LANES;
use understudy_ir::texture::Channel::*;
use understudy_ir::texture::ReadMode::*;
use understudy_ir::texture::{
    Channel, Descriptor, Filter, Geometry, Level, ReadMode, Sample, SampleMethod, Sampler, TextureAddressMode,
};

use super::avx2::SimdSampler;
use super::filter::WeightedSum;
use super::image::Image;
use super::position::{ONE, corner_weights, split};
use crate::builtins::random::Random;

const PLAIN: Sampler = Sampler {
    channel: F32,
    channels: 1,
    read_mode: Stored,
    addressing: [TextureAddressMode::Clamp; 3],
    normalized: false,
    filter: Filter::Linear,
    level_filter: Filter::Point,
    seamless: false,
    level_bias: 0.0,
    level_range: [0.0; 2],
    border: [0; 4],
};

/// The eight texels of a volume, and an H100's results for positions in it, which are in 256ths.
type Recording = (Channel, ReadMode, [u32; 8], [([u32; 3], u32); 6]);

#[rustfmt::skip]
const RECORDED: [Recording; 4] = [
    (F32, Stored, [0x47073a87, 0x3f8039a3, 0x48c95996, 0x43e0cfdd, 0x3f09f0e7, 0x3a01ed27, 0x457b7453, 0x38d1fe5d],
     [([13, 202, 166], 0x47db64a3), ([1, 58, 168], 0x47241903), ([81, 17, 179], 0x464e3bde),
      ([28, 217, 124], 0x48212131), ([8, 61, 249], 0x4595cf7c), ([143, 240, 216], 0x46e234df)]),
    (F16, Stored, [0xab0e, 0x3350, 0x3766, 0x86e2, 0x3b88, 0x8130, 0xbe54, 0x8d],
     [([39, 60, 135], 0x3e448000), ([218, 231, 132], 0xbd884000), ([188, 217, 232], 0xbe90e000),
      ([254, 205, 93], 0x3cc5c000), ([139, 209, 128], 0xbe1fa000), ([97, 159, 27], 0x3e060000)]),
    (U8, Fraction, [0xab, 0x7c, 0x9b, 0xca, 0xa2, 0x22, 0xdc, 0x1c],
     [([231, 37, 161], 0x3ea1d8a2), ([8, 75, 180], 0x3f2c6aac), ([74, 20, 94], 0x3f13e294),
      ([54, 95, 134], 0x3f1d879e), ([55, 138, 96], 0x3f218da2), ([80, 109, 183], 0x3f11d192)]),
    (S16, Fraction, [0x79ef, 0x90d5, 0xe7e9, 0x7eef, 0x37cb, 0x2cff, 0x5918, 0x7717],
     [([115, 92, 167], 0x3ed841b1), ([96, 93, 68], 0x3eab5157), ([174, 206, 14], 0x3ee86dd1),
      ([37, 188, 17], 0x3e4f719f), ([249, 160, 18], 0x3ea41548), ([80, 204, 60], 0x3eaac556)]),
];

#[test]
fn filtering_gives_the_hardwares_bits() {
    for (channel, read_mode, texels, reads) in RECORDED {
        let sampler = Sampler { channel, read_mode, ..PLAIN };
        for ([x, y, z], expected) in reads {
            let mut sum = WeightedSum::new(&sampler);
            for (slice, weight) in texels.as_chunks::<4>().0.iter().zip(split(ONE, z)) {
                sum.add(slice.map(|texel| [texel, 0, 0, 0]), corner_weights(weight, x, y).map(Some));
            }
            assert_eq!(sum.finish()[0], expected, "{channel:?} at {x}, {y}, {z}");
        }
    }
}

fn random_sampler(random: &mut Random) -> Sampler {
    use TextureAddressMode::*;
    let channel = random.pick(&[U8, S8, U16, S16, U32, S32, F16, F16, F32, F32, F32]);
    let read_mode =
        if matches!(channel, U8 | S8 | U16 | S16) { random.pick(&[Stored, Fraction, Fraction]) } else { Stored };
    let can_filter = read_mode == Fraction || channel.range().is_none();
    let channels = random.pick(&[1, 2, 4]);
    Sampler {
        channel,
        channels,
        read_mode,
        addressing: [(); 3].map(|()| random.pick(&[Wrap, Clamp, Mirror, Border])),
        normalized: random.below(2) == 0,
        filter: if can_filter && random.below(3) > 0 { Filter::Linear } else { Filter::Point },
        border: [0, 1, 2, 3].map(|at| if at < channels { random.word() >> (32 - 8 * channel.bytes()) } else { 0 }),
        ..PLAIN
    }
}

/// Often at the centre or the edge of a texel, and sometimes far outside the texture.
fn random_coordinate(random: &mut Random, sample: Sample, sampler: &Sampler, side: u32, style: u32) -> u32 {
    let span = if style == 0 { 5 * side + 100 } else { side + 2 };
    let whole = random.below(span) as i32 - (span - side) as i32 / 2;
    let any = random.below(1 << 12) as f32 / 4096.0;
    let at = whole as f32 + if style == 1 { 0.5 } else { random.pick(&[0.0, 0.5, any, any, any]) };
    match random.below(400) {
        0 => random.word(),
        _ if sample.by_index => whole.cast_unsigned(),
        _ => if sampler.normalized { at / side as f32 } else { at }.to_bits(),
    }
}

#[test]
fn the_simd_sampler_gives_the_bits_of_the_reference() {
    let mut random = Random(1);
    let mut asked = 0;
    let mut refused = 0;
    const ROUNDS: u32 = 3000;
    const READS: u32 = 8;
    for round in 0..ROUNDS {
        let sampler = random_sampler(&mut random);
        let shape = random.pick(&[Geometry::Line, Geometry::Plane, Geometry::Volume]);
        let [is_layered, by_index, has_offsets] = [(); 3].map(|()| random.below(4) == 0);
        let is_layered = is_layered && shape != Geometry::Volume;
        let sample = Sample { shape, is_layered, method: SampleMethod::Base, by_index, has_offsets, as_halves: false };
        let mut sides = [0, 1, 2].map(|axis| if axis < shape.coordinates() { 1 + random.below(9) } else { 1 });
        if shape == Geometry::Line && round % 16 == 0 {
            sides[0] = random.pick(&[8000, 9001, 70_001]);
        }
        let layers = if is_layered { 3 } else { 1 };
        let row_pitch = (sides[0] * sampler.texel_bytes()).next_multiple_of(32);
        let least = random.pick(&[0, 10, 120, 250]);
        let spread = random.pick(&[1, 6, 40]);
        let mut word = |_| match sampler.channel {
            F32 => random.float([8, 23], least, spread),
            F16 => random.float([5, 10], least / 9, spread / 2) << 16 | random.float([5, 10], least / 9, spread / 2),
            _ => random.word(),
        };
        let texels: Vec<u32> = (0..row_pitch / 4 * sides[1] * sides[2] * layers).map(&mut word).collect();
        let level =
            Level { address: texels.as_ptr() as u64, slice_pitch: (row_pitch * sides[1]).into(), row_pitch, sides };
        let descriptor = Descriptor { sampler, layers, queried: [None; 2], levels: vec![level] }.encode();
        let image = Image {
            handle: descriptor.as_ptr() as u64,
            descriptor: descriptor.as_ptr() as u64,
            distance: 0,
            sampler,
            layers,
            last_level: 0,
        };
        let simd = SimdSampler::new(&image, image.level(0).unwrap(), sample).expect("the CPU has AVX2");
        for style in 0..READS {
            let mut arguments = vec![[(); LANES].map(|()| if is_layered { random.below(5) } else { 0 })];
            for &side in &sides[..shape.coordinates()] {
                arguments.push([(); LANES].map(|()| random_coordinate(&mut random, sample, &sampler, side, style % 4)));
            }
            if style == 2 && by_index {
                arguments[1] = std::array::from_fn(|lane| lane as u32);
            }
            let offsets = if has_offsets { shape.coordinates() } else { 0 };
            arguments.extend((0..offsets).map(|_| [(); LANES].map(|()| random.word())));
            let mask = if style < READS / 2 { u32::MAX } else { random.word() & random.word() };
            let mut results = [[0; LANES]; 4];
            let rest = simd.read(mask, &arguments.iter().collect::<Vec<_>>(), &mut results).unwrap();
            asked += mask.count_ones();
            refused += rest.count_ones();
            for lane in lanes_of(mask & !rest) {
                let expected = image.read(sample, arguments.iter().map(|vector| vector[lane])).unwrap();
                assert_eq!(
                    results.map(|vector| vector[lane]),
                    expected,
                    "{sampler:?} {sample:?} {sides:?} {arguments:x?} {lane}"
                );
            }
        }
    }
    assert!(refused < asked / 8, "{refused} of {asked}");
}
