//! What a process tells the one that started it: one line of JSON on its stdout.

use std::fmt::Display;
use std::io::{self, Write};

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub enum Event {
    /// Poses were checked, and some of them may have been wrong.
    Read { poses: u64, wrong: u64 },
    /// The evictions since this was last sent, and the most that the cache has taken.
    Accounts { evictions: u64, peak_bytes: u64 },
    /// A measurement by name, of which the report keeps the largest.
    Figure(String, u64),
    /// A pin or a request was turned down, as the promises allow.
    Refused,
    /// A client was killed.
    Killed,
    /// A client has done its work once.
    Ready,
    /// Why the run has failed.
    Broken(String),
    /// The scenario has ended.
    Done,
}

impl Event {
    pub fn send(&self) {
        let line = serde_json::to_string(self).expect("events are plain data") + "\n";
        // With no one left to tell, this process is about to be ended.
        let _ = io::stdout().write_all(line.as_bytes());
    }
}

pub fn figure(name: &str, value: u64) {
    Event::Figure(name.into(), value).send();
}

/// Fails the run unless the promise with this number in docs/memory.md `is_kept`.
pub fn promise(number: u8, is_kept: bool, otherwise: impl Display) {
    if !is_kept {
        Event::Broken(format!("promise {number}: {otherwise}")).send();
    }
}
