//! Saying why a server cannot be reached. One that stops removes its socket, and one that is killed
//! cannot.

use std::io::{self, ErrorKind};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use motiondeck_cache::Error;

const KILLED: &str = "was killed or has crashed, most likely by `kill -9` or the out-of-memory \
                      killer (`dmesg` tells; a smaller `--budget` helps)";
const MEANWHILE: &str = "pins that are held still work, and new ones will once it is restarted \
                         with the same sources";

/// For a deck that has yet to connect.
pub fn at_first(path: &Path, error: &io::Error) -> Error {
    let start = format!("start one with `motiondeck serve SOURCE --socket {}`", path.display());
    Error::server_gone(match (is_hang_up(error), is_socket(path)) {
        (true, true) => format!("the server at {} {KILLED}; {start}", path.display()),
        (true, false) if path.exists() => {
            format!("{} is not a socket; to read files, use `open`", path.display())
        }
        (true, false) => format!("no server is at {}; {start}", path.display()),
        (false, _) => unusable(path, error),
    })
}

/// For a deck that has had a server.
pub fn later(path: &Path, error: &io::Error) -> Error {
    let fate = if is_socket(path) { KILLED } else { "was stopped, as by Ctrl-C or SIGTERM" };
    Error::server_gone(if is_hang_up(error) {
        format!("the server at {} {fate}; {MEANWHILE}", path.display())
    } else {
        unusable(path, error)
    })
}

fn unusable(path: &Path, error: &io::Error) -> String {
    let fix = match error.kind() {
        ErrorKind::PermissionDenied => "; a socket serves only the user who started the server",
        _ => "",
    };
    format!("cannot use the server at {}: {error}{fix}", path.display())
}

fn is_hang_up(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, NotFound, UnexpectedEof};
    matches!(
        error.kind(),
        NotFound | ConnectionRefused | ConnectionReset | BrokenPipe | UnexpectedEof
    )
}

fn is_socket(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.file_type().is_socket())
}
