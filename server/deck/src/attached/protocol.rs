//! The socket's messages. Raise [`VERSION`](crate::protocol::VERSION) with any change.
//!
//! After the greetings, the server sends a [`Welcome`] and the client the index of its cache. From
//! then on the client sends [`Call`]s and the server [`Message`]s, neither waiting for the other.

use std::fmt;
use std::ops::Range;

use motiondeck_cache::cuda::Uuid;
use motiondeck_cache::{AssignError, ClipKey, PinRequest, RowChanges};
use serde::{Deserialize, Serialize};

use crate::protocol::{DatasetKey, DatasetRequest};

/// Room for a pin of several million clips.
pub const MAX_CALL_BYTES: usize = 64 << 20;

/// The server's offer of its caches. The memory file of a cache on the CPU comes with it.
#[derive(Serialize, Deserialize)]
pub struct Welcome {
    /// Where the server has its HTTP API.
    pub url: String,
    /// The caches, one for each device.
    pub caches: Vec<Offer>,
    /// Whether the server loads its clips over a network, where a load may take any time.
    pub has_remote_source: bool,
}

/// One of the server's caches.
#[derive(Clone, Serialize, Deserialize)]
pub struct Offer {
    /// The cache's device, as the server numbers its GPUs.
    pub device: String,
    /// The GPU's UUID, or `None` on the CPU.
    pub uuid: Option<Uuid>,
    /// The cache's budget.
    pub bytes: u64,
    /// Whether other processes can map the cache.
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

/// Numbers the tables that a server holds for its clients.
pub type TableId = u64;

/// A request, with a number if it wants an answer.
pub type Call = (Option<u64>, Request);

/// An encoded answer, or a failure that says whether any of the request may have been done.
pub type Answer = Result<Vec<u8>, AssignError>;

/// What a client asks. Each variant says what its answer is, if that is not empty.
#[derive(Serialize, Deserialize)]
#[expect(missing_docs, reason = "the fields are the arguments of `CacheBackend` and `PinnedTable`")]
pub enum Request {
    /// A request of the dataset protocol. The server keeps each version whose index it sends.
    Dataset(DatasetRequest),
    /// Lets the server drop a version of a dataset.
    Forget { handle: u64 },
    /// A new table's [`TableId`] and `Span`.
    Hold { dataset: DatasetKey, request: PinRequest, owner: String },
    /// Gets the clips for some changes to rows. With `commits`, it is a [`Self::Commit`] as well.
    Stage { table: TableId, dataset: DatasetKey, changes: RowChanges, commits: bool },
    /// Carries out the staged changes of a table that the client has stopped reading. The answer is
    /// whether a clip had to load.
    Commit(TableId),
    /// Drops a table's staged changes.
    Abandon(TableId),
    /// The table's `Room`.
    Room { table: TableId, outgoing: Vec<ClipKey>, clips: Vec<ClipKey> },
    /// The position up to which clips are held, as for `Pin::prefetch`.
    Prefetch { table: TableId, dataset: DatasetKey, first: u64, from: u64, clips: Vec<u32> },
    /// Releases a table.
    Release(TableId),
    /// The oldest recalled slab is unmapped.
    Unmapped,
    /// The clip's `Residency`.
    Locate { dataset: DatasetKey, clip: u32 },
    /// The server's `Stats`.
    Stats,
    /// Trims all of the server's caches.
    Trim,
}

impl Request {
    /// Whether the request is quick, and must take effect before any later one begins.
    pub fn is_ordered(&self) -> bool {
        matches!(self, Self::Forget { .. } | Self::Release(_) | Self::Abandon(_) | Self::Unmapped)
    }
}

/// What a server sends.
#[derive(Serialize, Deserialize)]
pub enum Message {
    /// The answer to this call follows as a message of its own, for its caller to decode.
    Answer(u64),
    /// This call has failed.
    Failed(u64, AssignError),
    /// The client must map this slab, whose descriptor comes with the message.
    Map(Range<usize>),
    /// The client must unmap this slab, and then send [`Request::Unmapped`].
    Unmap(Range<usize>),
}
