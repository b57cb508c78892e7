//! The attributes of a launch, a stream or a kernel node, which CUDA draws from one list.
//!
//! Nearly all are hints about caches and scheduling that cannot change a result. They are checked and remembered, so
//! that the program reads back what it set, and are kept as the bytes of the C union's member.

use std::ops::RangeInclusive;

use cuda_types::*;

use crate::{Error, Result, require};

/// What the attributes are attached to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AttributeHolder {
    Launch,
    Stream,
    Node,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Attributes(Vec<(CUlaunchAttributeID, Vec<u8>)>);

impl Attributes {
    pub fn cooperative() -> Self {
        Self(vec![(CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 1u32.to_ne_bytes().into())])
    }

    /// How many bytes of the union belong to attribute `id`, if `holder` has it.
    pub fn size(holder: AttributeHolder, id: CUlaunchAttributeID) -> Result<usize> {
        use AttributeHolder::*;
        Ok(match (id, holder) {
            (CU_LAUNCH_ATTRIBUTE_IGNORE, Launch) => 0,
            // A pointer, a size and three words, without the padding after them.
            (CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW, _) => 28,
            (CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP, _) => 2,
            (CU_LAUNCH_ATTRIBUTE_PRIORITY | CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN, _)
            | (CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY, Stream)
            | (CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, Launch) => 4,
            (
                CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION | CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION,
                Launch | Node,
            ) => 12,
            (CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT | CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT, Launch) => 12,
            (
                CU_LAUNCH_ATTRIBUTE_COOPERATIVE
                | CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE
                | CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE
                | CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT
                | CU_LAUNCH_ATTRIBUTE_NVLINK_UTIL_CENTRIC_SCHEDULING
                | CU_LAUNCH_ATTRIBUTE_PORTABLE_CLUSTER_SIZE_MODE
                | CU_LAUNCH_ATTRIBUTE_SHARED_MEMORY_MODE,
                Launch | Node,
            ) => 4,
            _ => return Err(Error::invalid_value(format!("the attribute {id:?} does not apply here"))),
        })
    }

    /// `value` has the attribute's [`Attributes::size`].
    pub fn set(&mut self, id: CUlaunchAttributeID, value: &[u8]) -> Result {
        let words: Vec<u32> = value.as_chunks().0.iter().map(|word| u32::from_ne_bytes(*word)).collect();
        match (id, &words[..]) {
            (CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, sides) if sides.iter().any(|&side| side > 1) => {
                return Err(Error::new(CUDA_ERROR_INVALID_CLUSTER_SIZE, "the device has no thread block clusters")
                    .user_visible());
            }
            (CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE, &[wanted]) if wanted != 0 => {
                return Err(Error::unsupported("updating a graph from a kernel"));
            }
            (CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW, &[.., ratio, hit, miss]) => {
                let known = hit <= CU_ACCESS_PROPERTY_PERSISTING.0 && miss < CU_ACCESS_PROPERTY_PERSISTING.0;
                require(known && (0.0..=1.0).contains(&f32::from_bits(ratio)), "the access policy is malformed")?;
            }
            (CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY, &[policy]) => {
                require(CUsynchronizationPolicy(policy).name().is_some(), "unknown synchronisation policy")?;
            }
            (CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN, &[domain]) => {
                require(CUlaunchMemSyncDomain(domain).name().is_some(), "unknown synchronisation domain")?;
            }
            _ => {}
        }
        self.store(id, value);
        Ok(())
    }

    fn store(&mut self, id: CUlaunchAttributeID, value: &[u8]) {
        self.0.retain(|(other, _)| *other != id);
        self.0.push((id, value.into()));
    }

    /// The first bytes of the value; the rest are zero.
    pub fn get(&self, id: CUlaunchAttributeID) -> &[u8] {
        const UNSET: &[u8] = &[0xff; 4];
        let default = if id == CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY { UNSET } else { &[] };
        self.0.iter().find(|(other, _)| *other == id).map_or(default, |(_, value)| value)
    }

    pub fn priority(&self) -> i32 {
        self.get(CU_LAUNCH_ATTRIBUTE_PRIORITY).first_chunk().map_or(0, |bytes| i32::from_ne_bytes(*bytes))
    }

    /// A priority outside `range` is moved into it.
    pub(crate) fn with_priority(mut self, priority: i32, range: &RangeInclusive<i32>) -> Self {
        self.store(CU_LAUNCH_ATTRIBUTE_PRIORITY, &priority.clamp(*range.start(), *range.end()).to_ne_bytes());
        self
    }

    pub fn is_cooperative(&self) -> bool {
        self.get(CU_LAUNCH_ATTRIBUTE_COOPERATIVE).iter().any(|&byte| byte != 0)
    }

    /// The events that a launch is to signal once it has begun. Signalling them when it ends is allowed.
    pub(crate) fn events(&self) -> impl Iterator<Item = CUevent> {
        let ids = [CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT, CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT];
        ids.into_iter().filter_map(|id| self.get(id).first_chunk()).map(|bytes| CUevent(usize::from_ne_bytes(*bytes)))
    }
}
