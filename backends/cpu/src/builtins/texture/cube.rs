//! Cube maps: from a direction to a face, and across a face's edges.

use super::position::AxisPosition;

pub const FACE_COUNT: u32 = 6;

/// For each face, the axis that it looks along, then those that its two coordinates follow, each with its sign.
const FACES: [[(usize, f32); 3]; FACE_COUNT as usize] = [
    [(0, 1.0), (2, -1.0), (1, -1.0)],
    [(0, -1.0), (2, 1.0), (1, -1.0)],
    [(1, 1.0), (0, 1.0), (2, 1.0)],
    [(1, -1.0), (0, 1.0), (2, -1.0)],
    [(2, 1.0), (0, 1.0), (1, -1.0)],
    [(2, -1.0), (0, -1.0), (1, -1.0)],
];

/// A tie goes to the later axis.
fn face_of(direction: [f32; 3]) -> usize {
    let axis = (0..3).fold(0, |best, axis| if direction[axis].abs() >= direction[best].abs() { axis } else { best });
    2 * axis + usize::from(direction[axis] < 0.0)
}

/// A vector's components along a face's depth and its two coordinates.
fn in_frame(face: usize, vector: [f32; 3]) -> [f32; 3] {
    FACES[face].map(|(axis, sign)| vector[axis] * sign)
}

/// The face that a direction meets, and the normalised coordinates there.
pub fn project(direction: [f32; 3]) -> (u32, [f32; 2]) {
    let face = face_of(direction);
    let [depth, s, t] = in_frame(face, direction);
    (face as u32, [s, t].map(|across| across / depth * 0.5 + 0.5))
}

/// How [`project`]'s coordinates change as the direction moves by `step`.
pub fn project_gradient(direction: [f32; 3], step: [f32; 3]) -> [f32; 3] {
    let face = face_of(direction);
    let [depth, s, t] = in_frame(face, direction);
    let [deeper, ds, dt] = in_frame(face, step);
    [(s, ds), (t, dt), (0.0, 0.0)].map(|(across, moved)| (moved - across * deeper / depth) / (2.0 * depth))
}

/// The face and the texel that lie just over an edge of `face`.
pub fn neighbour(face: u32, texel: [i64; 2], side: u32) -> (u32, [u32; 2]) {
    let [s, t] = texel.map(|index| (2 * index + 1) as f32 / side as f32 - 1.0);
    let mut direction = [0.0; 3];
    for ((axis, sign), length) in FACES[face as usize].into_iter().zip([1.0, s, t]) {
        direction[axis] = sign * length;
    }
    let (face, at) = project(direction);
    (face, at.map(|at| ((at * side as f32) as u32).min(side.saturating_sub(1))))
}

/// Only three texels meet at a corner of the cube, so they share the fourth's weight.
pub fn share_out_corner(weights: &mut [u32; 4], [x, y]: [&AxisPosition; 2]) {
    let is_missing = |corner: &usize| x.texels[corner % 2].is_none() && y.texels[corner / 2].is_none();
    let Some(missing) = (0..4).find(is_missing) else { return };
    let spare = std::mem::take(&mut weights[missing]);
    for (other, extra) in [(1, 0), (2, 1), (3, 2)] {
        weights[missing ^ other] += (spare + extra) / 3;
    }
}
