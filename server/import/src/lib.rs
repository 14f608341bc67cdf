//! Turns source files into a stored dataset, checks it and exports it.
//!
//! An import runs one way:
//!
//! 1. An [`ImportSpec`] holds the user's sources and [`OpenOptions`].
//! 2. `scan` lists the files without reading any motion. The result is a `plan`, and a `snapshot`
//!    tells from two scans which files are still being written.
//! 3. `update` reuses the `.deck` in the [`store`] if it was built from the same plan.
//! 4. Otherwise the `builder` writes a new one. It copies the clips of unchanged files, and takes
//!    each other file through the `reader`, which applies the `repair`, the `edit`, the
//!    [`mirror`] and the `profile`.
//! 5. The `provenance` of every clip is stored with it, and `report` turns that into warnings.
//! 6. `labels` gives the clips their labels, which the [`table`] shows and filters.
//!
//! Internal to motiondeck: only the `motiondeck` crate keeps its interface between releases.

mod builder;
pub mod check;
pub mod demo;
mod diagnostic;
mod edit;
pub mod export;
mod floor;
mod import;
mod labels;
pub mod mirror;
mod names;
mod option_use;
mod options;
mod pair_files;
mod parallel;
mod plan;
mod profile;
pub mod progress;
mod provenance;
mod reader;
mod repair;
mod report;
mod robots;
mod scan;
pub mod select;
pub mod similar;
mod snapshot;
mod spec;
mod stamp;
pub mod store;
pub mod table;
mod update;

pub use crate::import::{Import, PreviousImport, hash_text};
pub use crate::options::{Mirror, OpenOptions, check_fps};
pub use crate::profile::{ExtraBody, Human, Pairs, Profile, Variant};
pub use crate::report::{Note, Report, Skipped};
pub use crate::spec::{ImportSpec, Source, is_url};
pub use crate::table::{Table, Term};
