//! `motiondeck store`.

use std::fmt;
use std::path::PathBuf;

use bytesize::ByteSize;
use motiondeck_import::demo;
use motiondeck_import::store::{self, Entry};
use motiondeck_shared::error::Result;
use serde::Serialize;

use super::{print_report, printable};

#[derive(clap::Args)]
pub struct Arguments {
    /// Remove every import that is not in use. Other files in the folder are left alone
    #[arg(long)]
    clear: bool,
    /// Where encoded clips are kept [default: the user's cache folder]
    #[arg(long, value_name = "DIR")]
    store: Option<PathBuf>,
}

#[derive(Serialize)]
struct Report {
    folder: String,
    bytes: u64,
    limit_bytes: u64,
    /// The most recently used entry is first.
    entries: Vec<Entry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    freed_bytes: Option<u64>,
}

pub fn run(Arguments { clear, store }: Arguments, json: bool) -> Result<()> {
    let folder = store.map_or_else(store::default_folder, Ok)?;
    let limit_bytes = store::limit()?;
    let size = |entries: &[Entry]| entries.iter().map(|entry| entry.bytes).sum::<u64>();
    let mut entries = store::entries(&folder)?;
    let bytes_before = size(&entries);
    if clear {
        store::trim(&folder, 0)?;
        entries = store::entries(&folder)?;
        demo::remove_unless_among(&folder, entries.iter().flat_map(|entry| &entry.sources));
    }
    let bytes = size(&entries);
    let freed_bytes = clear.then_some(bytes_before.saturating_sub(bytes));
    let folder = folder.display().to_string();
    print_report(&Report { folder, bytes, limit_bytes, entries, freed_bytes }, json)
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if !self.entries.is_empty() {
            writeln!(out, "{:>10}  {:<11}  sources", "size", "last used")?;
        }
        for entry in &self.entries {
            let sources = match &entry.sources[..] {
                [] => "unknown".into(),
                [only] => only.clone(),
                [first, others @ ..] => format!("{first} and {} more", others.len()),
            };
            let used = if entry.in_use { "in use".into() } else { ago(entry.age_s) };
            writeln!(out, "{:>10}  {used:<11}  {sources}", ByteSize(entry.bytes).to_string())?;
        }
        if let Some(freed) = self.freed_bytes {
            writeln!(out, "freed {}", ByteSize(freed))?;
        }
        let bytes = ByteSize(self.bytes);
        let limit = ByteSize(self.limit_bytes);
        writeln!(out, "{bytes} of at most {limit}, in {}", printable(&self.folder))
    }
}

fn ago(seconds: u64) -> String {
    match seconds / 60 {
        minutes @ ..120 => format!("{minutes} min ago"),
        minutes @ ..2880 => format!("{} h ago", minutes / 60),
        minutes => format!("{} days ago", minutes / 1440),
    }
}
