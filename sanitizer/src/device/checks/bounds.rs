//! Finds what each 64-bit address points into, and reports those that are misaligned or point into nothing live.
//!
//! A warp's lanes mostly point into one region. So the region of the first lane is looked up, all lanes are tested against
//! it at once, and that is repeated for the lanes that are left.

use understudy_backend::FaultKind;
use understudy_backend::hooks::Abort;
use understudy_backend::lanes::lanes_of;
use understudy_ir::instrument::{AccessGroup, BoundsCache, ElementAccess};
use understudy_ir::{LANES, Space, abi};
use understudy_options::checks::Check;

use crate::device::access::WarpAccess;
use crate::device::context::{CheckContext, CheckResult};
use crate::device::launch::RepeatKey;
use crate::region::RegionKind;
use crate::report::Rule;

/// The size of the counter for grid barriers, which the back end provides and which is in no region.
const GRID_WORKSPACE_BYTES: u64 = 8;

/// The roots for which all of a group's accesses are aligned and in one region.
#[derive(Clone, Copy)]
struct ValidRoots {
    lowest: i64,
    highest: i64,
    /// The bits that an aligned root does not have.
    misaligned_bits: u64,
}

impl ValidRoots {
    /// The lanes among `lanes` whose roots are valid.
    #[inline(always)]
    fn select(self, roots: &[u64; LANES], lanes: u32) -> u32 {
        if self.contains_all(roots) {
            return lanes;
        }
        let mut valid = 0;
        for lane in lanes_of(lanes) {
            let root = roots[lane];
            if (self.lowest..=self.highest).contains(&(root as i64)) && root & self.misaligned_bits == 0 {
                valid |= 1 << lane;
            }
        }
        valid
    }

    /// Tests inactive lanes too, and without a branch, so that it compiles to vector code. A root that is out of range
    /// makes one of the two differences negative.
    #[inline(always)]
    fn contains_all(self, roots: &[u64; LANES]) -> bool {
        let mut differences = 0;
        let mut bits = 0;
        for &root in roots {
            differences |= root.wrapping_sub(self.lowest as u64) | (self.highest as u64).wrapping_sub(root);
            bits |= root;
        }
        (differences | bits) as i64 >= 0 && bits & self.misaligned_bits == 0
    }

    #[inline(always)]
    fn to_bounds_cache(self) -> BoundsCache {
        BoundsCache { lowest: self.lowest as u64, count: (self.highest - self.lowest + 1).max(0) as u64 }
    }
}

impl CheckContext<'_> {
    /// Checks the accesses of these lanes, whose addresses have 64 bits.
    #[inline(always)]
    pub(super) fn check_addresses(&mut self, access: &mut WarpAccess, mask: u32) -> CheckResult {
        let group = access.group;
        let [span_start, span_end] = group.span;
        let mut unchecked = if group.space == Space::Global { mask } else { self.check_generic(access, mask) };
        while unchecked != 0 {
            let roots = access.roots();
            let lane = unchecked.trailing_zeros() as usize % LANES;
            let mut valid_lanes = 0;
            if let Some(slot) = self.find_region(roots[lane].wrapping_add_signed(span_start))
                && let Some(alignment) = group.root_alignment
            {
                let cached = &self.block.regions.slots[slot];
                let valid = ValidRoots {
                    lowest: cached.start as i64 - span_start,
                    highest: (cached.start + cached.bytes) as i64 - span_end,
                    misaligned_bits: u64::from(alignment) - 1,
                };
                valid_lanes = valid.select(roots, unchecked);
                if self.has_events() {
                    self.check_global(access, slot, valid_lanes, 0..group.elements.len());
                } else if cached.region.kind != RegionKind::Heap {
                    // What is from the heap is not cached, since this very launch may free it.
                    self.block.bounds_caches[access.point as usize].set(valid.to_bounds_cache());
                }
            }
            if valid_lanes >> lane & 1 == 0 {
                self.check_each_element(access, lane)?;
            }
            unchecked &= !(valid_lanes | 1 << lane);
        }
        Ok(())
    }

    /// The slot in the block's cache of the region that holds `address`, if the launch may use that.
    #[inline(always)]
    fn find_region(&mut self, address: u64) -> Option<usize> {
        self.block.regions.find(address, self.operation).or_else(|| self.find_uncached_region(address))
    }

    #[cold]
    fn find_uncached_region(&mut self, address: u64) -> Option<usize> {
        let region = self.sanitizer.regions.find(address).filter(|region| !region.is_freed_for(self.operation))?;
        Some(self.block.regions.insert(region, self.operation))
    }

    /// Checks the lanes whose generic addresses are in shared, local or parameter memory, and gives the others.
    fn check_generic(&mut self, access: &mut WarpAccess, mask: u32) -> u32 {
        let group = access.group;
        let context = self.warp.context();
        let variable_space = group.variable.as_ref().map(|(variable, _)| variable.space);
        let shared_reach = u64::from(context.shared_bytes) + u64::from(abi::WINDOW_SLACK);
        let mut shared_lanes = 0;
        let mut local_lanes = 0;
        let mut global_lanes = 0;
        let mut offsets = [0; LANES];
        for lane in lanes_of(mask) {
            let root = access.roots()[lane];
            let first_byte = root.wrapping_add_signed(group.span[0]);
            let local_base = self.warp.local_base(lane);
            let starts_in = |start: u64, bytes: u64| first_byte.wrapping_sub(start) < bytes;
            // An address that was derived from a variable is held to it, however far it overruns, if its offset fits.
            let is_near = |base: u64| i32::try_from(root.wrapping_sub(base) as i64).is_ok();
            let (lanes, base) = match variable_space {
                Some(Space::Shared) if is_near(context.shared) => (&mut shared_lanes, context.shared),
                Some(Space::Local) if is_near(local_base) => (&mut local_lanes, local_base),
                _ if starts_in(context.shared, shared_reach) => (&mut shared_lanes, context.shared),
                // The local memory of all the block's threads lies just below its shared memory.
                _ if starts_in(context.local, context.shared - context.local) => (&mut local_lanes, local_base),
                _ if starts_in(context.parameters, self.launch.shape.parameter_bytes) => continue,
                _ => (&mut global_lanes, 0),
            };
            *lanes |= 1 << lane;
            offsets[lane] = root.wrapping_sub(base) as u32;
        }
        if shared_lanes != 0 {
            self.check_shared(access, &offsets, shared_lanes);
        }
        self.check_window(group, Space::Local, &offsets, local_lanes);
        global_lanes
    }

    /// The slow path, for a lane whose elements are not all aligned and in one region.
    #[cold]
    fn check_each_element(&mut self, access: &mut WarpAccess, lane: usize) -> CheckResult {
        let group = access.group;
        let root = access.roots()[lane];
        for (index, element) in group.elements.iter().enumerate() {
            let address = root.wrapping_add_signed(element.offset);
            let is_grid_workspace = address.wrapping_sub(self.warp.grid_workspace()) < GRID_WORKSPACE_BYTES;
            if is_grid_workspace || !self.check_alignment(group, element, lane, root, None) {
                continue;
            }
            match self.find_region(address) {
                Some(slot) if address + u64::from(element.bytes) <= self.block.regions.slots[slot].region.range.end => {
                    if self.has_events() {
                        self.check_global(access, slot, 1 << lane, index..index + 1);
                    }
                }
                _ => self.report_bad_address(group, element, lane, address)?,
            }
        }
        Ok(())
    }

    fn report_bad_address(
        &mut self,
        group: &AccessGroup,
        element: &ElementAccess,
        lane: usize,
        address: u64,
    ) -> CheckResult {
        if !self.sanitizer.has(Check::Memory) {
            return Ok(());
        }
        let regions = &self.sanitizer.regions;
        let holder = regions.find(address);
        let is_freed = holder.as_ref().is_some_and(|region| region.is_freed_for(self.operation));
        let region = holder.or_else(|| regions.nearest(address));
        let rule = match region {
            Some(_) if is_freed => Rule::UseAfterFree,
            Some(_) => Rule::OutOfBounds,
            None => Rule::InvalidAddress,
        };
        self.block.has_bad_address = true;
        self.report_once(rule, RepeatKey::line(element.line), || match region {
            Some(region) => self
                .bad_access(rule, group, element, lane, region.space_name())
                .with_note(region.describe_address(address)),
            None => self
                .bad_access(rule, group, element, lane, "global")
                .with_note(format!("{address:#x} is not in memory that CUDA knows, nor near any")),
        });
        // A GPU would not fault on such an access either, and the program may have more bugs to show.
        if regions.is_backed(address) {
            return Ok(());
        }
        let cause = format!("used an illegal address ({address:#x})");
        Err(Box::new(Abort { kind: FaultKind::IllegalAddress, lane: Some(lane), cause }))
    }
}
