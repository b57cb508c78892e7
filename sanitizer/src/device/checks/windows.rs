//! Bounds in shared and local memory, where an address is a 32-bit offset.
//!
//! An access's *window* is the variable that its address was derived from, or all of shared memory if none is known.

use understudy_backend::lanes::lanes_of;
use understudy_ir::instrument::AccessGroup;
use understudy_ir::{LANES, Space};
use understudy_options::message::{Escaped, demangle};

use crate::device::context::CheckContext;
use crate::device::launch::RepeatKey;
use crate::report::Rule;
use crate::wording::count;

#[derive(Clone, Copy)]
struct Window {
    start: u32,
    bytes: u32,
}

impl CheckContext<'_> {
    /// Gives `None` if the group may touch anything in the space.
    #[inline(always)]
    fn window(&self, group: &AccessGroup, space: Space) -> Option<Window> {
        let dynamic_bytes = self.warp.context().dynamic_shared_bytes;
        match &group.variable {
            Some((variable, start)) if variable.space == space => {
                Some(Window { start: *start, bytes: variable.bytes.unwrap_or(dynamic_bytes) })
            }
            _ if space == Space::Shared => {
                Some(Window { start: 0, bytes: self.launch.kernel.static_shared_bytes + dynamic_bytes })
            }
            // A thread may hand another a pointer to its own stack, though only by accident does that work on a GPU.
            _ => None,
        }
    }

    /// The fast test: whether every byte of these lanes' accesses is in its window, and aligned.
    #[inline]
    pub(super) fn is_in_window(&self, group: &AccessGroup, space: Space, roots: &[u32; LANES], mask: u32) -> bool {
        let Some(window) = self.window(group, space) else { return true };
        let Some(alignment) = group.root_alignment else { return false };
        let [span_start, span_end] = group.span;
        let least_root = i64::from(window.start) - span_start;
        let greatest_root = i64::from(window.start + window.bytes) - span_end;
        let room = (greatest_root - least_root) as i32;
        if room < 0 {
            return false;
        }
        let is_bad = |root: u32| root.wrapping_sub(least_root as u32) > room as u32 || root & (alignment - 1) != 0;
        // The test of all lanes compiles to vector code. It can fail on an inactive lane's unspecified value.
        !roots.iter().fold(false, |any, &root| any | is_bad(root)) || !lanes_of(mask).any(|lane| is_bad(roots[lane]))
    }

    /// Reports the accesses that are misaligned or leave their window, and gives the lanes that have none.
    #[inline]
    pub(super) fn check_window(&mut self, group: &AccessGroup, space: Space, roots: &[u32; LANES], mask: u32) -> u32 {
        let Some(window) = self.window(group, space) else { return mask };
        if self.is_in_window(group, space, roots, mask) {
            return mask;
        }
        let mut good_lanes = 0;
        for lane in lanes_of(mask) {
            if self.check_lane_in_window(group, space, lane, roots[lane], window) {
                good_lanes |= 1 << lane;
            }
        }
        good_lanes
    }

    #[cold]
    fn check_lane_in_window(
        &mut self,
        group: &AccessGroup,
        space: Space,
        lane: usize,
        root: u32,
        window: Window,
    ) -> bool {
        let space_name = if space == Space::Shared { "shared" } else { "local" };
        let mut is_good = true;
        for element in &group.elements {
            let [first, end] = group.required_offsets(element);
            // Signed, so that an access before the window has a small negative offset.
            let offset = i64::from(root.wrapping_add(first as u32).wrapping_sub(window.start) as i32);
            if offset >= 0 && offset + (end - first) <= window.bytes.into() {
                is_good &= self.check_alignment(group, element, lane, root.into(), Some(space_name));
                continue;
            }
            is_good = false;
            self.block.has_bad_address = true;
            self.report_once(Rule::OutOfBounds, RepeatKey::line(element.line), || {
                let name = window_name(group, space);
                let size = count(window.bytes.into(), "byte");
                self.bad_access(Rule::OutOfBounds, group, element, lane, space_name)
                    .with_note(format!("the address is at offset {offset} of {name}, which has {size}"))
            });
        }
        is_good
    }
}

fn window_name(group: &AccessGroup, space: Space) -> String {
    match &group.variable {
        Some((variable, _)) if variable.bytes.is_none() => "dynamic shared memory".to_owned(),
        Some(_) if space != Space::Shared => "its function's local variables".to_owned(),
        Some((variable, _)) => format!("`{}`", Escaped(demangle(&variable.name))),
        None => "the block's shared memory".to_owned(),
    }
}
