//! Squares, computed on the GPU.

unsafe extern "C" {
    fn fill_with_squares(results: *mut u32, count: u32) -> i32;
}

/// The first `count` squares, or CUDA's error code.
pub fn squares(count: u32) -> Result<Vec<u32>, i32> {
    let mut results = vec![0; count as usize];
    // SAFETY: there is room for `count` results.
    match unsafe { fill_with_squares(results.as_mut_ptr(), count) } {
        0 => Ok(results),
        code => Err(code),
    }
}

#[test]
fn the_first_squares_are_right() {
    assert_eq!(squares(5), Ok(vec![0, 1, 4, 9, 16]));
}
