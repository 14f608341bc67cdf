//! What the two ends say. It is internal: raise the number in the greeting with any change.
//!
//! After the greetings, the server sends a [`Welcome`] and the client the index of its cache. From
//! then on the client sends [`Call`]s and the server [`Message`]s, neither waiting for the other.

use std::fmt;
use std::ops::Range;

use motiondeck_cache::cuda::Uuid;
use motiondeck_cache::{AssignError, Error, Listing, PinRequest, RowChanges};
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

/// Numbers a connection's tables and staged changes.
pub type HoldId = u64;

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
    /// A new table's [`HoldId`] and `Span`.
    Hold {
        edition: Edition,
        request: PinRequest,
        owner: String,
    },
    /// The [`HoldId`] of the staged changes, and whether a clip had to load.
    Stage {
        table: HoldId,
        edition: Edition,
        changes: RowChanges,
    },
    /// Carries out staged changes. The client has stopped reading their table.
    Commit(HoldId),
    /// The position up to which clips are held, as for `Pin::prefetch`.
    Prefetch {
        table: HoldId,
        edition: Edition,
        first: u64,
        from: u64,
        clips: Vec<u32>,
    },
    /// Releases a table, or abandons staged changes.
    Release(HoldId),
    /// The oldest recalled slab is unmapped.
    Unmapped,
    /// The clip's `Residency`.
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
            Self::Forget { .. } | Self::Release { .. } | Self::Unmapped | Self::Tell { .. }
        )
    }
}

#[derive(Serialize, Deserialize)]
pub enum Message {
    /// The answer to this call follows as a message of its own, for its caller to decode.
    Answer(u64),
    Failed(u64, Failure),
    /// It carries the slab's descriptor.
    Map(Range<usize>),
    Unmap(Range<usize>),
}

#[derive(Serialize, Deserialize)]
pub struct Description<L = Listing<'static>> {
    pub hash: u128,
    pub listing: L,
    pub skipped: Vec<Skipped>,
    pub notes: Vec<Note>,
    pub warnings: Vec<String>,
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

impl From<AssignError> for Failure {
    fn from(failure: AssignError) -> Self {
        match failure {
            AssignError::Unchanged(error) => Self::Refused(error),
            AssignError::Invalidated(error) => Self::Interrupted(error),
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
