//! The dataset protocol: how a client gets a server's index, clips, meshes and labels, and sends
//! it training events. The Unix socket and HTTP both carry it.
//!
//! It is internal, so raise [`VERSION`] with any change. Clips are asked for by name and checksum,
//! so a client gets the bytes that it listed or an error, whatever has changed on the server.

use std::borrow::Cow;
use std::collections::BTreeMap;

use motiondeck_cache::Listing;
use motiondeck_import::{Note, Skipped, Variant};
use motiondeck_shared::codec;
use motiondeck_shared::error::Message;
use motiondeck_shared::skeleton::Skeleton;
use motiondeck_shared::training::TrainingEvent;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// The release, and a number to raise with any change to a message, a table or a clip's bytes.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "/6");
/// The HTTP header in which requests and responses carry [`VERSION`].
pub const VERSION_HEADER: &str = "motiondeck-version";

/// The most that a request for several clips may ask for.
pub(crate) const MAX_BATCH_BYTES: usize = 4 << 20;
/// The longest request that an HTTP server reads.
pub const MAX_REQUEST_BYTES: usize = 16 << 20;
/// Room for the index of several million clips.
pub const MAX_ANSWER_BYTES: usize = 1 << 30;

/// Names one version of a server's dataset.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct DatasetKey {
    /// `None` for the dataset that the server itself serves.
    pub variant: Option<Variant>,
    /// The client's number for this version. A socket's server keeps the version under that number
    /// until it is told to forget it. An HTTP server keeps none, and answers from its latest.
    pub handle: u64,
    /// The dataset's hash, by which another connection finds the same version.
    pub hash: u128,
}

/// A request about a dataset.
#[derive(Serialize, Deserialize)]
pub struct DatasetRequest {
    /// The dataset that the request is about.
    pub key: DatasetKey,
    /// What is asked of it.
    pub verb: Verb,
}

/// The things that a client can ask.
#[derive(Serialize, Deserialize)]
pub enum Verb {
    /// Asks for the latest index.
    Index {
        /// Whether a socket's server should look at its sources again first.
        rescan: bool,
    },
    /// Asks for encoded clips end to end, by name and checksum.
    Clips(Vec<(String, u64)>),
    /// Asks for a skeleton's shapes and meshes, by its checksum. The id that the client knows it by
    /// is tried first.
    Visuals(u32, u64),
    /// Asks for the labels of every clip.
    Labels,
    /// Reports on training, for the server's viewer. The answer is empty.
    Events(TrainingEvents),
}

impl Verb {
    /// The last part of the verb's HTTP path.
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Index { .. } => "index",
            Self::Clips(_) => "clips",
            Self::Visuals(..) => "visuals",
            Self::Labels => "labels",
            Self::Events(_) => "events",
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Index<'a> {
    pub hash: u128,
    pub listing: Listing<'a>,
    pub report: Cow<'a, ImportReport>,
}

/// What an import had to say about its files.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ImportReport {
    pub skipped: Vec<Skipped>,
    pub notes: Vec<Note>,
    pub warnings: Vec<Message>,
}

pub(crate) fn skeleton_checksum(skeleton: &Skeleton) -> u64 {
    xxh3_64(&codec::encode(skeleton))
}

/// Training events, with the names of their clips, since the server's ids may be different.
#[derive(Serialize, Deserialize)]
pub struct TrainingEvents {
    pub(crate) events: Vec<TrainingEvent>,
    /// By the client's clip id.
    pub(crate) names: BTreeMap<u32, String>,
}

/// The id of each clip that an event is about.
pub(crate) fn clips_in(event: &mut TrainingEvent) -> Vec<&mut u32> {
    match event {
        TrainingEvent::Outcomes(outcomes) => outcomes.iter_mut().map(|it| &mut it.clip).collect(),
        TrainingEvent::Rollout(rollout) => vec![&mut rollout.clip],
    }
}

/// Appends a checksum. Over HTTP every body has one, except for clips, which have their own.
pub fn seal(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(xxh3_64(&bytes).to_le_bytes());
    bytes
}

/// Sealed bytes without their checksum, unless they are damaged.
pub fn unseal(sealed: &[u8]) -> Option<&[u8]> {
    let (bytes, checksum) = sealed.split_last_chunk()?;
    (xxh3_64(bytes).to_le_bytes() == *checksum).then_some(bytes)
}

/// What to tell a user whose server and client have different versions.
pub fn version_mismatch(server: &str, client: &str) -> String {
    format!(
        "the server is motiondeck {server} and the client {client}; install one version on both"
    )
}
