//! One bug that has been found, in words.

use std::fmt::Display;

use understudy_ir::debug_info::SourceLine;

use super::rule::Rule;
use crate::stack::Stack;

/// Text from the program must be [`Escaped`](understudy_options::message::Escaped) before it gets here.
pub struct Finding {
    rule: Rule,
    summary: String,
    /// Findings of one rule with the same key are repeats.
    pub(super) key: String,
    pub(super) source: Option<SourceLine>,
    /// Where it happened, and then what else is known.
    notes: Vec<String>,
}

impl Finding {
    /// `location` says where it happened, and `key` says so without what differs between repeats.
    pub fn new(
        rule: Rule,
        summary: impl Display,
        location: String,
        key: String,
        source: Option<SourceLine>,
    ) -> Finding {
        Finding { rule, summary: summary.to_string(), key, source, notes: vec![format!("--> {location}")] }
    }

    /// A finding in a call that the host has made.
    pub fn at_call(rule: Rule, summary: impl Display, stack: &Stack) -> Finding {
        let location = stack.to_string();
        Finding::new(rule, summary, location.clone(), location, stack.source())
    }

    /// Keys a race by both of its sides, so that it is a repeat whichever of them runs first.
    pub fn with_key_pair(self, own: String, other: String) -> Finding {
        Finding { key: if own < other { own + &other } else { other + &own }, ..self }
    }

    pub fn with_note(mut self, note: impl Display) -> Finding {
        self.notes.push(note.to_string());
        self
    }

    pub fn rule(&self) -> Rule {
        self.rule
    }

    pub(super) fn text(&self) -> String {
        format!("{}\n  {}", self.summary, self.notes.join("\n  "))
    }
}
