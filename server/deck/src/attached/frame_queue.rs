//! Sending on one socket from many threads, in order, where some of them may never block.

use std::collections::VecDeque;
use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use motiondeck_cache::fork::CloseOnFork;
use motiondeck_cache::sync::{lock, wait};

use super::wire::Frame;

const LINGER: Duration = Duration::from_millis(200);

/// The sending half of a socket.
pub struct FrameQueue {
    /// The socket, which its owner also reads from.
    pub socket: CloseOnFork<UnixStream>,
    queue: Mutex<Unsent>,
    posted: Condvar,
    /// How many frames have gone out whole. Held while sending.
    sent: Mutex<u64>,
}

#[derive(Default)]
struct Unsent {
    frames: VecDeque<Frame>,
    ever_queued: u64,
    is_closed: bool,
}

impl FrameQueue {
    /// Starts the thread that sends what is posted. It ends at [`Self::close`].
    pub fn open(socket: CloseOnFork<UnixStream>) -> io::Result<Arc<Self>> {
        let frames = Arc::new(Self {
            socket,
            queue: Mutex::default(),
            posted: Condvar::new(),
            sent: Mutex::new(0),
        });
        let sender = Arc::clone(&frames);
        std::thread::Builder::new().name("motiondeck-post".into()).spawn(move || {
            while sender.await_post() {
                sender.flush();
            }
        })?;
        Ok(frames)
    }

    /// Blocks until the frame has gone out. If false, the other end has not received it.
    pub fn send(&self, frame: Frame) -> bool {
        self.enqueue(frame).is_some_and(|place| self.flush() >= place)
    }

    /// Queues a frame. It never blocks, even if the other end has stopped reading.
    pub fn post(&self, frame: Frame) {
        self.enqueue(frame);
        self.posted.notify_one();
    }

    /// Gives what was posted a moment to go out.
    pub(super) fn linger(&self) {
        let start = Instant::now();
        let is_busy = || !lock(&self.queue).frames.is_empty() || self.sent.try_lock().is_err();
        while is_busy() && start.elapsed() < LINGER {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Sends no more, and wakes every thread that is blocked on that side of the socket.
    pub fn close(&self, how: Shutdown) {
        let _ = self.socket.shutdown(how);
        let mut queue = lock(&self.queue);
        queue.is_closed = true;
        queue.frames = VecDeque::new();
        self.posted.notify_one();
    }

    fn enqueue(&self, frame: Frame) -> Option<u64> {
        let mut queue = Some(lock(&self.queue)).filter(|queue| !queue.is_closed)?;
        queue.frames.push_back(frame);
        queue.ever_queued += 1;
        Some(queue.ever_queued)
    }

    fn await_post(&self) -> bool {
        let mut queue = lock(&self.queue);
        while queue.frames.is_empty() && !queue.is_closed {
            queue = wait(&self.posted, queue);
        }
        !queue.is_closed
    }

    fn flush(&self) -> u64 {
        let mut sent = lock(&self.sent);
        let next = || lock(&self.queue).frames.pop_front();
        while let Some(frame) = next() {
            match frame.send(&self.socket) {
                Ok(()) => *sent += 1,
                // Nothing can follow half a frame.
                Err(_) => self.close(Shutdown::Write),
            }
        }
        *sent
    }
}
