//! `.deck` files: encoded clips in the bytes that an arena holds, and an index.
//!
//! ```text
//! header   "MOTNDECK", version u64, index offset u64, index XXH3 u64; little-endian
//! parts    clips, visuals and labels, end to end; each one's offset, length and XXH3 are in the index
//! index    to the end of the file: the catalog, clip records, and the writer's provenance; and
//!          since version 2, where the labels are
//! ```

mod read;
mod write;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

pub use self::read::{
    Part, ReadAt, check_agreement, decode_visuals, is_deck, open, open_with, record_is_valid,
};
pub use self::write::{Writer, write, write_counting};
use crate::catalog::{Catalog, ClipRecord};

/// The format's version. Raise it with any change to the header, a clip's bytes, or a type in the
/// index, the visuals or the labels. Those are stored by position, so a new field is a change, as is
/// a new variant that is not the last. Files of every earlier version must still open.
pub const VERSION: u64 = 2;
/// What every `.deck` starts with.
pub const MAGIC: [u8; 8] = *b"MOTNDECK";
/// The length of the header.
pub const HEADER_BYTES: usize = size_of::<Header>();
/// Room for the index of about ten million clips.
const MAX_INDEX_BYTES: usize = 1 << 30;
const MAX_VISUALS_BYTES: usize = 1 << 30;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    magic: [u8; 8],
    version: u64,
    index_offset: u64,
    index_checksum: u64,
}

#[derive(Serialize, Deserialize)]
struct Index {
    catalog: Catalog,
    /// By skeleton id: where its visuals are.
    visuals: Vec<Extent>,
    /// The clips, in their sources' order.
    clips: Vec<ClipRecord>,
    provenance: Vec<u8>,
}

/// Where a skeleton's encoded visuals are, or the labels.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Extent {
    offset: u64,
    bytes: u64,
    checksum: u64,
}
