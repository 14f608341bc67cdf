//! Sending on one socket from many threads, in order, where some of them may never block.

use std::collections::VecDeque;
use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use motiondeck_cache::fork::CloseOnFork;

use super::lock;
use super::wire::Frame;

const LINGER: Duration = Duration::from_millis(200);

pub struct Outbox {
    pub socket: CloseOnFork<UnixStream>,
    queue: Mutex<Queue>,
    posted: Condvar,
    /// How many frames have gone out whole. Held while sending.
    sent: Mutex<u64>,
}

#[derive(Default)]
struct Queue {
    frames: VecDeque<Frame>,
    ever_queued: u64,
    is_closed: bool,
}

impl Outbox {
    /// Starts the thread that sends what is posted. It ends at [`Self::close`].
    pub fn open(socket: CloseOnFork<UnixStream>) -> io::Result<Arc<Self>> {
        let (queue, posted, sent) = Default::default();
        let outbox = Arc::new(Self { socket, queue, posted, sent });
        let courier = Arc::clone(&outbox);
        std::thread::Builder::new().name("motiondeck-post".into()).spawn(move || {
            while courier.await_post() {
                courier.flush();
            }
        })?;
        Ok(outbox)
    }

    /// Blocks until the frame has gone out. If false, the other end has not received it.
    pub fn send(&self, frame: Frame) -> bool {
        self.enqueue(frame).is_some_and(|place| self.flush() >= place)
    }

    /// Never blocks, even if the other end has stopped reading.
    pub fn post(&self, frame: Frame) {
        self.enqueue(frame);
        self.posted.notify_one();
    }

    /// How many frames are waiting.
    pub fn backlog(&self) -> usize {
        lock(&self.queue).frames.len()
    }

    /// Gives what was posted a moment to go out.
    pub fn linger(&self) {
        let start = Instant::now();
        let is_busy = || self.backlog() > 0 || self.sent.try_lock().is_err();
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
        let is_idle = |queue: &mut Queue| queue.frames.is_empty() && !queue.is_closed;
        let queue = self.posted.wait_while(lock(&self.queue), is_idle);
        !queue.unwrap_or_else(PoisonError::into_inner).is_closed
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
