//! Each kernel's inputs, launch and right answer. All take two inputs, a zeroed output and a size.

pub struct Case {
    pub name: &'static str,
    pub bottleneck: Bottleneck,
    pub make: fn() -> Problem,
}

/// What limits a kernel's speed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Bottleneck {
    /// Memory that is read in order. `plain.c` has the same loop.
    Streaming,
    /// Memory, in any other pattern.
    Memory,
    /// Arithmetic, so the kernel should scale with the cores.
    Arithmetic,
    /// The launch itself, since the kernel is empty. It counts in no mean.
    Launch,
}

/// The arguments of one launch, and the output that it must give.
pub struct Problem {
    pub inputs: [Vec<u8>; 2],
    pub n: u32,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    expected: Vec<u8>,
    element_bytes: usize,
    /// Reads one element of the output.
    read: fn(&[u8]) -> f64,
}

impl Problem {
    fn new<A: Element, B: Element, T: Element>(
        a: &[A],
        b: &[B],
        n: usize,
        launch: LaunchShape,
        expected: Vec<T>,
    ) -> Problem {
        Problem {
            inputs: [bytes(a), bytes(b)],
            n: n as u32,
            grid: std::array::from_fn(|axis| launch.threads[axis].div_ceil(launch.block[axis]) as u32),
            block: launch.block.map(|side| side as u32),
            expected: bytes(&expected),
            element_bytes: size_of::<T>(),
            read: |bytes| T::read(bytes).into(),
        }
    }

    pub fn output_bytes(&self) -> usize {
        self.expected.len()
    }

    /// Panics unless `output` is right, to within the rounding of sums taken in another order.
    pub fn check(&self, name: &str, output: &[u8]) {
        if output == self.expected {
            return;
        }
        let tolerance = if self.element_bytes == 1 { 0.0 } else { 2e-5 };
        let [found, expected] = [output, &self.expected].map(|bytes| bytes.chunks(self.element_bytes).map(self.read));
        let scale = expected.clone().fold(0.0, |most: f64, value| most.max(value.abs()));
        for (index, (found, expected)) in found.zip(expected).enumerate() {
            assert!((found - expected).abs() <= tolerance * scale, "{name}[{index}] is {found}, not {expected}");
        }
    }
}

trait Element: Copy + Into<f64> {
    fn read(bytes: &[u8]) -> Self;
}

macro_rules! elements {
    ($($ty:ty),*) => {$(
        impl Element for $ty {
            fn read(bytes: &[u8]) -> Self {
                Self::from_le_bytes(bytes.try_into().expect("one element"))
            }
        }
    )*};
}
elements!(u8, u16, u32, f32, f64);

fn bytes<T: Element>(elements: &[T]) -> Vec<u8> {
    // SAFETY: elements are plain numbers, which have no padding.
    unsafe { std::slice::from_raw_parts(elements.as_ptr().cast(), size_of_val(elements)) }.to_vec()
}

/// The threads of a launch along each axis: in all, and in one block.
struct LaunchShape {
    threads: [usize; 3],
    block: [usize; 3],
}

/// An input that the kernel does not read.
const UNUSED: &[u32] = &[0];
const MILLION: usize = 1 << 20;

fn line(threads: usize) -> LaunchShape {
    LaunchShape { threads: [threads, 1, 1], block: [256, 1, 1] }
}

fn square(side: usize) -> LaunchShape {
    LaunchShape { threads: [side, side, 1], block: [16, 16, 1] }
}

/// `make` of each of `count` numbers of 24 bits, from a linear congruential generator.
fn random<T>(count: usize, seed: u64, make: impl Fn(u32) -> T) -> Vec<T> {
    let step = |state: &u64| Some(state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407));
    std::iter::successors(Some(seed), step).skip(2).take(count).map(|state| make((state >> 40) as u32)).collect()
}

fn floats(count: usize, seed: u64) -> Vec<f32> {
    random(count, seed, |bits| bits as f32 / (1 << 24) as f32)
}

/// A stencil's output on a grid with `n` points along each axis: `at(index)` inside, and zero on the boundary.
fn interior<T: Default>(n: usize, dimensions: u32, at: impl Fn(usize) -> T) -> Vec<T> {
    let is_inside = |i: usize| (0..dimensions).all(|axis| (1..n - 1).contains(&(i / n.pow(axis) % n)));
    (0..n.pow(dimensions)).map(|i| if is_inside(i) { at(i) } else { T::default() }).collect()
}

fn product<T: Element>(a: &[T], b: &[T], n: usize) -> impl Iterator<Item = f64> {
    (0..n * n).map(move |i| (0..n).map(|k| a[i / n * n + k].into() * b[k * n + i % n].into()).sum())
}

fn histogram<T: Copy + Into<usize>>(keys: &[T], bins: usize) -> Vec<u32> {
    let mut counts = vec![0; bins];
    for &key in keys {
        counts[key.into()] += 1;
    }
    counts
}

/// A problem whose every output comes from the two inputs at its own index.
fn streaming(count: usize, per_thread: usize, each: fn(f32, f32) -> f32) -> Problem {
    let a = floats(count, 1);
    let b = floats(count, 2);
    let n = count / per_thread;
    Problem::new(&a, &b, n, line(n), a.iter().zip(&b).map(|(&a, &b)| each(a, b)).collect())
}

/// A problem whose outputs come from groups of neighbouring inputs.
fn grouped(n: usize, group: usize, each: fn(&[f32]) -> Vec<f32>) -> Problem {
    let a = floats(n, 3);
    Problem::new(&a, UNUSED, n, line(n), a.chunks(group).flat_map(each).collect())
}

macro_rules! cases {
    ($($name:ident ($bottleneck:ident) $body:block)*) => {
        pub const CASES: &[Case] = &[$(
            Case { name: stringify!($name), bottleneck: Bottleneck::$bottleneck, make: || $body }
        ),*];
    };
}

cases! {
    vector_add (Streaming) { streaming(8 * MILLION, 1, |a, b| a + b) }
    triad_float4 (Streaming) { streaming(8 * MILLION, 4, |a, b| a + 3.0 * b) }
    stencil_2d (Memory) {
        let n = 2000;
        let a = floats(n * n, 4);
        let mean = |i: usize| 0.2 * (a[i] + a[i - 1] + a[i + 1] + a[i - n] + a[i + n]);
        Problem::new(&a, UNUSED, n, square(n), interior(n, 2, mean))
    }
    stencil_3d (Memory) {
        let n = 160;
        let a = floats(n * n * n, 5);
        let around = |i: usize| [1, n, n * n].map(|step| a[i - step] + a[i + step]).iter().sum::<f32>();
        let launch = LaunchShape { threads: [n; 3], block: [32, 4, 2] };
        Problem::new(&a, UNUSED, n, launch, interior(n, 3, |i| 0.4 * a[i] + 0.1 * around(i)))
    }
    tiled_product (Arithmetic) {
        let n = 480;
        let a = floats(n * n, 6);
        let b = floats(n * n, 7);
        Problem::new(&a, &b, n, square(n), product(&a, &b, n).map(|sum| sum as f32).collect())
    }
    transpose (Memory) {
        let n = 1984;
        let a = floats(n * n, 8);
        let launch = LaunchShape { threads: [n, n / 4, 1], block: [32, 8, 1] };
        Problem::new(&a, UNUSED, n, launch, (0..n * n).map(|i| a[i % n * n + i / n]).collect())
    }
    tree_reduction (Memory) { grouped(2 * MILLION, 256, |block| vec![block.iter().sum()]) }
    shuffle_reduction (Memory) { grouped(2 * MILLION, 32, |warp| vec![warp.iter().sum()]) }
    block_scan (Memory) {
        grouped(MILLION, 256, |block| (1..=block.len()).map(|end| block[..end].iter().sum()).collect())
    }
    shared_atomics (Memory) {
        let a = random(4 * MILLION, 9, |bits| bits as u8);
        Problem::new(&a, UNUSED, a.len(), line(256 * 256), histogram(&a, 256))
    }
    global_atomics (Memory) {
        let a = random(MILLION, 10, |bits| bits as u16);
        Problem::new(&a, UNUSED, a.len(), line(a.len()), histogram(&a, 1 << 16))
    }
    divergent_loop (Arithmetic) {
        // The Mandelbrot set: how many steps each point takes to escape.
        let steps = |i: usize| {
            let cr = (i % 512) as f32 * (3.0 / 512.0) - 2.0;
            let ci = (i / 512) as f32 * (3.0 / 512.0) - 1.5;
            let next = |&(r, i): &(f32, f32)| Some((r.mul_add(r, (-i).mul_add(i, cr)), (2.0 * r).mul_add(i, ci)));
            let orbit = std::iter::successors(Some((0.0, 0.0)), next).take(256);
            orbit.take_while(|&(r, i)| r.mul_add(r, i * i) < 4.0).count() as u32
        };
        Problem::new(UNUSED, UNUSED, 512, square(512), (0..512 * 512).map(steps).collect())
    }
    transcendental (Arithmetic) {
        streaming(MILLION, 1, |a, b| (-a).exp() * (6.0 * b).sin() + a.ln_1p() * (3.0 * b).cos())
    }
    all_pairs (Arithmetic) {
        let n = 4096;
        let a = floats(4 * n, 11);
        let force = |own: &[f32]| {
            a.chunks(4).fold([0.0f32; 4], |force, other| {
                let d = [other[0] - own[0], other[1] - own[1], other[2] - own[2], 0.0];
                let squared = d.iter().map(|d| d * d).sum::<f32>() + 0.01;
                std::array::from_fn(|axis| force[axis] + d[axis] * other[3] / (squared * squared.sqrt()))
            })
        };
        Problem::new(&a, UNUSED, n, line(n), a.chunks(4).flat_map(force).collect())
    }
    sparse_rows (Memory) {
        // A matrix in CSR form times a vector. The first input holds the rows' starts and then the columns, and the
        // second the vector and then the matrix's values.
        let n = 1 << 17;
        let mut starts = vec![0];
        for length in random(n, 12, |bits| bits % 31 + 1) {
            starts.push(starts[starts.len() - 1] + length);
        }
        let nonzeros = starts[n] as usize;
        let columns = random(nonzeros, 13, |bits| bits % n as u32);
        let b = floats(n + nonzeros, 14);
        let row = |ends: &[u32]| (ends[0] as usize..ends[1] as usize).map(|k| b[n + k] * b[columns[k] as usize]).sum::<f32>();
        Problem::new(&[&starts[..], &columns].concat(), &b, n, line(n), starts.windows(2).map(row).collect())
    }
    sorting_network (Arithmetic) {
        grouped(MILLION / 4, 256, |block| {
            let mut keys = block.to_vec();
            keys.sort_by(f32::total_cmp);
            keys
        })
    }
    double_product (Arithmetic) {
        let n = 336;
        let a = random(n * n, 15, f64::from);
        let b = random(n * n, 16, f64::from);
        Problem::new(&a, &b, n, square(n), product(&a, &b, n).collect())
    }
    image_blur (Memory) {
        let n = 2000;
        let a = random(n * n, 17, |bits| bits as u8);
        let across = |i: usize| u32::from(a[i - 1]) + 2 * u32::from(a[i]) + u32::from(a[i + 1]);
        let blurred = interior(n, 2, |i| ((across(i - n) + 2 * across(i) + across(i + n)) / 16) as u8);
        Problem::new(&a, UNUSED, n, square(n), blurred)
    }
    empty (Launch) {
        let one_warp = LaunchShape { threads: [32, 1, 1], block: [32, 1, 1] };
        Problem::new(UNUSED, UNUSED, 0, one_warp, vec![0u32])
    }
}
