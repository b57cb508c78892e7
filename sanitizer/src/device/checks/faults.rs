//! What the checks of addresses share: alignment, the wording of a bad access, and faults that no check has foreseen.

use understudy_backend::{Fault, FaultKind};
use understudy_ir::instrument::{AccessGroup, ElementAccess};

use crate::device::access::describe_access;
use crate::device::context::CheckContext;
use crate::device::launch::RepeatKey;
use crate::report::{Finding, Rule};

impl CheckContext<'_> {
    /// Starts a finding about the whole access of the instruction that `element` is part of.
    pub(super) fn bad_access(
        &self,
        rule: Rule,
        group: &AccessGroup,
        element: &ElementAccess,
        lane: usize,
        space: &str,
    ) -> Finding {
        let (_, whole_bytes) = element.instruction;
        let summary = describe_access(group.action, whole_bytes.max(element.bytes), space);
        self.lane_location(lane, element.line).finding(rule, summary)
    }

    /// Says whether an access is aligned, and reports it if not. The engine will then fault on it. `window` names the
    /// space, if `root` is an offset in shared or local memory.
    pub(super) fn check_alignment(
        &mut self,
        group: &AccessGroup,
        element: &ElementAccess,
        lane: usize,
        root: u64,
        window: Option<&str>,
    ) -> bool {
        let (offset, alignment) = element.instruction;
        let address = root.wrapping_add_signed(offset);
        if address.is_multiple_of(alignment.into()) {
            return true;
        }
        self.block.has_bad_address = true;
        self.report_once(Rule::Misaligned, RepeatKey::line(element.line), || {
            let region = self.sanitizer.regions.find(address);
            let space = window.or(region.as_ref().map(|region| region.space_name())).unwrap_or("global");
            let finding = self
                .bad_access(Rule::Misaligned, group, element, lane, space)
                .with_note(format!("{address:#x} is not a multiple of {alignment}"));
            match region {
                Some(region) => finding.with_note(region.describe_address(address)),
                None => finding,
            }
        });
        false
    }

    /// Reports a bad address that the engine met and no check did, such as one in a texture.
    #[cold]
    pub fn report_fault(&self, fault: &Fault) {
        let rule = match fault.kind {
            FaultKind::IllegalAddress | FaultKind::InvalidAddressSpace => Rule::InvalidAddress,
            FaultKind::MisalignedAddress => Rule::Misaligned,
            _ => return,
        };
        if !self.block.has_bad_address {
            let line = self.warp.line();
            self.report_once(rule, RepeatKey::line(line), || {
                self.thread_location(None, line).finding(rule, format_args!("a thread {}", fault.cause))
            });
        }
    }
}
