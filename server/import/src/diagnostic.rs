//! Notes and problems about files, and grouping those that repeat.

use std::cmp::Reverse;
use std::hash::Hash;

use indexmap::IndexMap;
use itertools::Itertools;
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

/// Groups the items that have equal keys, the largest group first.
pub fn group<T, K: Eq + Hash>(items: impl Iterator<Item = T>, key: fn(&T) -> K) -> Vec<Vec<T>> {
    let mut groups = IndexMap::<K, Vec<T>>::new();
    items.for_each(|item| groups.entry(key(&item)).or_default().push(item));
    groups.into_values().sorted_by_key(|group| Reverse(group.len())).collect()
}
