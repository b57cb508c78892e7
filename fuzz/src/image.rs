//! Fatbins, cubins and host files. Whatever comes in, reading it ends soon and stays inside it.

#[path = "../../compiler/ptx/src/image/samples.rs"]
mod samples;

use understudy_ptx::image::{Length, RegisterCounts, Wrapper, extract, extract_objects, in_file, measure};
use understudy_testkit::{Nvcc, Product};

use crate::{FuzzTarget, mutate_bytes};
use samples::{CUBIN, PTX, cubin, entry, fatbin, group};

pub const TARGET: FuzzTarget = FuzzTarget { seeds, mutate: mutate_bytes, run };

fn seeds() -> Vec<Vec<u8>> {
    let text = b".version 8.0\0.target sm_80\0.entry k() { ret; }\0".repeat(3);
    let code = cubin(".nv_debug_ptx_txt", &text);
    let mut seeds = vec![group(), code.clone()];
    // Uncompressed, LZ4 and zstd.
    for flags in [0, 0x2000, 0x8000] {
        seeds.extend([(PTX, &text), (CUBIN, &code)].map(|(kind, it)| fatbin(&[entry(kind, 80, flags, &[], it)])));
    }
    for (section, content) in [(".nv_fatbin", group()), (".nv_fatbin", seeds[3].clone()), ("__nv_relfatbin", group())] {
        let mut object = cubin(section, &content);
        // Makes it a host object, by setting `e_machine` to `EM_X86_64`.
        object[18] = 62;
        let member = format!("!<arch>\n{:16}{:<32}{:<10}`\n", "a.o/", 0, object.len());
        seeds.extend([[member.as_bytes(), &object].concat(), object]);
    }
    let by_nvcc = [
        (Product::Fatbin, &["-fmad=false"][..]),
        (Product::Fatbin, &["-Xfatbin=-compress-all", "--compress-mode=speed"]),
        (Product::Fatbin, &["-Xfatbin=-compress-all", "-lineinfo", "-gencode=arch=compute_80,code=sm_80"]),
        (Product::Cubin, &["-lineinfo"]),
    ];
    let build = |(product, flags): (Product, &[&str])| {
        std::fs::read(Nvcc::new("tests/programs/missing_ptx.cu").flags(flags.iter().copied()).build(product)).unwrap()
    };
    seeds.into_iter().chain(by_nvcc.map(build)).collect()
}

/// Measures the image step by step, as the library must, which is given only its address. `known` bytes have been read.
fn find_end(image: &[u8], known: usize) {
    match image.get(..known).map(measure) {
        Some(Ok(Length::AtLeast(more))) => {
            assert!(more > known, "measuring never ends");
            find_end(image, more);
        }
        Some(Ok(Length::Exactly(whole))) => assert!(whole >= known, "measuring has read past the end"),
        Some(Ok(Length::Wrapper)) => _ = Wrapper::parse(image),
        _ => {}
    }
}

fn run(input: &[u8]) -> bool {
    find_end(input, 0);
    let groups = in_file(input).unwrap_or_default();
    let is_any_read = groups.iter().filter(|images| extract_objects(images, 86).is_ok()).count() > 0;
    assert!(RegisterCounts::new(input, 86, 75).get("k").is_none_or(|count| count <= 255));
    extract(input, 75).is_ok() || is_any_read
}
