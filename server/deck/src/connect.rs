//! Opening a deck that a server offers.

use motiondeck_shared::device::Device;
use motiondeck_shared::error::Result;

use crate::Deck;

/// For [`Deck::connect`](crate::Deck::connect).
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct ConnectOptions {
    /// Where to sample: which of an attached server's caches, or where a remote deck's own lives.
    pub device: Device,
    /// The limit of a cache of this process's own. The default is a quarter of the device's memory.
    pub budget: Option<u64>,
    /// The token of a server that is reached over HTTP.
    pub token: Option<String>,
}

/// Without the token, since this may end up in a log.
impl std::fmt::Debug for ConnectOptions {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let mut options = formatter.debug_struct("ConnectOptions");
        options.field("device", &self.device).field("budget", &self.budget).finish_non_exhaustive()
    }
}

impl Deck {
    /// Attaches to the cache of a server on this machine, given its socket's path; or, given an
    /// `http://` address, fetches that server's clips into a cache of its own.
    pub fn connect(address: &str, options: &ConnectOptions) -> Result<Self> {
        if address.contains("://") {
            crate::remote::connect(address, options)
        } else {
            crate::attached::connect(address.as_ref(), options)
        }
    }
}
