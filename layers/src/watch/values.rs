//! Reads the arguments of a call, or the fields of a record, by name.

use super::plan::{Kind, Member};

#[derive(Clone, Copy)]
enum Source<'a> {
    Arguments(&'a [*const u8]),
    Record(&'a [u8]),
}

#[derive(Clone, Copy)]
pub struct Values<'a> {
    pub members: &'a [Member],
    source: Source<'a>,
}

/// An integer of any width, without its sign.
#[inline]
pub fn number(bytes: &[u8]) -> u64 {
    match *bytes {
        [a, b, c, d, e, f, g, h] => u64::from_ne_bytes([a, b, c, d, e, f, g, h]),
        [a, b, c, d] => u32::from_ne_bytes([a, b, c, d]).into(),
        [a, b] => u16::from_ne_bytes([a, b]).into(),
        [a] => a.into(),
        _ => 0,
    }
}

/// Memory of the program's that the driver reads or writes in this call too. Null and its neighbours give nothing.
#[inline]
pub fn trusted<'a>(address: u64, bytes: usize) -> Option<&'a [u8]> {
    // SAFETY: the program promises that its pointers are good for the length of the call.
    (address >= crate::sys::SMALL_PAGE as u64).then(|| unsafe { std::slice::from_raw_parts(address as _, bytes) })
}

impl<'a> Values<'a> {
    /// # Safety
    /// Each pointer must be to a value of the corresponding member's size.
    pub unsafe fn of_arguments(members: &'a [Member], arguments: &'a [*const u8]) -> Self {
        Self { members, source: Source::Arguments(arguments) }
    }

    pub fn of_record(members: &'a [Member], record: &'a [u8]) -> Self {
        Self { members, source: Source::Record(record) }
    }

    #[inline]
    pub fn bytes(&self, member: &Member) -> &'a [u8] {
        match self.source {
            // SAFETY: this was promised when the arguments were given.
            Source::Arguments(arguments) => unsafe {
                std::slice::from_raw_parts(arguments[member.place], member.bytes)
            },
            Source::Record(record) => &record[member.place..][..member.bytes],
        }
    }

    /// Inlined, a name of known length is compared without a call.
    #[inline(always)]
    fn member(&self, name: &str) -> Option<&'a Member> {
        self.members.iter().find(|member| member.name == name)
    }

    /// An integer, a handle or a pointer's own value.
    #[inline(always)]
    pub fn number(&self, name: &str) -> Option<u64> {
        self.member(name).map(|member| number(self.bytes(member)))
    }

    /// The values of the member `first` and of those after it.
    #[inline(always)]
    pub fn numbers_from<const N: usize>(&self, first: &str) -> Option<[u64; N]> {
        let first = self.members.iter().position(|member| member.name == first)?;
        Some(self.members[first..].first_chunk()?.each_ref().map(|member| number(self.bytes(member))))
    }

    /// An element of what a pointer leads to, and its description.
    fn element(&self, name: &str, index: usize) -> Option<(&'a Member, &'a [u8])> {
        let member = self.member(name)?;
        let Kind::Pointer { to, .. } = &member.kind else { return None };
        Some((to, &trusted(number(self.bytes(member)), (index + 1) * to.bytes)?[index * to.bytes..]))
    }

    pub fn number_at(&self, name: &str, index: usize) -> Option<u64> {
        self.element(name, index).map(|(_, bytes)| number(bytes))
    }

    /// A record that is a member, or that a member points to.
    #[inline(always)]
    pub fn record(&self, name: &str) -> Option<Self> {
        let member = self.member(name)?;
        match &member.kind {
            Kind::Record(fields) => Some(Self::of_record(fields, self.bytes(member))),
            _ => self.record_at(name, 0),
        }
    }

    pub fn record_at(&self, name: &str, index: usize) -> Option<Self> {
        let (Member { kind: Kind::Record(fields), .. }, bytes) = self.element(name, index)? else { return None };
        Some(Self::of_record(fields, bytes))
    }

    pub fn device_addresses(self) -> impl Iterator<Item = u64> {
        let addresses = self.members.iter().filter(|member| matches!(member.kind, Kind::DeviceAddress));
        addresses.map(move |member| number(self.bytes(member)))
    }
}
