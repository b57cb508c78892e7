//! User objects: a count of references, with a destructor of the program's that runs when it reaches zero.

use cuda_types::*;
use parking_lot::Mutex;

use super::{Graph, HostCall};
use crate::handle::{Kind, object};
use crate::{Error, Live, LiveCheck, Result, context, require};

pub struct UserObject {
    counts: Mutex<Counts>,
    destructor: HostCall,
}

/// Kept apart, so that a program that releases too much cannot take a graph's references away.
struct Counts {
    program: u64,
    graphs: u64,
}

object!(UserObject, CUuserObject, Kind::UserObject, CUDA_ERROR_INVALID_VALUE, retired = UserObject::retired);

fn checked(count: u32) -> Result<u64> {
    require((1..=i32::MAX as u32).contains(&count), "the count is out of range").map(|()| count.into())
}

fn subtract(held: &mut u64, count: u64) -> Result {
    *held = held.checked_sub(count).ok_or_else(|| Error::invalid_value("that many references are not held"))?;
    Ok(())
}

impl UserObject {
    pub fn create(destructor: HostCall, count: u32, flags: u32) -> Result<Live<Self>> {
        require(flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC.0, "a user object needs CU_USER_OBJECT_NO_DESTRUCTOR_SYNC")?;
        LiveCheck::register(Self { counts: Mutex::new(Counts { program: checked(count)?, graphs: 0 }), destructor })
    }

    fn retired(object: &LiveCheck<Self>) {
        context::as_host_function(|| object.destructor.call());
    }

    pub fn retain(&self, count: u32) -> Result {
        checked(count).map(|count| self.counts.lock().program += count)
    }
}

impl LiveCheck<UserObject> {
    pub fn release(&self, count: u32) -> Result {
        subtract(&mut self.counts.lock().program, checked(count)?)?;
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
pub(super) struct Reference {
    object: Live<UserObject>,
    count: u64,
}

impl Reference {
    fn new(object: &Live<UserObject>, count: u64) -> Self {
        object.counts.lock().graphs += 1;
        Self { object: object.clone(), count }
    }
}

impl Clone for Reference {
    fn clone(&self) -> Self {
        Self::new(&self.object, self.count)
    }
}

impl Drop for Reference {
    fn drop(&mut self) {
        self.object.counts.lock().graphs -= 1;
        self.object.end_if_unused();
    }
}

impl Graph {
    pub fn retain(&self, object: &Live<UserObject>, count: u32, flags: u32) -> Result {
        require(flags & !CU_GRAPH_USER_OBJECT_MOVE.0 == 0, "unknown flags")?;
        let mut added = Reference::new(object, checked(count)?);
        if flags != 0 {
            subtract(&mut object.counts.lock().program, added.count)?;
        }
        let mut state = self.state.lock();
        if let Some(place) = state.references.iter().position(|held| held.object == *object) {
            added.count += state.references.swap_remove(place).count;
        }
        state.references.push(added);
        Ok(())
    }

    /// Releasing an object that the graph does not hold changes nothing.
    pub fn release(&self, object: &Live<UserObject>, count: u32) -> Result {
        let count = checked(count)?;
        let mut state = self.state.lock();
        let Some(place) = state.references.iter().position(|held| held.object == *object) else { return Ok(()) };
        subtract(&mut state.references[place].count, count)?;
        let ended = (state.references[place].count == 0).then(|| state.references.swap_remove(place));
        drop(state);
        drop(ended);
        Ok(())
    }
}
