//! A compiler's options, as C passes them.

use std::ffi::{CStr, c_char};

pub struct OptionList<'a>(Vec<&'a CStr>);

impl OptionList<'_> {
    /// `None` for a list with a null in it, which is the compiler's to refuse.
    ///
    /// # Safety
    /// `options` is null or points to `count` pointers, each null or to a C string that outlives the list.
    pub unsafe fn read(count: usize, options: *const *const c_char) -> Option<Self> {
        if options.is_null() {
            return None;
        }
        // SAFETY: each index is below `count`, and an element that is not null is a C string that outlives the list.
        let read = |index| unsafe { (*options.add(index)).as_ref().map(|start| CStr::from_ptr(start)) };
        (0..count).map(read).collect::<Option<_>>().map(Self)
    }

    /// The names and values, those passed on to the assembler too.
    fn words(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().flat_map(|option| option.to_bytes().split(|byte| b"=, ".contains(byte)))
    }

    pub fn has(&self, wanted: &str) -> bool {
        self.words().any(|word| word == wanted.as_bytes())
    }

    /// 86 for `sm_86`. Without a real architecture no cubin is made.
    pub fn real_architecture(&self) -> Option<u32> {
        let number =
            |word: &[u8]| str::from_utf8(word.strip_prefix(b"sm_")?).ok()?.trim_end_matches(['a', 'f']).parse().ok();
        self.words().filter_map(number).last()
    }

    /// The options to pass on. `line_information` is how this compiler spells the assembler's option. A debug build
    /// keeps its PTX anyway, and would warn of the conflict.
    pub fn keeping_ptx(&self, line_information: &'static CStr) -> Vec<*const c_char> {
        let is_debug = ["-G", "-g", "--device-debug"].iter().any(|option| self.has(option));
        let added = (self.real_architecture().is_some() && !is_debug).then_some(line_information);
        self.0.iter().copied().chain(added).map(CStr::as_ptr).collect()
    }
}
