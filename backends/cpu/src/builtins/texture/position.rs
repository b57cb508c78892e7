//! From coordinates to texels, weights and levels.

use understudy_ir::texture::{Filter, Geometry, Sampler, TextureAddressMode};

/// One, with eight fractional bits.
pub const ONE: u32 = 256;

/// Where one thread reads.
pub struct Coordinates {
    pub shape: Geometry,
    pub is_layered: bool,
    /// For a cube map, this counts faces.
    pub layer: u32,
    /// For a read by index, these hold the bits of integers.
    pub at: [f32; 3],
    pub offsets: [i32; 3],
}

/// Where a coordinate falls along one side.
pub struct AxisPosition {
    /// The index of the first texel, before addressing.
    pub first: i64,
    /// That texel and the next. `None` is the border.
    pub texels: [Option<u32>; 2],
    /// The weight of the second, out of [`ONE`].
    pub fraction: u32,
}

impl AxisPosition {
    pub fn fixed(index: u32) -> Self {
        Self { first: index.into(), texels: [Some(index); 2], fraction: 0 }
    }

    #[inline]
    pub fn new(sampler: &Sampler, axis: usize, coordinates: &Coordinates, side: u32, filter: Filter) -> Self {
        let is_cube = coordinates.shape == Geometry::Cube;
        let mode = match filter {
            _ if !(is_cube && sampler.seamless) => addressing(sampler, axis),
            Filter::Linear => TextureAddressMode::Border,
            Filter::Point => TextureAddressMode::Clamp,
        };
        let side = side.max(1);
        let at = if coordinates.at[axis].is_nan() { 0.0 } else { f64::from(coordinates.at[axis]) };
        let in_texels = if sampler.normalized || is_cube { scale(at, side, mode) } else { at };

        let offset = i64::from(coordinates.offsets[axis] * ONE as i32);
        // Far beyond any texture, and far from overflow.
        const LIMIT: f64 = 1e15;
        let to_fixed = |scaled: f64| floor(scaled.clamp(-LIMIT, LIMIT)) + offset;
        let fixed = match filter {
            Filter::Point => to_fixed(in_texels * f64::from(ONE)) & !i64::from(ONE - 1),
            Filter::Linear => to_fixed(in_texels * f64::from(ONE) + 0.5) - i64::from(ONE / 2),
        };

        let first = fixed >> ONE.ilog2();
        let is_clamped = mode == TextureAddressMode::Clamp && !(0..i64::from(side - 1)).contains(&first);
        Self {
            first,
            texels: [first, first + 1].map(|index| address(index, side.into(), mode)),
            fraction: if is_clamped { 0 } else { fixed as u32 % ONE },
        }
    }
}

/// Without a call to the maths library, which a baseline x86-64 build would make.
#[inline]
fn floor(value: f64) -> i64 {
    let truncated = value as i64;
    truncated - i64::from(truncated as f64 > value)
}

/// Only normalised coordinates repeat.
pub fn addressing(sampler: &Sampler, axis: usize) -> TextureAddressMode {
    match sampler.addressing[axis] {
        TextureAddressMode::Wrap | TextureAddressMode::Mirror if !sampler.normalized => TextureAddressMode::Clamp,
        mode => mode,
    }
}

/// How many fractional bits of a normalised coordinate count.
pub fn normalised_bits(side: u32) -> i32 {
    match side {
        ..=8192 => 21,
        8193..=65536 => 22,
        _ => 23,
    }
}

/// A normalised coordinate in texels.
fn scale(at: f64, side: u32, mode: TextureAddressMode) -> f64 {
    let unit = f64::from(1 << normalised_bits(side));
    // From here on every float is an even number, so it is at the start of a repeating texture.
    const WHOLE: f64 = (1 << 24) as f64;
    let at = match mode {
        TextureAddressMode::Wrap | TextureAddressMode::Mirror if at.abs() >= WHOLE => 0.0,
        _ => at.clamp(-WHOLE, WHOLE),
    };
    floor(at * unit) as f64 / unit * f64::from(side)
}

/// Applies an addressing mode to a texel's index. `None` is the border.
#[inline]
fn address(index: i64, side: i64, mode: TextureAddressMode) -> Option<u32> {
    let inside = match mode {
        _ if (0..side).contains(&index) => index,
        TextureAddressMode::Border => return None,
        TextureAddressMode::Clamp => index.clamp(0, side - 1),
        TextureAddressMode::Wrap => index.rem_euclid(side),
        TextureAddressMode::Mirror => index.rem_euclid(2 * side).min((-1 - index).rem_euclid(2 * side)),
    };
    Some(inside as u32)
}

/// Divides `weight` in two, of which the second gets `fraction`, and a tie.
pub fn split(weight: u32, fraction: u32) -> [u32; 2] {
    let second = (weight * fraction + ONE / 2) / ONE;
    [weight - second, second]
}

/// Divides `weight` among the upper two texels and the lower two. Ties go to the main diagonal.
pub fn corner_weights(weight: u32, x: u32, y: u32) -> [u32; 4] {
    let [left, right] = split(weight, x);
    let [lower_left, upper_left] = split(left, ONE - y);
    let [upper_right, lower_right] = split(right, y);
    [upper_left, upper_right, lower_left, lower_right]
}

/// A level of detail in units of 1 / [`ONE`].
pub fn fixed_level(level: f32) -> i32 {
    floor(f64::from(level.clamp(-64.0, 64.0)) * f64::from(ONE)) as i32
}

/// Applies the sampler's bias and limits to the level that an instruction asks for.
pub fn level(sampler: &Sampler, asked: i32, last: u32) -> u32 {
    let [least, most] = sampler.level_range.map(fixed_level);
    asked.saturating_add(fixed_level(sampler.level_bias)).min(most).max(least).clamp(0, (last * ONE) as i32) as u32
}

/// The level at which the longest step to a neighbouring pixel, diagonals included, is one texel.
pub fn level_of_gradients([along_x, along_y]: [[f32; 3]; 2], sides: [u32; 3]) -> i32 {
    // The hardware takes no square root, but a weighted sum of the components in order of size.
    let length = |x_share: f32, y_share: f32| {
        let mut parts: [f32; 3] =
            std::array::from_fn(|at| ((along_x[at] * x_share + along_y[at] * y_share) * sides[at] as f32).abs());
        parts.sort_unstable_by(f32::total_cmp);
        parts[2] + parts[1] * (11.0 / 32.0) + parts[0] / 4.0
    };
    const DIAGONAL: f32 = 11.0 / 16.0;
    let longest =
        length(1.0, 0.0).max(length(0.0, 1.0)).max(length(DIAGONAL, DIAGONAL)).max(length(DIAGONAL, -DIAGONAL));
    fixed_level(longest.log2() + 0.3 / ONE as f32)
}
