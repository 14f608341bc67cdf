//! What came of reading each file. The store keeps it beside the clips, so that a later import can
//! reuse them and give the same warnings.

use std::fs::File;
use std::sync::Arc;

use motiondeck_cache::{Dataset, deck_file};
use motiondeck_formats::OptionUse;
use motiondeck_shared::codec;
use motiondeck_shared::error::Flag;
use serde::{Deserialize, Serialize};

use crate::diagnostic::Diagnostic;
use crate::plan::{Plan, SourceFile};

const MAX_PROVENANCE_BYTES: usize = 1 << 30;

/// An import in the store.
pub struct Stored {
    /// `None` if no clip could be read.
    pub dataset: Option<Dataset>,
    pub provenance: Provenance,
    /// The open `.deck`, which stays readable if the store is deleted.
    pub file: Arc<File>,
}

impl Stored {
    /// Reads a `.deck` that was built for the plan's slot. `None` if it is damaged.
    pub fn read(file: Arc<File>, plan: &Plan) -> Option<Self> {
        let name = plan.slot().deck().display().to_string();
        let advice = format!("the store {name} is damaged");
        let (dataset, provenance) = deck_file::open_with(Arc::clone(&file), &name, advice).ok()?;
        let provenance = codec::decode::<_, MAX_PROVENANCE_BYTES>(&provenance).ok()?;
        Some(Self { dataset: Some(dataset), provenance, file })
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Provenance {
    /// The digest of the plan that was carried out.
    pub digest: u128,
    /// One record for each of that plan's files, in order.
    pub files: Vec<FileRecord>,
    /// The distinct reports. Most files share theirs with many others.
    pub reports: Vec<FileReport>,
    /// For each robot that a clip uses: its index, and the notes on its model and meshes.
    pub robots: Vec<(usize, Vec<Diagnostic>)>,
    /// Whether a rescan left a file with the options that it had, where a fresh import would not.
    pub keeps_old_options: bool,
}

impl Provenance {
    /// Each file's record, with its report.
    pub fn iter(&self) -> impl Iterator<Item = (&FileRecord, &FileReport)> + Clone {
        self.files.iter().map(|record| (record, &self.reports[record.report]))
    }

    /// Each file of the plan that was carried out, with what came of it.
    pub fn of<'a>(&'a self, plan: &'a Plan) -> impl Iterator<Item = FileResult<'a>> + Clone {
        let files = plan.files.iter().zip(self.iter());
        files.map(|(file, (record, report))| FileResult { file, clips: &record.clips, report })
    }
}

/// A file of a plan, and what came of reading it.
#[derive(Clone, Copy)]
pub struct FileResult<'a> {
    pub file: &'a SourceFile,
    pub clips: &'a [(ClipOrigin, usize)],
    pub report: &'a FileReport,
}

/// The clips that one file gave.
#[derive(Serialize, Deserialize)]
pub struct FileRecord {
    pub fingerprint: u128,
    /// Finds this record again after the file has changed.
    pub stable_key: u64,
    /// An index into [`Provenance::reports`].
    pub report: usize,
    /// Each clip, with its position in the dataset's source order.
    pub clips: Vec<(ClipOrigin, usize)>,
}

/// What there is to say about a file.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileReport {
    pub format: String,
    /// Whether the file holds more than one clip, so that their names need their keys.
    pub has_several: bool,
    pub notes: Vec<Diagnostic>,
    /// Why the file, or each of some clips in it, was skipped.
    pub problems: Vec<Diagnostic>,
    /// Whether the system failed to supply the file, so that another try may work.
    pub is_transient: bool,
    /// Whether the clips are those of an earlier version of the file, because this one gave none.
    pub is_stale: bool,
    pub option_use: OptionUse,
    /// The options that the file disputes and did not obey, because other files take them.
    pub declined: Vec<Flag>,
}

/// Where in its file a clip came from.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ClipOrigin {
    /// An index into the file's selectors.
    pub selector: usize,
    /// The clip's position among the file's clips.
    pub position: usize,
    /// The clip's key in the file.
    pub key: String,
    /// The range that the selector cut, in seconds.
    pub range: Option<[f64; 2]>,
    /// The weight that the file gives the clip.
    pub weight: f64,
    /// The frame rate that the file was read at.
    pub fps: f64,
    /// Which of the file's robots gives the clip its visuals.
    pub robot: Option<usize>,
}
