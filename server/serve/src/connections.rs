//! Limits on the number of connections, which leave file descriptors for the store.

use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::sync::watch;

/// Counts one kind of connection. Unlike a semaphore's, its limit can change.
pub struct ConnectionLimit {
    /// Has one receiver for each open connection.
    open: watch::Sender<()>,
    kind: &'static str,
    most: usize,
    descriptors_each: u64,
}

/// Counts as an open connection until it is dropped.
pub type ConnectionPermit = watch::Receiver<()>;

impl ConnectionLimit {
    /// Allows `most` connections, or one for every `descriptors_each` of `ulimit -n` if that is
    /// fewer. `kind` names them in a refusal.
    pub fn new(kind: &'static str, most: usize, descriptors_each: u64) -> Self {
        Self { open: watch::Sender::default(), kind, most, descriptors_each }
    }

    /// Fails with the message for the client.
    pub fn admit(&self) -> Result<ConnectionPermit, String> {
        // Read each time, since a trainer may raise its limit after it has started to serve.
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let limit = (descriptors / self.descriptors_each).min(self.most as u64) as usize;
        let permit = self.open.subscribe();
        if self.open.receiver_count() <= limit {
            return Ok(permit);
        }
        let or = if limit < self.most { ", or raise the server's `ulimit -n`" } else { "" };
        Err(format!("the server has {limit} {}, which is its limit; close some{or}", self.kind))
    }

    pub async fn all_closed(&self) {
        self.open.closed().await;
    }
}

/// Raises `ulimit -n` to the hard limit. Do not call this in a trainer's process, which may use
/// `select` and so need its descriptors to stay below 1,024.
pub fn raise_descriptor_limit() {
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    let _ = setrlimit(Resource::Nofile, files);
}
