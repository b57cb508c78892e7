//! User objects: a count of references, with a destructor of the program's that runs when it reaches zero.

use cuda_types::*;
use parking_lot::Mutex;

use crate::handle::{HandleKind, object};
use crate::{Error, HostFunction, Live, LiveCheck, Result, host_function, require};

pub struct UserObject {
    counts: Mutex<Counts>,
    destructor: HostFunction,
}

/// Kept apart, so that a program that releases too much cannot take a graph's references away.
struct Counts {
    program: u64,
    /// Each graph counts once, however many references it holds.
    graphs: u64,
}

object!(UserObject, CUuserObject, HandleKind::UserObject, CUDA_ERROR_INVALID_VALUE, retired = UserObject::retired);

fn checked_count(count: u32) -> Result<u64> {
    require((1..=i32::MAX as u32).contains(&count), "the count is out of range")?;
    Ok(count.into())
}

fn subtract(held: &mut u64, count: u64) -> Result {
    *held = held.checked_sub(count).ok_or_else(|| Error::invalid_value("that many references are not held"))?;
    Ok(())
}

impl UserObject {
    pub fn create(destructor: HostFunction, count: u32, flags: u32) -> Result<Live<Self>> {
        require(flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC.0, "a user object needs CU_USER_OBJECT_NO_DESTRUCTOR_SYNC")?;
        LiveCheck::register(Self {
            counts: Mutex::new(Counts { program: checked_count(count)?, graphs: 0 }),
            destructor,
        })
    }

    fn retired(object: &LiveCheck<Self>) {
        host_function::run(|| object.destructor.call());
    }

    pub fn retain(&self, count: u32) -> Result {
        self.counts.lock().program += checked_count(count)?;
        Ok(())
    }
}

impl LiveCheck<UserObject> {
    pub fn release(&self, count: u32) -> Result {
        subtract(&mut self.counts.lock().program, checked_count(count)?)?;
        self.end_if_unused();
        Ok(())
    }

    fn end_if_unused(&self) {
        if matches!(*self.counts.lock(), Counts { program: 0, graphs: 0 }) {
            self.abandon();
        }
    }
}

/// The references that one graph holds to one object.
struct GraphReference {
    object: Live<UserObject>,
    count: u64,
}

impl GraphReference {
    fn new(object: &Live<UserObject>, count: u64) -> Self {
        object.counts.lock().graphs += 1;
        Self { object: object.clone(), count }
    }
}

impl Clone for GraphReference {
    fn clone(&self) -> Self {
        Self::new(&self.object, self.count)
    }
}

impl Drop for GraphReference {
    fn drop(&mut self) {
        self.object.counts.lock().graphs -= 1;
        self.object.end_if_unused();
    }
}

/// The user objects that a graph or a snapshot of it holds. Dropping them may run the program's destructors.
#[derive(Clone, Default)]
pub(super) struct HeldObjects(Vec<GraphReference>);

impl HeldObjects {
    fn position(&self, object: &Live<UserObject>) -> Option<usize> {
        self.0.iter().position(|held| held.object == *object)
    }

    /// `cuGraphRetainUserObject`.
    pub fn retain(&mut self, object: &Live<UserObject>, count: u32, flags: u32) -> Result {
        require(flags & !CU_GRAPH_USER_OBJECT_MOVE.0 == 0, "unknown flags")?;
        let mut added = GraphReference::new(object, checked_count(count)?);
        if flags != 0 {
            subtract(&mut object.counts.lock().program, added.count)?;
        }
        if let Some(index) = self.position(object) {
            added.count += self.0.swap_remove(index).count;
        }
        self.0.push(added);
        Ok(())
    }

    /// `cuGraphReleaseUserObject`. Gives what is no longer held, for the caller to drop outside its lock.
    pub fn release(&mut self, object: &Live<UserObject>, count: u32) -> Result<Self> {
        let count = checked_count(count)?;
        let mut released = Self::default();
        if let Some(index) = self.position(object) {
            subtract(&mut self.0[index].count, count)?;
            if self.0[index].count == 0 {
                released.0.push(self.0.swap_remove(index));
            }
        }
        Ok(released)
    }
}
