//! Messages on a Unix socket: a length, then bincode, with at most one descriptor.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::sync::{Arc, Mutex};

use motiondeck_cache::fork::CloseOnFork;
use motiondeck_cache::sync::lock;
use motiondeck_shared::codec;
use rustix::fs::{Mode, OFlags, open};
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

const MAX_PATH_BYTES: usize = 107;
const LENGTH_BYTES: usize = size_of::<u32>();
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(1));

/// Messages that are ready to send, and will arrive together.
#[derive(Default)]
pub struct Frame {
    /// Each length and each body. An index is too large to be worth copying into one buffer.
    parts: Vec<Vec<u8>>,
    descriptor: Option<OwnedFd>,
}

impl Frame {
    /// Encodes a message. It fails if the other end would refuse the message for its size.
    pub fn new(message: &impl Serialize, limit: usize) -> io::Result<Self> {
        Self::default().followed_by(codec::encode(message), limit)
    }

    /// Appends a message that is encoded already.
    pub fn followed_by(mut self, body: Vec<u8>, limit: usize) -> io::Result<Self> {
        check_length(body.len(), limit)?;
        self.parts.extend([(body.len() as u32).to_le_bytes().into(), body]);
        Ok(self)
    }

    /// Attaches a descriptor, which arrives with the first message.
    pub fn carrying(self, descriptor: Option<OwnedFd>) -> Self {
        Self { descriptor, ..self }
    }

    /// Blocks until the whole frame is sent. One thread at a time may send on a socket.
    pub fn send(&self, socket: &UnixStream) -> io::Result<()> {
        let descriptor = self.descriptor.as_ref().map(OwnedFd::as_fd);
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if descriptor.is_some() {
            control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
        }
        let mut parts = Vec::from_iter(self.parts.iter().map(|part| IoSlice::new(part)));
        let mut rest = &mut parts[..];
        while !rest.is_empty() {
            // The host program may not ignore SIGPIPE.
            let sent = retry_on_intr(|| sendmsg(socket, rest, &mut control, SendFlags::NOSIGNAL))?;
            IoSlice::advance_slices(&mut rest, sent);
            control.clear();
        }
        Ok(())
    }
}

/// Blocks for the next message. Bytes that are not one give [`io::ErrorKind::InvalidData`].
pub fn receive<T: DeserializeOwned, const LIMIT: usize>(
    socket: &UnixStream,
) -> io::Result<(T, Option<OwnedFd>)> {
    let (body, descriptor) = receive_encoded(socket, LIMIT)?;
    Ok((codec::decode::<T, LIMIT>(&body).map_err(invalid)?, descriptor))
}

pub(super) fn receive_encoded(
    mut socket: &UnixStream,
    limit: usize,
) -> io::Result<(Vec<u8>, Option<OwnedFd>)> {
    // A descriptor travels with its message's first byte.
    let mut length = [0; LENGTH_BYTES];
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let first = retry_on_intr(|| {
        recvmsg(socket, &mut [IoSliceMut::new(&mut length)], &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(descriptors) => descriptors.last(),
        _ => None,
    });
    socket.read_exact(&mut length[first.bytes..])?;

    let length = u32::from_le_bytes(length) as usize;
    check_length(length, limit)?;
    // Memory follows the bytes that arrive, not the length that was claimed.
    let mut body = Vec::with_capacity(length.min(1 << 16));
    if socket.take(length as u64).read_to_end(&mut body)? < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok((body, descriptor))
}

fn check_length(bytes: usize, limit: usize) -> io::Result<()> {
    let too_long = || invalid(format!("a message of {bytes} bytes is over the limit of {limit}"));
    (bytes <= limit).then_some(()).ok_or_else(too_long)
}

/// The error for bytes that break the protocol.
pub fn invalid(why: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.to_string())
}

/// Calls `act` with a path that fits in a socket's address. Where `path` is too long for that, the
/// short one leads through a descriptor of its folder.
pub fn with_short_path<T>(path: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match path.parent().zip(path.file_name()) {
        Some((folder, name)) if path.as_os_str().len() > MAX_PATH_BYTES => {
            let folder = open(folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            act(&Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name))
        }
        _ => act(path),
    }
}

/// The sending half of a socket. Many threads send on it in order, and some of them may never block.
pub struct FrameQueue {
    /// The socket, which its owner also reads from and shuts down.
    pub socket: CloseOnFork<UnixStream>,
    posts: Sender<Frame>,
    /// The frames that were posted. Locked while any frame is being sent.
    unsent: Mutex<Receiver<Frame>>,
    wake_sender: SyncSender<()>,
}

impl FrameQueue {
    /// Starts the thread that sends what is posted. The thread ends with the queue.
    pub fn open(socket: CloseOnFork<UnixStream>) -> io::Result<Arc<Self>> {
        let (posts, unsent) = mpsc::channel();
        let (wake_sender, wakes) = mpsc::sync_channel(1);
        let queue = Arc::new(Self { socket, posts, unsent: unsent.into(), wake_sender });
        let weak = Arc::downgrade(&queue);
        std::thread::Builder::new().name("motiondeck-post".into()).spawn(move || {
            for queue in wakes.iter().filter_map(|()| weak.upgrade()) {
                queue.send(Frame::default());
            }
        })?;
        Ok(queue)
    }

    /// Sends a frame after those that were posted, and blocks until it has gone out. If the result
    /// is false, the other end has not received it.
    pub fn send(&self, frame: Frame) -> bool {
        let unsent = lock(&self.unsent);
        let sent = unsent.try_iter().chain([frame]).try_for_each(|frame| frame.send(&self.socket));
        // Nothing can follow half a frame.
        sent.inspect_err(|_| _ = self.socket.shutdown(Shutdown::Write)).is_ok()
    }

    /// Queues a frame. It never blocks, even if the other end has stopped reading.
    pub fn post(&self, frame: Frame) {
        let _ = self.posts.send(frame);
        let _ = self.wake_sender.try_send(());
    }
}
