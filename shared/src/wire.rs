//! The viewer's WebSocket at [`PATH`]: one message in each binary frame.
//!
//! Internal. Every message starts with the sender's version, so that two ends of different
//! versions refuse each other by name. The server answers requests in order.

use glam::{Quat, Vec3};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::codec;
use crate::report::{CacheStats, ClipInfo};
use crate::skeleton::Skeleton;

/// The socket's route.
pub const PATH: &str = "/ui/socket";
/// Raise it with any change to these types or the types within them.
pub const VERSION: u16 = 1;
/// The largest request that the server reads.
pub const MAX_REQUEST_BYTES: usize = 16 << 10;
/// The most frames in one [`Reply::Frames`].
pub const MAX_WINDOW_FRAMES: u32 = 256;
/// The most clips in one [`Reply::Clips`].
pub const MAX_LISTED_CLIPS: u32 = 1000;

const MAX_DECODED_BYTES: usize = 16 << 20;

/// From the viewer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Asks for a page of the clip list, in id order.
    List {
        /// A substring of the name, in any case; empty for every clip.
        search: String,
        /// How many matches to skip.
        offset: u32,
        /// At most [`MAX_LISTED_CLIPS`].
        limit: u32,
    },
    /// Holds this clip in place of the one before, until the connection ends.
    Show {
        /// The clip's name, or `None` for the first clip.
        name: Option<String>,
    },
    /// Asks for frames of the clip last shown.
    Frames {
        /// The first frame.
        start: u32,
        /// At most [`MAX_WINDOW_FRAMES`]. The window stops at the clip's end.
        count: u32,
    },
}

/// From the server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    /// Answers [`Request::List`].
    Clips {
        /// The request's.
        search: String,
        /// The request's.
        offset: u32,
        /// How many clips match.
        total: u32,
        /// The page.
        clips: Vec<ClipInfo>,
    },
    /// Answers [`Request::Show`].
    Showing {
        /// The clip now shown.
        clip: ClipInfo,
        /// Its skeleton.
        skeleton: Skeleton,
    },
    /// Answers [`Request::Frames`].
    Frames(Window),
    /// Sent unasked, at the start and a few times a second.
    Memory {
        /// The cache's accounts.
        cache: CacheStats,
        /// Whether this viewer holds its clip. If not, its frames come from the store.
        holding: bool,
    },
    /// Answers a request that failed. A failed `Show` keeps the clip before.
    Refused(String),
}

/// World poses of consecutive frames, frame after frame, each in body order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    /// The clip's id.
    pub clip: u32,
    /// The first frame.
    pub start: u32,
    /// Link origins.
    pub body_pos: Vec<Vec3>,
    /// Link rotations.
    pub body_rot: Vec<Quat>,
}

/// A message that cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum WireError {
    /// The other end is another release.
    #[error("the other end speaks viewer protocol {0} and this one {VERSION}; reload the page")]
    Version(u16),
    /// The bytes are not a message.
    #[error("not a viewer message: {0}")]
    Malformed(String),
}

/// Frames a [`Request`] or a [`Reply`].
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    [&VERSION.to_le_bytes()[..], &codec::encode(message)].concat()
}

/// Reads what [`encode`] wrote.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, WireError> {
    let (version, body) =
        bytes.split_first_chunk().ok_or_else(|| WireError::Malformed("it is too short".into()))?;
    match u16::from_le_bytes(*version) {
        VERSION => codec::decode::<T, MAX_DECODED_BYTES>(body)
            .map_err(|error| WireError::Malformed(error.to_string())),
        other => Err(WireError::Version(other)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_version_is_refused_by_name() {
        let request = Request::Frames { start: 3, count: 9 };
        let mut bytes = encode(&request);
        assert_eq!(decode::<Request>(&bytes).unwrap(), request);
        bytes[0] = 99;
        let refusal = decode::<Request>(&bytes).unwrap_err().to_string();
        assert!(refusal.contains("protocol 99"), "{refusal}");
    }
}
