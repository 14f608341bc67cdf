//! The viewer's WebSocket at [`PATH`]: one message in each binary frame.
//!
//! Internal. Every message starts with the sender's version, so that two ends of different
//! versions refuse each other by name. The server answers requests in order.

#![expect(missing_docs, reason = "many fields and variants are described by their names")]

use glam::{Quat, Vec3};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::codec;
use crate::error::{Error, Result};
use crate::field::Field;
use crate::quality::{Fault, Faults, Flag, Thresholds};
use crate::report::{CacheStats, ClipInfo, Stats};
use crate::skeleton::Skeleton;
use crate::training::Tally;

/// The socket's route.
pub const PATH: &str = "/ui/socket";
/// The protocol's version. Raise it with any change to these types or the types within them.
pub const VERSION: u16 = 4;
/// The largest request that the server reads.
pub const MAX_REQUEST_BYTES: usize = 16 << 10;
/// The most frames in one [`Reply::Frames`].
pub const MAX_WINDOW_FRAMES: u32 = 64;
/// The most clips in one [`Reply::List`].
pub const MAX_LISTED_CLIPS: u32 = 1000;

/// The largest [`Visuals`](crate::shape::Visuals) that are sent, once encoded.
pub const MAX_VISUALS_BYTES: usize = 256 << 20;

/// The most memory that a message may decode to. The manifest of a million clips fits.
const MAX_DECODED_BYTES: usize = 256 << 20;

/// Which of a viewer's two clips is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lane {
    /// The clip that is playing.
    Main,
    /// The clip that the main one is compared with.
    Other,
}

/// A message from the viewer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// At most [`MAX_LISTED_CLIPS`] rows of the clip list.
    List { selection: Selection, offset: u32, limit: u32 },
    /// Holds a clip in place of the lane's last. With no name, `Main` takes the first clip and
    /// `Other` none.
    Show { lane: Lane, name: Option<String> },
    /// At most [`MAX_WINDOW_FRAMES`] of a lane's frames. The window stops at the clip's end.
    Frames { lane: Lane, start: u32, count: u32 },
    /// The next piece of a skeleton's encoded visuals, of which the viewer has `received` bytes.
    Visuals { skeleton: u32, received: u32 },
    /// A curve through a lane's clip.
    Series { lane: Lane, curve: Curve },
    /// What the scan finds in the main clip.
    Flags(Thresholds),
    /// The selected clips, as a manifest.
    Manifest(Selection),
    /// The holders and the host's memory.
    Stats,
}

/// A message from the server. A variant that is named after a request answers that request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    List(Page),
    Show(Option<(ClipInfo, Skeleton)>),
    Frames(Window),
    Visuals {
        piece: Vec<u8>,
        is_last: bool,
    },
    Series(Series),
    Flags(Vec<Flag>),
    Manifest(String),
    Stats(Stats),
    /// Answers a request that failed. A failed `Show` keeps the clip before.
    Refused(String),
    /// Sent unasked, at the start and a few times a second. If the viewer is not `holding` its
    /// clips, their frames come from the store.
    Memory {
        cache: CacheStats,
        holding: bool,
    },
    /// Sent unasked, whenever the trainers' reports change.
    Training(Training),
}

/// What trainers have reported.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Training {
    /// The clips that fail most, worst first.
    pub most_failed: Vec<Failing>,
    /// The id of the clip that `tally` and `rollout` describe.
    pub clip: Option<u32>,
    /// The episodes played on `clip`.
    pub tally: Tally,
    /// The revision of `clip`'s rollout, if it has one.
    pub rollout: Option<u64>,
}

/// A clip in which a policy fails.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failing {
    pub name: String,
    pub tally: Tally,
    /// The frame to jump to, to see the failure.
    pub frame: u32,
    pub has_rollout: bool,
}

/// Frames a [`Request`] or a [`Reply`].
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    [&VERSION.to_le_bytes()[..], &codec::encode(message)].concat()
}

/// Reads what [`encode`] wrote.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let malformed = |why: &str| Error::query(format!("not a viewer message: {why}"));
    let (version, body) = bytes.split_first_chunk().ok_or_else(|| malformed("it is too short"))?;
    let version = u16::from_le_bytes(*version);
    if version != VERSION {
        return Err(Error::query(format!(
            "the other end speaks viewer protocol {version} and this one {VERSION}; reload the page"
        )));
    }
    codec::decode::<T, MAX_DECODED_BYTES>(body).map_err(|error| malformed(&error))
}

/// Which clips are listed, and in what order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    /// A substring of the name, in any case.
    pub search: String,
    /// The shortest duration, in seconds.
    pub shortest: Option<f64>,
    /// The longest duration, in seconds.
    pub longest: Option<f64>,
    /// Whether the clip must be in the cache, or out of it.
    pub resident: Option<bool>,
    /// What the scan must have found. Clips that it has yet to reach are left out.
    pub quality: Option<Quality>,
    /// Lists only clips whose failure rate is above this.
    pub failing_over: Option<f32>,
    pub thresholds: Thresholds,
    /// The sort key. Ties stay in id order.
    pub order: Order,
    pub reversed: bool,
}

impl Selection {
    /// Whether the selection depends on a scan of the whole dataset.
    pub fn needs_scan(&self) -> bool {
        self.quality.is_some() || self.order == Order::Faults
    }
}

/// A verdict of the scan.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Quality {
    Clean,
    Flagged,
    Has(Fault),
}

/// A sort key. Ids and names ascend, and the others descend.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Order {
    #[default]
    Id,
    Name,
    Length,
    Residency,
    Faults,
    FailureRate,
}

/// One clip in the list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub clip: ClipInfo,
    /// The clip's faults, once a scan has reached it.
    pub faults: Option<Faults>,
    /// The fraction of episodes that failed, once a trainer has reported on the clip.
    pub failure_rate: Option<f32>,
}

/// Part of the list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Page {
    /// How many clips the selection has.
    pub total: u32,
    /// The rows from the offset that was asked for.
    pub entries: Vec<Entry>,
    /// The id of the clip shown, and its row, if the selection has it.
    pub shown: Option<(u32, u32)>,
    /// How many clips the scan has yet to reach.
    pub unscanned: u32,
}

/// Every body of one frame, in the world.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pose {
    /// Link origins.
    pub body_pos: Vec<Vec3>,
    pub body_rot: Vec<Quat>,
}

/// What the cache's `sample` gives at one frame.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    pub pose: Pose,
    pub body_vel: Vec<Vec3>,
    pub body_ang_vel: Vec<Vec3>,
    pub dof_pos: Vec<f32>,
    pub dof_vel: Vec<f32>,
    /// Where the clip's logged rollout was at that time, if it was running.
    pub ghost: Option<Pose>,
}

/// Consecutive frames.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    /// The clip's id.
    pub clip: u32,
    /// The number of the first frame.
    pub start: u32,
    pub frames: Vec<Frame>,
}

/// Something to plot against time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Curve {
    /// A field of the dof or body with this name.
    Of(Field, String),
    /// The mean distance of the rollout's bodies from the clip's, and the largest.
    TrackingError,
}

/// A curve over a stretch of a clip, in a bounded number of bins.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Series {
    /// The first bin's first frame.
    pub start: u32,
    /// Frames in each bin: one, unless the clip is long.
    pub frames_per_bin: u32,
    /// For each component and bin, the lowest value and the highest, so that no spike is lost.
    pub lines: Vec<Vec<[f32; 2]>>,
}

impl Pose {
    /// The mean and the largest distance between a body in this pose and the same body in `other`.
    pub fn distances(&self, other: &Self) -> [f32; 2] {
        let distances = self.body_pos.iter().zip(&other.body_pos).map(|(&a, &b)| a.distance(b));
        [distances.clone().sum::<f32>() / distances.len() as f32, distances.fold(0.0, f32::max)]
    }
}

impl Frame {
    /// A field of the dof or body at this index. Empty for a field that a frame does not carry.
    pub fn values(&self, field: Field, at: usize) -> Vec<f32> {
        match field {
            Field::DofPos => vec![self.dof_pos[at]],
            Field::DofVel => vec![self.dof_vel[at]],
            Field::BodyPos => self.pose.body_pos[at].to_array().into(),
            Field::BodyRot => self.pose.body_rot[at].to_array().into(),
            Field::BodyVel => self.body_vel[at].to_array().into(),
            Field::BodyAngVel => self.body_ang_vel[at].to_array().into(),
            _ => Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_version_is_refused_by_name() {
        let request = Request::Frames { lane: Lane::Main, start: 3, count: 9 };
        let mut bytes = encode(&request);
        assert_eq!(decode::<Request>(&bytes).unwrap(), request);
        bytes[0] = 99;
        let refusal = decode::<Request>(&bytes).unwrap_err().to_string();
        assert!(refusal.contains("protocol 99"), "{refusal}");
    }
}
