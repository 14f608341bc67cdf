//! Who is at the other end of a socket, and when they have gone.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use libc::{SO_PEERCRED, SOL_SOCKET, getsockopt};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{PidfdFlags, geteuid, getpid, pidfd_open};

use super::wire::{self, Frame};
use crate::protocol::VERSION;

/// The first message each way. It stays a plain string in every version, so that two versions can
/// name each other. The version follows.
const GREETING: &str = "motiondeck ";
/// A server that is full says this and why, in place of its greeting.
const REFUSAL: &str = "refused: ";
const MAX_GREETING_BYTES: usize = 256;
/// Both ends greet at once, so this only ends a wait for something that is no motiondeck.
const GREETING_TIMEOUT: Duration = Duration::from_secs(20);

/// A process of this user and this version.
pub struct Peer {
    /// The pidfd that the peer opened for itself, which a pid namespace or a reused pid cannot confuse.
    /// `None` before Linux 5.3.
    process: Option<OwnedFd>,
}

impl Peer {
    /// Exchanges greetings. An error speaks of the peer as "it".
    pub fn greet(socket: &UnixStream) -> io::Result<Self> {
        let theirs = user_of(socket)?;
        let ours = geteuid().as_raw();
        if theirs != ours {
            return Err(wire::invalid(format!(
                "it belongs to user {theirs}, and this process to user {ours}; run both as one user, \
                 or connect over HTTP"
            )));
        }
        let process = pidfd_open(getpid(), PidfdFlags::empty()).ok();
        // A server that has hung up may have said why.
        let ours = format!("{GREETING}{VERSION}");
        let sent = Frame::new(&ours, MAX_GREETING_BYTES)?.carrying(process).send(socket);

        socket.set_read_timeout(Some(GREETING_TIMEOUT))?;
        let answer = wire::receive::<String, MAX_GREETING_BYTES>(socket);
        socket.set_read_timeout(None)?;
        let foreign = || wire::invalid("it is not motiondeck; check the socket's path");
        match answer {
            Ok((greeting, process)) if greeting == ours => sent.map(|()| Self { process }),
            Ok((ref said, _)) if let Some(why) = said.strip_prefix(REFUSAL) => {
                Err(wire::invalid(why.replace(char::is_control, " ")))
            }
            Ok((greeting, _)) if greeting.starts_with(GREETING) => Err(wire::invalid(format!(
                "it is {}, and this is {ours}; install one version for both",
                greeting.escape_debug()
            ))),
            Ok(_) => Err(foreign()),
            Err(error) => Err(match error.kind() {
                io::ErrorKind::InvalidData => foreign(),
                io::ErrorKind::WouldBlock => wire::invalid(format!(
                    "it did not answer in {GREETING_TIMEOUT:?}; check that it is motiondeck, and not suspended"
                )),
                _ => error,
            }),
        }
    }

    /// Tells a client why it is refused. It never blocks, since nothing has been sent yet.
    pub fn reject(socket: &UnixStream, why: &str) {
        let refusal = Frame::new(&format!("{REFUSAL}{why}"), MAX_GREETING_BYTES);
        let _ = refusal.and_then(|refusal| refusal.send(socket));
    }

    /// Blocks until the peer has closed the socket or died. A child that it forked may keep the
    /// socket open, so the socket alone does not tell.
    pub fn await_exit(&self, socket: &UnixStream) {
        // A hang-up is reported without being asked for.
        let mut watched = vec![PollFd::new(socket, PollFlags::empty())];
        watched.extend(self.process.iter().map(|process| PollFd::new(process, PollFlags::IN)));
        // To give up would free pages under a live reader.
        while retry_on_intr(|| poll(&mut watched, None)).is_err() {
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

/// The peer's user. rustix's wrapper cannot hold the pid 0 of a peer in another pid namespace.
#[expect(unsafe_code)]
fn user_of(socket: &UnixStream) -> io::Result<libc::uid_t> {
    let mut peer = libc::ucred { pid: 0, uid: libc::uid_t::MAX, gid: 0 };
    let mut bytes = size_of_val(&peer) as libc::socklen_t;
    let into = (&raw mut peer).cast();
    // SAFETY: it writes at most `bytes` bytes, which is the size of `peer`.
    let status =
        unsafe { getsockopt(socket.as_raw_fd(), SOL_SOCKET, SO_PEERCRED, into, &mut bytes) };
    if status == 0 { Ok(peer.uid) } else { Err(io::Error::last_os_error()) }
}
