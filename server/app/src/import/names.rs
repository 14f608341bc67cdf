//! Naming clips after their files. Files that gave no clip play no part.

use std::collections::HashMap;
use std::path::Path;

use super::reader::Outcome;
use super::scan::SourceFile;
use crate::error::{Error, Result};

/// For each file, its clips' names. An extension stays only where names would collide without it.
pub fn clip_names(outcomes: &[Outcome]) -> Vec<Vec<String>> {
    let short = |outcome: &Outcome| {
        names(&Path::new(&outcome.relative).with_extension("").to_string_lossy(), outcome)
    };
    let mut uses: HashMap<String, usize> = HashMap::new();
    for name in outcomes.iter().flat_map(short) {
        *uses.entry(name).or_default() += 1;
    }
    let name = |outcome: &Outcome| match short(outcome) {
        short if short.iter().all(|name| uses[name] == 1) => short,
        _ => names(&outcome.relative, outcome),
    };
    outcomes.iter().map(name).collect()
}

fn names(file: &str, outcome: &Outcome) -> Vec<String> {
    let name = |key: &Option<String>| match key {
        Some(key) => format!("{file}/{key}"),
        None => file.into(),
    };
    outcome.keys.iter().map(name).collect()
}

/// `names` has the clips of each of `files`.
pub fn check_distinct(files: &[SourceFile], names: &[Vec<String>]) -> Result<()> {
    let mut paths = HashMap::new();
    for (file, names) in files.iter().zip(names) {
        for name in names {
            if let Some(other) = paths.insert(name, &file.path) {
                return Err(Error::Format(format!(
                    "two clips would be named `{name}`, from {} and {}; rename one, or give a \
                     folder that holds both",
                    other.display(),
                    file.path.display()
                )));
            }
        }
    }
    Ok(())
}
