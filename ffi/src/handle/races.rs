//! Runs the table under `loom`, which tries every order in which threads can take its slots' locks.

use loom::sync::{Arc, Mutex};
use loom::thread::spawn;

use super::{HandleTable, Slot, SlotLock};

/// An object that knows its handle. `loom` fails a run in which one is leaked.
type Object = Arc<usize>;

struct LoomLock(Mutex<Slot<Object>>);

impl SlotLock<Object> for LoomLock {
    fn new(slot: Slot<Object>) -> Self {
        Self(Mutex::new(slot))
    }

    fn with<R>(&self, body: impl FnOnce(&mut Slot<Object>) -> R) -> R {
        body(&mut self.0.lock().unwrap())
    }
}

fn table_of_one() -> (std::sync::Arc<HandleTable<Object, LoomLock>>, usize) {
    let table = std::sync::Arc::new(HandleTable::new(1));
    let handle = *table.insert(Arc::new).unwrap();
    (table, handle)
}

#[test]
fn a_use_that_races_with_destruction_and_reuse_gets_its_own_object_or_none() {
    static OUTCOMES: parking_lot::Mutex<[bool; 2]> = parking_lot::Mutex::new([false; 2]);
    loom::model(|| {
        let (table, handle) = table_of_one();
        let other = table.clone();
        let user = spawn(move || other.get(handle).map(|object| *object));
        table.remove(handle).unwrap();
        let successor = *table.insert(Arc::new).unwrap();
        let found = user.join().unwrap();
        assert!(successor != handle && found.is_none_or(|found| found == handle));
        OUTCOMES.lock()[usize::from(found.is_some())] = true;
    });
    assert_eq!(*OUTCOMES.lock(), [true; 2], "both orders were tried");
}

#[test]
fn of_two_destroyers_one_wins_and_neither_takes_the_successor() {
    loom::model(|| {
        let (table, handle) = table_of_one();
        let destroy_and_create = |table: std::sync::Arc<HandleTable<Object, LoomLock>>| {
            spawn(move || (table.remove(handle).is_some(), *table.insert(Arc::new).unwrap()))
        };
        let [first, second] =
            [table.clone(), table.clone()].map(destroy_and_create).map(|thread| thread.join().unwrap());
        assert!(first.0 != second.0 && first.1 != second.1);
        assert!([first.1, second.1].iter().all(|&made| table.get(made).is_some_and(|object| *object == made)));
    });
}
