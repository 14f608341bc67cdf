//! What the two ends say. It is internal: raise the number in the greeting with any change.
//!
//! After the greetings, the server sends a [`Welcome`] and the client the index of its cache. From
//! then on the client sends [`Call`]s and the server [`Message`]s, neither waiting for the other.

use std::fmt;
use std::ops::Range;

use motiondeck_cache::cuda::Uuid;
use motiondeck_cache::{Error, Listing, Seat, Unassigned};
use motiondeck_import::{Note, Skipped, Variant};
use motiondeck_shared::training::TrainingEvent;
use serde::{Deserialize, Serialize};

/// Several million clips in one pin.
pub const MAX_CALL_BYTES: usize = 64 << 20;
/// The listing of several million clips.
pub const MAX_MESSAGE_BYTES: usize = 1 << 30;

/// It carries the memory file of the cache on the CPU, if there is one.
#[derive(Serialize, Deserialize)]
pub struct Welcome {
    pub url: String,
    pub caches: Vec<Offer>,
}

/// One of the server's caches.
#[derive(Clone, Serialize, Deserialize)]
pub struct Offer {
    /// As the server numbers its GPUs.
    pub device: String,
    /// `None` on the CPU.
    pub uuid: Option<Uuid>,
    pub bytes: u64,
    /// Whether other processes can map it.
    pub is_shared: bool,
}

impl fmt::Display for Offer {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.uuid {
            Some(uuid) => write!(formatter, "its {} ({uuid})", self.device),
            None => formatter.write_str("the CPU"),
        }
    }
}

/// One version of a dataset. The variant lets a restarted server import it again.
#[derive(Clone, Serialize, Deserialize)]
pub struct Edition {
    pub hash: u128,
    pub variant: Option<Variant>,
}

/// Numbers a connection's pins and rosters.
pub type TenureId = u64;

/// A request, with a number if it wants an answer.
pub type Call = (Option<u64>, Request);

/// Each says what its answer is, if that is not empty.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// A [`Description`]. The server keeps that edition until told to forget it.
    Describe {
        variant: Option<Variant>,
        rescan: bool,
    },
    Forget {
        hash: u128,
    },
    /// A [`Grant`].
    HoldClips {
        edition: Edition,
        clips: Vec<u32>,
        owner: String,
    },
    /// A [`Grant`].
    HoldRows {
        edition: Edition,
        skeleton: u32,
        rows: u32,
        owner: String,
    },
    /// Whether it stalled.
    Assign {
        tenure: TenureId,
        edition: Edition,
        seats: Vec<Seat>,
    },
    /// Whether to call again.
    Foresee {
        tenure: TenureId,
        edition: Edition,
        upcoming: Vec<u32>,
    },
    Release {
        tenure: TenureId,
    },
    /// The oldest recalled slab is unmapped.
    GaveBack,
    /// Whether it is resident, and how many hold it.
    Locate {
        edition: Edition,
        clip: u32,
    },
    /// The encoded clips end to end, as they are.
    Read {
        edition: Edition,
        names: Vec<String>,
    },
    /// A skeleton's `Visuals`.
    Visuals {
        edition: Edition,
        skeleton: u32,
    },
    /// The accounts and holders of the client's cache.
    Report,
    /// The server's `Stats`.
    Stats,
    Trim,
    Tell {
        variant: Option<Variant>,
        news: TrainingEvent,
    },
}

impl Request {
    /// Whether it is quick, and must take effect before any later request begins.
    pub fn keeps_its_place(&self) -> bool {
        matches!(
            self,
            Self::Forget { .. } | Self::Release { .. } | Self::GaveBack | Self::Tell { .. }
        )
    }
}

#[derive(Serialize, Deserialize)]
pub enum Message {
    /// The answer to this call follows as a message of its own, for its caller to decode.
    Answer(u64),
    Failed(u64, Failure),
    /// It carries the slab's descriptor.
    Lend(Range<usize>),
    Recall(Range<usize>),
}

#[derive(Serialize, Deserialize)]
pub struct Description<L = Listing<'static>> {
    pub hash: u128,
    pub listing: L,
    pub skipped: Vec<Skipped>,
    pub notes: Vec<Note>,
    pub warnings: Vec<String>,
}

/// A table that is held, and where in the arena it is.
#[derive(Serialize, Deserialize)]
pub struct Grant {
    pub tenure: TenureId,
    pub head: u32,
    pub start: u32,
}

#[derive(Serialize, Deserialize)]
pub enum Failure {
    /// Nothing has changed.
    Refused(Error),
    /// Some of it may have been done.
    Interrupted(Error),
    /// The server's sources would not import.
    Import(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<Unassigned> for Failure {
    fn from(unassigned: Unassigned) -> Self {
        match unassigned {
            Unassigned::Kept(error) => Self::Refused(error),
            Unassigned::Lost(error) => Self::Interrupted(error),
        }
    }
}

impl From<Failure> for Unassigned {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Interrupted(error) => Self::Lost(error),
            other => Self::Kept(other.into()),
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Refused(error) | Failure::Interrupted(error) => error,
            Failure::Import(why) => Self::format(why),
        }
    }
}
