use understudy_backend::DeviceId;

use super::*;
use crate::context::PrimaryContext;
use crate::launch::{Attributes, KernelLaunch, LaunchGeometry};
use crate::mock;

const HEADER: &str = ".version 8.0\n.target sm_75\n.address_size 64\n";

fn ptx(body: &str) -> Vec<u8> {
    format!("{HEADER}{body}").into()
}

pub(crate) fn load(context: &'static Context, body: &str) -> Result<Live<Module>> {
    Module::load(context, &Image::Single(&ptx(body)))
}

#[test]
fn variables_start_with_their_initialisers_and_go_with_the_module() {
    let (context, mock) = mock::start();
    let module = load(context, ".global .u8 bytes[4] = {1, 2}; .global .u64 pointer = bytes;").unwrap();
    let (bytes, size) = module.variable(c"bytes").unwrap();
    let (pointer, _) = module.variable(c"pointer").unwrap();
    assert_eq!((mock.read(bytes, size), mock.read(pointer, 8)), (vec![1, 2, 0, 0], bytes.to_le_bytes().into()));
    module.unload().unwrap();
    drop(module);
    assert_eq!(mock.allocations(), 0);
}

#[test]
fn a_librarys_contexts_share_only_its_managed_variables() {
    let (first, _) = mock::start();
    let second = PrimaryContext::of(first.driver(), DeviceId(1)).retain().unwrap();
    let text = ptx(".global .attribute(.managed) .u32 both; .global .u32 own;");
    let library = Library::load(first.driver(), &Image::Single(&text)).unwrap();
    let addresses = |name| [first, second].map(|context| library.module(context).unwrap().variable(name).unwrap());
    assert_eq!(addresses(c"both"), [library.managed_variable(c"both").unwrap(); 2]);
    assert_ne!(addresses(c"own")[0], addresses(c"own")[1]);
}

#[test]
fn a_kernel_outlives_a_reset_but_its_function_does_not() {
    let (context, _) = mock::start();
    let primary = PrimaryContext::of(context.driver(), context.device_id());
    let library = Library::load(context.driver(), &Image::Single(&ptx(".entry k() { ret; }"))).unwrap();
    let kernel = Kernel::named(&library, c"k").unwrap();
    let before = kernel.function(primary.retain().unwrap()).unwrap();
    primary.reset();
    let after = kernel.function(primary.retain().unwrap()).unwrap();
    assert!(!before.is_live() && after.is_live());
    library.retire().unwrap();
    assert!(!kernel.is_live() && !after.is_live());
}

#[test]
fn an_instruction_that_we_lack_fails_only_its_own_kernel() {
    let (context, _) = mock::start();
    let text = ptx(".entry good() { ret; }\n.entry bad() {\nwgmma.fence.sync.aligned;\nret; }");
    let for_hopper = String::from_utf8(text).unwrap().replace("sm_75", "sm_90a");
    let module = Module::load(context, &Image::Single(for_hopper.as_bytes())).unwrap();
    module.function(c"good").unwrap().view().load().unwrap();
    let error = module.function(c"bad").unwrap().view().load().unwrap_err();
    let text = error.to_string();
    assert!(error.is_user_visible() && ["`bad`", "wgmma", "line 6"].iter().all(|part| text.contains(part)), "{text}");
}

#[test]
fn a_linked_image_loads_like_any_other() {
    let (context, _) = mock::start();
    let linker = Linker::create(context.driver(), Box::new(|_| ())).unwrap();
    linker.add(CU_JIT_INPUT_PTX, &ptx(".extern .func f();\n.visible .entry k() { call f; ret; }")).unwrap();
    assert_eq!(linker.complete().unwrap_err().code(), CUDA_ERROR_INVALID_SOURCE);
    linker.add(CU_JIT_INPUT_PTX, &ptx(".visible .func f() { ret; }")).unwrap();
    // SAFETY: the linker is alive.
    let image = unsafe { &*linker.complete().unwrap() };
    assert_eq!(understudy_ptx::image::measure(image), Ok(understudy_ptx::image::Length::Exactly(image.len())));
    Module::load(context, &Image::Single(image)).unwrap().function(c"k").unwrap().view().load().unwrap();
}

#[test]
fn a_cooperative_grid_may_be_exactly_what_occupancy_reports() {
    let (context, _) = mock::start();
    let function = load(context, ".entry k() { ret; }").unwrap().function(c"k").unwrap();
    assert_eq!(function.view().resident_blocks(500, 0), Ok(3));
    assert_eq!(function.view().resident_blocks(32, 40 << 10), Ok(2));
    assert_eq!(function.view().best_block(u32::MAX, |_| 0), Ok((8, 768)));
    let launch = |blocks| {
        let shape = LaunchGeometry { grid: [blocks, 1, 1], block: [500, 1, 1], dynamic_shared: 0 };
        KernelLaunch::new(function.clone(), shape, [].into(), Attributes::cooperative()).err().map(|error| error.code())
    };
    assert_eq!([launch(12), launch(13)], [None, Some(CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE)]);
}
