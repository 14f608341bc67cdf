//! The signals that the commands handle.

use std::io;

use motiondeck_deck::runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::log;

/// Handles Ctrl-C and SIGTERM, and returns a channel that changes at the first of them.
///
/// `tidy` runs at the first signal. The process ends at the second, or already at the first if the
/// channel has no receiver yet, as during an import.
pub fn handle_stop(tidy: impl FnOnce() + Send + 'static) -> io::Result<watch::Sender<()>> {
    let runtime = runtime::handle()?;
    let _inside = runtime.enter();
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let stop = watch::Sender::default();
    let sender = stop.clone();
    runtime.spawn(async move {
        let mut next = async || {
            tokio::select! {
                _ = interrupt.recv() => libc::SIGINT,
                _ = terminate.recv() => libc::SIGTERM,
            }
        };
        let mut last = next().await;
        tidy();
        if sender.receiver_count() > 0 {
            log("stopping", "once the requests in progress end; signal again to stop at once");
            sender.send_replace(());
            last = next().await;
        }
        // This is how a shell reports a death by that signal.
        std::process::exit(128 + last);
    });
    Ok(stop)
}

/// Makes a write past `ulimit -f` an error, as on a full disk. The signal would end a server in the
/// middle of a rescan.
#[expect(unsafe_code)]
pub fn ignore_file_size_limit() {
    // SAFETY: ignoring a signal runs no code of ours.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
}
