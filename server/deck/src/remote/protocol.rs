//! What a remote cache and its server say to each other. It is internal, and may change.
//!
//! Each request is a `POST` of one sealed value. Clips are asked for by name and checksum, so a
//! client gets the bytes that it listed, whatever else has changed on the server.

use std::collections::BTreeMap;

use motiondeck_cache::Listing;
use motiondeck_import::{Skipped, Variant};
use motiondeck_shared::codec;
use motiondeck_shared::skeleton::Skeleton;
use motiondeck_shared::training::TrainingEvent;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// Requests and answers carry [`VERSION`] in this header.
pub const VERSION_HEADER: &str = "motiondeck-version";
/// The release, and a number to raise with any change here or to a clip's bytes.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "/1");

/// Takes an `Ask<()>`, and answers a sealed [`Index`].
pub const INDEX_PATH: &str = "/internal/index";
/// Takes an `Ask<Vec<Wanted>>`, and answers those clips end to end.
pub const CLIPS_PATH: &str = "/internal/clips";
/// Takes an `Ask<Figure>`, and answers its sealed looks.
pub const LOOKS_PATH: &str = "/internal/looks";
/// Takes [`Tidings`].
pub const NEWS_PATH: &str = "/internal/news";

/// A request for several clips may ask for no more.
pub const MAX_BATCH_BYTES: u64 = 4 << 20;
pub const MAX_REQUEST_BYTES: usize = 16 << 20;
pub const MAX_ANSWER_BYTES: usize = 1 << 30;

/// The answer is 202 for as long as the server is importing the variant.
#[derive(Serialize, Deserialize)]
pub struct Ask<T> {
    /// `None` for the dataset that the server itself serves.
    pub variant: Option<Variant>,
    pub what: T,
}

#[derive(Serialize, Deserialize)]
pub struct Index<'a> {
    pub listing: Listing<'a>,
    pub skipped: Vec<Skipped>,
    /// Those of a variant's import. The server has logged its own.
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Wanted {
    pub name: String,
    pub checksum: u64,
}

/// A skeleton, and the id that it had.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Figure {
    pub id: u32,
    pub checksum: u64,
}

impl Figure {
    pub fn checksum_of(skeleton: &Skeleton) -> u64 {
        xxh3_64(&codec::encode(skeleton))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Tidings {
    pub news: Vec<TrainingEvent>,
    /// By the ids in `news`, which are the client's.
    pub names: BTreeMap<u32, String>,
}

/// The id of each clip that some news is about.
pub fn clips_in(news: &mut TrainingEvent) -> Vec<&mut u32> {
    match news {
        TrainingEvent::Outcomes(outcomes) => outcomes.iter_mut().map(|it| &mut it.clip).collect(),
        TrainingEvent::Rollout(rollout) => vec![&mut rollout.clip],
    }
}

/// Encodes a value, and appends its checksum.
pub fn seal(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = codec::encode(value);
    bytes.extend(xxh3_64(&bytes).to_le_bytes());
    bytes
}

/// The encoded value, unless it is damaged.
pub fn unwrap_seal(sealed: &[u8]) -> Option<&[u8]> {
    let (bytes, checksum) = sealed.split_last_chunk()?;
    (xxh3_64(bytes).to_le_bytes() == *checksum).then_some(bytes)
}

/// The value, unless it is damaged.
pub fn unseal<T: DeserializeOwned>(sealed: &[u8]) -> Option<T> {
    codec::decode::<T, MAX_ANSWER_BYTES>(unwrap_seal(sealed)?).ok()
}

pub fn version_clash(server: &str, client: &str) -> String {
    format!(
        "the server is motiondeck {server} and the client {client}; install one version on both"
    )
}
