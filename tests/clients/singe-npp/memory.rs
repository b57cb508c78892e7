//! singe-npp's `Workspace` allocates, copies and frees. Each test has a process to itself.

#![cfg(test)]

use singe_cuda::context::Context;
use singe_cuda::memory::{DeviceMemory, MemoryCopyKind};
use singe_npp::types::Size;
use singe_npp::{C1, StreamContext, Workspace};

fn free_bytes() -> usize {
    DeviceMemory::<u8>::memory_info().unwrap().0
}

#[test]
fn an_image_has_padded_rows_and_is_freed() {
    const WIDTH: usize = 100;
    let before = free_bytes();
    let pixels = (0..7 * WIDTH).map(|index| (index % 251) as u8).collect::<Vec<_>>();
    let mut image = Workspace::create().image::<u8, C1>(Size::new(WIDTH as i32, 7)).unwrap();
    // As on NVIDIA's hardware.
    assert_eq!(image.step(), 512);
    for (index, row) in pixels.chunks(WIDTH).enumerate() {
        let start = image.as_mut_ptr().wrapping_add(index * 512);
        // SAFETY: both rows are `WIDTH` bytes long.
        unsafe { DeviceMemory::copy(start, row.as_ptr(), WIDTH, MemoryCopyKind::HostToDevice) }.unwrap();
    }
    assert_eq!(image.copy_to_host_vec().unwrap(), pixels);
    assert_eq!(image.copy_to_device_memory().unwrap().copy_to_host_vec().unwrap(), pixels);
    assert!(free_bytes() < before);
    drop(image);
    assert_eq!(free_bytes(), before);
}

#[test]
fn a_signal_is_copied_and_freed() {
    let before = free_bytes();
    let samples = [0.5f32, -1.0, 8.0];
    let mut copy = [0.0; 3];
    let mut signal = Workspace::create().signal::<f32>(samples.len()).unwrap();
    // SAFETY: all three buffers have three samples.
    unsafe {
        DeviceMemory::copy(signal.as_mut_ptr(), samples.as_ptr(), 3, MemoryCopyKind::HostToDevice).unwrap();
        DeviceMemory::copy(copy.as_mut_ptr(), signal.as_ptr(), 3, MemoryCopyKind::DeviceToHost).unwrap();
    }
    assert_eq!(copy, samples);
    drop(signal);
    assert_eq!(free_bytes(), before);
}

#[test]
fn scratch_memory_is_recycled_and_goes_with_its_workspace() {
    let context = Context::create().unwrap();
    let stream = context.create_stream().unwrap();
    let stream = StreamContext::create(&stream).unwrap();
    let before = free_bytes();
    let mut workspace = Workspace::create();

    let mut first = workspace.scratch(4096).unwrap();
    let address = first.as_mut_ptr();
    workspace.recycle_scratch_after(&stream, first).unwrap();
    let mut second = workspace.scratch(100).unwrap();
    assert_eq!(second.as_mut_ptr(), address);
    workspace.recycle_scratch_after(&stream, second).unwrap();

    assert!(free_bytes() < before);
    drop(workspace);
    assert_eq!(free_bytes(), before);
}
