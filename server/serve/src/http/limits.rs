//! What clients may take of the server. docs/http.md has the same in a table.

use std::time::Duration;

use crate::headcount::Capacity;

/// Viewers count among these.
pub const CONNECTIONS: Capacity = Capacity { most: 4096, descriptors_each: 4 };
pub const MAX_VIEWERS: usize = 256;
pub const MAX_LEASES: usize = 16_384;

pub const MAX_HEAD_BYTES: usize = 64 << 10;
/// About two million queries with a yaw and an offset each.
pub const MAX_BODY_BYTES: usize = 64 << 20;
/// Parsing JSON can take twenty times its size in memory.
pub const MAX_JSON_BYTES: usize = 8 << 20;
pub const MAX_ROWS: usize = 4 << 20;
pub const MAX_BINARY_FLOATS: usize = 64 << 20;
pub const MAX_JSON_FLOATS: usize = 20 << 20;

// What all the requests in progress may take together. Each kind has its own, so that a cluster's
// start holds up no sample, and neither holds up the stats that would explain it.
pub const BODIES_BYTES: usize = 256 << 20;
pub const SAMPLES_BYTES: usize = 512 << 20;
pub const CLIPS_BYTES: usize = 256 << 20;
pub const REPORTS_BYTES: usize = 64 << 20;
/// A body or an answer this small is not counted, so that it always gets through. Each connection
/// has one at a time.
pub const SMALL_BYTES: usize = 16 << 10;

/// A client that sends or reads more slowly than this uses up the server's patience.
pub const SLOWEST_BYTES_A_SECOND: f64 = 16_384.0;

/// How long a client may keep the server waiting. The other times follow from it, so that a test
/// can shorten them all.
#[derive(Clone, Copy, Debug)]
pub struct Patience(pub Duration);

impl Default for Patience {
    fn default() -> Self {
        Self(Duration::from_secs(30))
    }
}

impl Patience {
    /// For others to finish: answers that hold the room, or requests at a shutdown. It is under the
    /// ten seconds of a remote client's timeout, and of `docker stop`.
    pub fn grace(self) -> Duration {
        self.0 / 6
    }

    /// For a variant's next use.
    pub fn disuse(self) -> Duration {
        self.0 * 4
    }
}
