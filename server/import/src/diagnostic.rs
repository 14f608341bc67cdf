//! Notes and problems about files, and counting those that repeat.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::Hash;

use motiondeck_shared::error::{Error, Message};
use serde::{Deserialize, Serialize};

/// A note on a file, or a problem with it. Diagnostics with equal text are reported together.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Diagnostic {
    /// The part of the file that the text is about, as in "clip `walk`". Empty for the whole file.
    pub subject: String,
    pub text: Message,
}

impl Diagnostic {
    pub fn new(text: impl Into<Message>) -> Self {
        Self { subject: String::new(), text: text.into() }
    }

    /// Puts a wider subject in front of the present one.
    pub fn about(self, subject: String) -> Self {
        match &self.subject[..] {
            "" => Self { subject, ..self },
            narrower => Self { subject: format!("{subject}, {narrower}"), ..self },
        }
    }
}

impl From<Error> for Diagnostic {
    fn from(error: Error) -> Self {
        Self::new(error)
    }
}

/// Keeps the first value that is added under each key, and counts the others.
pub struct Tally<K, V> {
    positions: HashMap<K, usize>,
    groups: Vec<(V, usize)>,
}

impl<K: Eq + Hash, V> Tally<K, V> {
    pub fn new() -> Self {
        Self { positions: HashMap::new(), groups: Vec::new() }
    }

    pub fn add(&mut self, key: K, value: V) {
        let position = *self.positions.entry(key).or_insert(self.groups.len());
        match self.groups.get_mut(position) {
            Some((_, others)) => *others += 1,
            None => self.groups.push((value, 0)),
        }
    }

    /// Each key's first value and how many others it has, the commonest key first.
    pub fn into_sorted(mut self) -> Vec<(V, usize)> {
        self.groups.sort_by_key(|&(_, others)| Reverse(others));
        self.groups
    }
}
