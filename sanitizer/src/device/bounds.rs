//! Finds what each address points into, and reports those that are misaligned or point into nothing live.

use std::sync::Arc;

use understudy_backend::FaultKind;
use understudy_backend::hooks::Abort;
use understudy_backend::lanes::lanes_of;
use understudy_ir::instrument::{AccessGroup, BoundsCache, ElementAccess};
use understudy_ir::{LANES, Space, abi};
use understudy_options::message::{Escaped, demangle};

use super::Outcome;
use super::{Accesses, Watch, verb};
use crate::region::{Region, RegionKind};
use crate::{Check, Finding, Rule, Touch, count};

/// How many regions a block remembers.
const CACHED: usize = 16;

pub struct Cached {
    start: u64,
    bytes: u64,
    pub region: Arc<Region>,
    /// The copies that the launch races with, and the region's version when they were listed.
    pub copies: (u64, Vec<Touch>),
}

#[derive(Default)]
pub struct Cache {
    pub entries: Vec<Cached>,
    next: usize,
}

/// Whether every address of a whole warp is from `least` to `most`, and has none of the bits `stray`.
#[inline(always)]
fn all_between(addresses: &[u64; LANES], least: u64, most: u64, stray: u64) -> bool {
    let (mut signs, mut bits) = (0, 0);
    for &address in addresses {
        signs |= address.wrapping_sub(least) | most.wrapping_sub(address);
        bits |= address;
    }
    (signs | bits) >> 63 == 0 && bits & stray == 0
}

impl Watch<'_> {
    /// The place in the cache of the region that holds `address`, if the launch may use that.
    #[inline(always)]
    fn usable_region(&mut self, address: u64) -> Option<usize> {
        let holds = |it: &Cached| address.wrapping_sub(it.start) < it.bytes && !it.region.is_freed_for(self.operation);
        self.known.regions.entries.iter().position(holds).or_else(|| self.look_up(address))
    }

    #[cold]
    fn look_up(&mut self, address: u64) -> Option<usize> {
        let region = self.sanitizer.regions.find(address).filter(|region| !region.is_freed_for(self.operation))?;
        let copies = (region.copies_version(), region.enter(self.operation));
        let Cache { entries, next } = &mut self.known.regions;
        let (place, entry) = (*next, Cached { start: region.range.start, bytes: region.bytes(), region, copies });
        if place < entries.len() {
            entries[place] = entry
        } else {
            entries.push(entry)
        }
        *next = (place + 1) % CACHED;
        Some(place)
    }

    /// Checks accesses whose addresses have 64 bits.
    #[inline(always)]
    pub(super) fn anywhere(&mut self, accesses: &mut Accesses, mut rest: u32) -> Outcome {
        let group = accesses.group;
        if group.space != Space::Global {
            rest = self.in_windows(accesses, rest);
        }
        while rest != 0 {
            let (roots, lane) = (accesses.call.arg_vector::<u64>(0), rest.trailing_zeros() as usize % LANES);
            let place = self.usable_region(roots[lane].wrapping_add_signed(group.span[0]));
            let mut inside = 0;
            if let (Some(place), Some(alignment)) = (place, group.root_alignment) {
                let (Cached { start, bytes, region, .. }, stray) =
                    (&self.known.regions.entries[place], u64::from(alignment) - 1);
                let (least, most) = (*start as i64 - group.span[0], (start + bytes) as i64 - group.span[1]);
                let fits = |&lane: &usize| (least..=most).contains(&(roots[lane] as i64)) && roots[lane] & stray == 0;
                inside = match all_between(roots, least as u64, most as u64, stray) {
                    true => rest,
                    false => lanes_of(rest).filter(fits).fold(0, |lanes, lane| lanes | 1 << lane),
                };
                if self.has_events() {
                    self.global(accesses, place, inside, 0..group.elements.len());
                } else if region.sort != RegionKind::Heap {
                    // What is from the heap may be freed by this very launch.
                    let count = (most - least + 1).max(0) as u64;
                    self.known.bounds_caches[accesses.probe as usize].set(BoundsCache { least: least as u64, count });
                }
            }
            if inside >> lane & 1 == 0 {
                self.member_by_member(accesses, lane)?;
            }
            rest &= !(inside | 1 << lane);
        }
        Ok(())
    }

    /// Checks the lanes whose generic addresses are in the block's own memory, and gives the others.
    fn in_windows(&mut self, accesses: &mut Accesses, mask: u32) -> u32 {
        let (warp, group, context) = (self.warp, accesses.group, self.warp.context());
        let slack = u64::from(abi::WINDOW_SLACK);
        let (mut shared, mut local, mut rest, mut offsets) = (0, 0, 0, [0; LANES]);
        let named = group.variable.as_ref().map(|(variable, _)| variable.space);
        for lane in lanes_of(mask) {
            let root = accesses.call.arg_vector::<u64>(0)[lane];
            let (first, own) = (root.wrapping_add_signed(group.span[0]), warp.local_base(lane));
            let is_in = |start: u64, bytes: u64| first.wrapping_sub(start) < bytes;
            let is_near = |start: u64| root.wrapping_sub(start).wrapping_add(1 << 31) < 1 << 32;
            let (lanes, base) = match named {
                Some(Space::Shared) if is_near(context.shared) => (&mut shared, context.shared),
                Some(Space::Local) if is_near(own) => (&mut local, own),
                _ if is_in(context.shared, u64::from(context.shared_bytes) + slack) => (&mut shared, context.shared),
                _ if is_in(context.local, context.shared - context.local) => (&mut local, own),
                _ if is_in(context.parameters, self.watched.shape.parameter_bytes) => continue,
                _ => (&mut rest, 0),
            };
            *lanes |= 1 << lane;
            offsets[lane] = root.wrapping_sub(base) as u32;
        }
        if shared != 0 {
            self.shared(accesses, &offsets, shared);
        }
        self.inside_window(group, Space::Local, &offsets, local);
        rest
    }

    #[cold]
    fn member_by_member(&mut self, accesses: &mut Accesses, lane: usize) -> Outcome {
        let (group, root) = (accesses.group, accesses.call.arg_vector::<u64>(0)[lane]);
        for (index, member) in group.elements.iter().enumerate() {
            let address = root.wrapping_add_signed(member.offset);
            if address.wrapping_sub(self.warp.grid_workspace()) < 8 || !self.is_aligned(group, member, lane, root, None)
            {
                continue;
            }
            let place = self.usable_region(address);
            match place.filter(|&place| {
                address + u64::from(member.bytes) <= self.known.regions.entries[place].region.range.end
            }) {
                Some(place) if self.has_events() => self.global(accesses, place, 1 << lane, index..index + 1),
                Some(_) => {}
                None => self.outside(group, member, lane, address)?,
            }
        }
        Ok(())
    }

    fn outside(&mut self, group: &AccessGroup, member: &ElementAccess, lane: usize, address: u64) -> Outcome {
        if !self.sanitizer.has(Check::Memory) {
            return Ok(());
        }
        let regions = &self.sanitizer.regions;
        let holder = regions.find(address);
        let is_freed = holder.as_ref().is_some_and(|region| region.is_freed_for(self.operation));
        let (rule, region) = match holder.or_else(|| regions.nearest(address)) {
            region if is_freed => (Rule::UseAfterFree, region),
            region @ Some(_) => (Rule::OutOfBounds, region),
            None => (Rule::InvalidAddress, None),
        };
        self.known.has_strayed = true;
        self.report(rule, [member.line, 0], || {
            let finding = self.finding(rule, group, member, lane, region.as_ref().map_or("global", |it| it.space()));
            let nowhere = || format!("{address:#x} is not in memory that CUDA knows, nor near any");
            finding.note(region.map_or_else(nowhere, |region| region.locate(address)))
        });
        // A GPU would not notice this either, and the program may have more to show.
        if regions.is_backed(address) {
            return Ok(());
        }
        let cause = format!("used an illegal address ({address:#x})");
        Err(Box::new(Abort { kind: FaultKind::IllegalAddress, lane: Some(lane), cause }))
    }

    fn finding(&self, rule: Rule, group: &AccessGroup, member: &ElementAccess, lane: usize, space: &str) -> Finding {
        let summary = format!(
            "{} of {} in {space} memory",
            verb(group.action),
            count(member.whole.1.max(member.bytes).into(), "byte")
        );
        self.actor(Some(self.thread(lane)), member.line).finding(rule, summary)
    }

    /// The engine faults on one that is not.
    fn is_aligned(
        &mut self,
        group: &AccessGroup,
        member: &ElementAccess,
        lane: usize,
        root: u64,
        window: Option<&str>,
    ) -> bool {
        let (address, alignment) = (root.wrapping_add_signed(member.whole.0), member.whole.1);
        if address.is_multiple_of(alignment.into()) {
            return true;
        }
        self.known.has_strayed = true;
        self.report(Rule::Misaligned, [member.line, 0], || {
            let region = self.sanitizer.regions.find(address);
            let space = window.or(region.as_ref().map(|region| region.space())).unwrap_or("global");
            let finding = self.finding(Rule::Misaligned, group, member, lane, space);
            let finding = finding.note(format!("{address:#x} is not a multiple of {alignment}"));
            region.into_iter().fold(finding, |finding, region| finding.note(region.locate(address)))
        });
        false
    }

    /// The start and the size of what a group may touch in shared or local memory, if that is limited.
    #[inline(always)]
    fn window(&self, group: &AccessGroup, space: Space) -> Option<[u32; 2]> {
        let dynamic = self.warp.context().dynamic_shared_bytes;
        match group.variable.as_ref().filter(|it| it.0.space == space) {
            Some((variable, start)) => Some([*start, variable.bytes.unwrap_or(dynamic)]),
            None if space == Space::Shared => Some([0, self.watched.static_shared_bytes + dynamic]),
            // A thread may hand another a pointer to its own stack, though only by accident does that work on a GPU.
            None => None,
        }
    }

    /// Whether every byte of these lanes' accesses is in its window, and aligned.
    #[inline]
    pub(super) fn is_in_window(&self, group: &AccessGroup, space: Space, roots: &[u32; LANES], mask: u32) -> bool {
        let Some([start, bytes]) = self.window(group, space) else { return true };
        let (least, most) = (i64::from(start) - group.span[0], i64::from(start + bytes) - group.span[1]);
        let (least, room) = (least as u32, (most - least) as i32);
        group.root_alignment.filter(|_| room >= 0).is_some_and(|alignment| {
            let strays = |root: u32| root.wrapping_sub(least) > room as u32 || root & (alignment - 1) != 0;
            !roots.iter().fold(false, |any, &root| any | strays(root))
                || !lanes_of(mask).any(|lane| strays(roots[lane]))
        })
    }

    /// Checks offsets in shared or local memory, and gives the lanes whose accesses are all good.
    #[inline]
    pub(super) fn inside_window(&mut self, group: &AccessGroup, space: Space, roots: &[u32; LANES], mask: u32) -> u32 {
        let Some(window) = self.window(group, space).filter(|_| !self.is_in_window(group, space, roots, mask)) else {
            return mask;
        };
        let is_good = |&lane: &usize| self.lane_inside(group, space, lane, roots[lane], window);
        lanes_of(mask).filter(is_good).fold(0, |lanes, lane| lanes | 1 << lane)
    }

    #[cold]
    fn lane_inside(
        &mut self,
        group: &AccessGroup,
        space: Space,
        lane: usize,
        root: u32,
        [start, bytes]: [u32; 2],
    ) -> bool {
        let space = if space == Space::Shared { "shared" } else { "local" };
        let mut is_good = true;
        for member in &group.elements {
            let [first, end] = group.needs(member);
            let offset = i64::from(root.wrapping_add(first as u32).wrapping_sub(start) as i32);
            if offset >= 0 && offset + (end - first) <= bytes.into() {
                is_good &= self.is_aligned(group, member, lane, root.into(), Some(space));
                continue;
            }
            (is_good, self.known.has_strayed) = (false, true);
            self.report(Rule::OutOfBounds, [member.line, 0], || {
                let name = match &group.variable {
                    Some((variable, _)) if variable.bytes.is_none() => "dynamic shared memory".to_owned(),
                    Some(_) if space == "local" => "its function's local variables".to_owned(),
                    Some((variable, _)) => format!("`{}`", Escaped(demangle(&variable.name))),
                    None => "the block's shared memory".to_owned(),
                };
                let note =
                    format!("the address is at offset {offset} of {name}, which has {}", count(bytes.into(), "byte"));
                self.finding(Rule::OutOfBounds, group, member, lane, space).note(note)
            });
        }
        is_good
    }
}
