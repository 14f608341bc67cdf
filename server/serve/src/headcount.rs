//! Counting connections against a limit, which the process's descriptors may lower.

use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::sync::watch;

/// Those who have a [`Place`]. It needs no runtime, except to wait.
#[derive(Default)]
pub struct Headcount(watch::Sender<()>);

/// Counts until it is dropped.
pub struct Place {
    _counted: watch::Receiver<()>,
}

impl Headcount {
    pub fn enter(&self) -> Place {
        Place { _counted: self.0.subscribe() }
    }

    /// `None` if there are `most` already.
    pub fn admit(&self, most: usize) -> Option<Place> {
        Some(self.enter()).filter(|_| self.0.receiver_count() <= most)
    }

    pub async fn all_gone(&self) {
        self.0.closed().await;
    }
}

/// A limit on one kind of connection, so that descriptors are left for the store and the others.
#[derive(Clone, Copy)]
pub struct Capacity {
    pub most: usize,
    /// It allows one connection for this many that `ulimit -n` allows.
    pub descriptors_each: u64,
}

impl Capacity {
    /// Read anew each time, since a trainer may raise its limit after it has started to serve.
    pub fn now(self) -> usize {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        (descriptors / self.descriptors_each).min(self.most as u64) as usize
    }

    /// What to tell the first of the `kind` that is turned away.
    pub fn refusal(self, kind: &str) -> String {
        let now = self.now();
        let or = if now < self.most { ", or raise the server's `ulimit -n`" } else { "" };
        format!("the server has {now} {kind}, which is its limit; close some{or}")
    }
}

/// The usual soft limit is 1,024. Only for a process of our own: a trainer's may use `select`.
pub fn raise_descriptor_limit() {
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    let _ = setrlimit(Resource::Nofile, files);
}
