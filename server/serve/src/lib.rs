//! Serves a deck: the HTTP API and the viewer on a [`Listener`], and attached mode on a [`Socket`].
//!
//! `motiondeck serve` runs both. A [`Server`] runs a listener in the background of a trainer.

mod connections;
mod http;
mod server;
mod socket;

pub use connections::raise_descriptor_limit;
pub use http::{Listener, Timeouts};
pub use server::Server;
pub use socket::Socket;
