//! What the driver tells the sanitizer of handles, and the finding for one that is used after it was destroyed.

use crate::internal::is_internal_call;
use crate::leaks::LeakRecord;
use crate::report::{Finding, Rule};
use crate::sanitizer::Sanitizer;
use crate::stack::Stack;

impl Sanitizer {
    /// Records a handle that the program should destroy. The program knows it as `value`, and `noun` has its article.
    pub fn created_handle(&self, handle: usize, value: u64, noun: &str) {
        if is_internal_call() {
            return;
        }
        self.leaks.clear_abandoned();
        self.leaks.add_handle(handle, LeakRecord { value, noun: noun.to_owned(), created: Stack::capture() });
    }

    pub fn destroyed_handle(&self, handle: usize) {
        self.leaks.destroy_handle(handle, Stack::capture());
    }

    /// Records a handle that is destroyed with its owner, such as a context.
    pub fn abandoned_handle(&self, handle: usize) {
        self.leaks.abandon_handle(handle);
    }

    /// Reports a handle that a call could not find, if the program has destroyed it.
    pub fn refused_handle(&self, handle: usize, noun: &str) {
        let Some(history) = self.leaks.find_destroyed(handle) else { return };
        let summary = format!("{noun} is used after it was destroyed");
        let mut finding = Finding::at_call(Rule::StaleHandle, summary, &Stack::capture());
        if let Some(created) = &history.created {
            finding = finding.with_note(format!("it was made {created}"));
        }
        self.report(finding.with_note(format!("it was destroyed {}", history.destroyed)));
    }
}
