//! Serves a deck: the HTTP API and the viewer on a [`Listener`], and attached mode on a [`Socket`].
//!
//! `motiondeck serve` runs both, and a trainer only the first.

mod connections;
mod http;
mod socket;

pub use connections::raise_descriptor_limit;
pub use http::{Listener, Server, Timeouts};
pub use socket::Socket;
