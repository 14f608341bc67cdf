//! Ctrl-C and SIGTERM. The first asks the command to stop, and the second does not ask.

use std::io;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::log;

pub struct Signals(watch::Sender<()>);

impl Signals {
    /// `tidy` runs at the first. If nothing waits for [`Self::first`] yet, as during an import, the
    /// process then ends at once.
    pub fn watch(tidy: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        let runtime = motiondeck_deck::runtime::handle()?;
        let _inside = runtime.enter();
        let kinds = [SignalKind::interrupt(), SignalKind::terminate()];
        let mut interrupt = signal(kinds[0])?;
        let mut terminate = signal(kinds[1])?;
        let signals = Self(watch::Sender::default());
        let waiters = signals.0.clone();
        runtime.spawn(async move {
            let mut next = async || {
                tokio::select! {
                    _ = interrupt.recv() => kinds[0],
                    _ = terminate.recv() => kinds[1],
                }
            };
            let mut last = next().await;
            tidy();
            if waiters.receiver_count() > 0 {
                log("stopping", "once the requests in progress end; signal again to stop at once");
                waiters.send_replace(());
                last = next().await;
            }
            // As a shell reports a death by that signal.
            std::process::exit(128 + last.as_raw_value());
        });
        Ok(signals)
    }

    /// Counts as waiting from now on, even before it is polled.
    pub fn first(&self) -> impl Future<Output = ()> + use<> {
        let mut signalled = self.0.subscribe();
        async move { drop(signalled.changed().await) }
    }
}
