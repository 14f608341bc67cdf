//! The limit that `ulimit -f` puts on a file's size.

/// Makes a write past it an error, as on a full disk. Its signal would end a server in a rescan.
#[expect(unsafe_code)]
pub fn survive_limit() {
    // SAFETY: ignoring a signal runs no code of ours.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
}
