//! Attached mode: one server keeps the caches, and the processes of its machine sample from them.
//!
//! Clients ask over a Unix socket for clips to be held. The server loads them and writes their
//! tables, and clients read those in place, so a sample involves the server in no way.

mod client;
mod peer;
pub mod protocol;
pub mod wire;

pub(crate) use self::client::Attachment;
pub use self::peer::Peer;
