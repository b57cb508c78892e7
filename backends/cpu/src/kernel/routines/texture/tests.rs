use understudy_ir::texture::Channel::*;
use understudy_ir::texture::Reading::*;
use understudy_ir::texture::{Addressing, Channel, Reading};

use super::*;

/// The eight texels of a volume, and an H100's results for positions in it, which are in 256ths.
type Recording = (Channel, Reading, [u32; 8], [([u32; 3], u32); 6]);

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
    for (channel, reading, texels, reads) in RECORDED {
        let sampler = Sampler {
            channel,
            channels: 1,
            reading,
            addressing: [Addressing::Clamp; 3],
            normalized: false,
            filter: Filter::Linear,
            level_filter: Filter::Point,
            seamless: false,
            level_bias: 0.0,
            level_range: [0.0; 2],
            border: [0; 4],
        };
        for ([x, y, z], expected) in reads {
            let mut blend = Blend::new(&sampler);
            for (slice, weight) in texels.as_chunks::<4>().0.iter().zip(split(ONE, z)) {
                blend.add(slice.map(|texel| [texel, 0, 0, 0]), corner_weights(weight, x, y).map(Some));
            }
            assert_eq!(blend.finish()[0], expected, "{channel:?} at {x}, {y}, {z}");
        }
    }
}
