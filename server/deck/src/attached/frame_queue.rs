//! Sending on one socket from many threads, in order, where some of them may never block.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::sync::{Arc, Mutex};

use motiondeck_cache::fork::CloseOnFork;
use motiondeck_cache::sync::lock;

use super::wire::Frame;

/// The sending half of a socket.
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
