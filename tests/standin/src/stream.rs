//! Streams. Their work runs as late as CUDA allows: when something waits for it.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use crate::capture::Capture;
use crate::driver::{Driver, Handle, Thread};
use crate::error::{Error, Result, require};
use crate::kernel::Launch;
use crate::memory::{Finding, Problem};

/// A real driver also makes the host wait once a stream is about this far behind.
const QUEUE_LIMIT: usize = 1024;

/// Numbers all work from 1, in the order in which the host issued it.
pub type Tick = u32;

/// The end of one piece of work on a stream.
#[derive(Clone, Copy)]
pub struct Point {
    stream: Handle,
    issued: Tick,
}

#[derive(Clone)]
pub enum Operation {
    Launch(Launch),
    /// Packs `rows` rows that start `pitch` bytes apart.
    Copy {
        to: u64,
        from: u64,
        width: usize,
        rows: usize,
        pitch: usize,
    },
    Free(u64),
    Write {
        to: u64,
        bytes: Vec<u8>,
    },
    Mark(Arc<OnceLock<Instant>>),
    Wait(Point),
}

impl Operation {
    pub fn copy(to: u64, from: u64, size: usize) -> Self {
        Self::Copy { to, from, width: size, rows: 1, pitch: size }
    }
}

struct Work {
    issued: Tick,
    /// What the legacy stream's implicit ordering puts first.
    after: Vec<Point>,
    operation: Operation,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Legacy,
    PerThread(Thread),
    Created,
    /// Destroyed, but with work still to run.
    Orphaned,
}

pub struct Stream {
    pub device: usize,
    role: Role,
    pub blocking: bool,
    pub capture: Option<Capture>,
    queue: VecDeque<Work>,
}

impl Stream {
    pub fn is_created(&self) -> bool {
        self.role == Role::Created
    }

    pub fn is_legacy(&self) -> bool {
        self.role == Role::Legacy
    }

    pub fn is_ordered_with(&self, other: &Stream) -> bool {
        self.device == other.device
            && self.blocking
            && other.blocking
            && (self.role == Role::Legacy) != (other.role == Role::Legacy)
    }
}

impl Driver {
    pub fn create_stream(&mut self, flags: u32) -> Result<Handle> {
        const NON_BLOCKING: u32 = 1;
        let device = self.current()?;
        require(flags <= NON_BLOCKING, Error::INVALID_VALUE)?;
        Ok(self.add_stream(device, Role::Created, flags != NON_BLOCKING))
    }

    fn add_stream(&mut self, device: usize, role: Role, blocking: bool) -> Handle {
        let handle = Handle::new(device);
        let stream = Stream { device, role, blocking, capture: None, queue: VecDeque::new() };
        self.streams.insert(handle, stream);
        handle
    }

    /// Resolves a caller's handle to a stream and its device. The special handles stand for the
    /// default streams of the current context.
    pub fn stream(&mut self, handle: Handle) -> Result<(Handle, usize)> {
        let device = self.current()?;
        let role = match (handle, self.streams.get(&handle)) {
            (Handle(0 | 1), _) => Role::Legacy,
            (Handle(2), _) => Role::PerThread(Thread::current()),
            (_, Some(stream)) if stream.is_created() => {
                self.healthy(stream.device)?;
                return Ok((handle, stream.device));
            }
            _ => return Err(self.stale("stream")),
        };
        let found = self.streams.iter().find(|(_, s)| s.device == device && s.role == role);
        let found = found.map(|(&handle, _)| handle);
        Ok((found.unwrap_or_else(|| self.add_stream(device, role, true)), device))
    }

    pub fn destroy_stream(&mut self, handle: Handle) -> Result {
        require(self.stream_outside_capture(handle)?.0 == handle, Error::INVALID_HANDLE)?;
        self.streams.get_mut(&handle).expect("just found").role = Role::Orphaned;
        self.forget_finished_streams();
        Ok(())
    }

    fn forget_finished_streams(&mut self) {
        self.streams.retain(|_, stream| stream.role != Role::Orphaned || !stream.queue.is_empty());
    }

    pub fn synchronize_stream(&mut self, handle: Handle) -> Result {
        let (stream, device) = self.stream_outside_capture(handle)?;
        self.devices[device].counts.syncs += 1;
        self.finish(stream);
        self.healthy(device)
    }

    pub fn query_stream(&mut self, handle: Handle) -> Result {
        let (stream, _) = self.stream_outside_capture(handle)?;
        require(self.outstanding(stream).is_empty(), Error::NOT_READY)
    }

    /// The last pending work of each stream that `include` picks.
    fn tails(&self, include: impl Fn(&Stream) -> bool) -> Vec<Point> {
        (self.streams.iter())
            .filter(|(_, stream)| include(stream))
            .filter_map(|(&stream, found)| {
                Some(Point { stream, issued: found.queue.back()?.issued })
            })
            .collect()
    }

    /// What must run for a stream to be idle. For the legacy stream, that is every blocking one.
    fn outstanding(&self, stream: Handle) -> Vec<Point> {
        let own = &self.streams[&stream];
        self.tails(|other| {
            std::ptr::eq(own, other) || (own.role == Role::Legacy && own.is_ordered_with(other))
        })
    }

    pub fn finish(&mut self, stream: Handle) {
        self.outstanding(stream).into_iter().for_each(|point| self.run_to(point));
    }

    pub fn drain(&mut self, device: usize) {
        self.tails(|stream| stream.device == device).into_iter().for_each(|end| self.run_to(end));
    }

    pub fn pending_launches(&self) -> impl Iterator<Item = &Launch> {
        let pending = self.streams.values().flat_map(|stream| &stream.queue);
        pending.filter_map(|work| match &work.operation {
            Operation::Launch(launch) => Some(launch),
            _ => None,
        })
    }

    /// A stream that is capturing records the operation, and has no new work.
    pub fn enqueue(&mut self, stream: Handle, operation: Operation) -> Point {
        if let Some(capture) = &mut self.streams.get_mut(&stream).expect("just found").capture {
            capture.nodes.push(operation);
            return Point { stream, issued: 0 };
        }
        self.clock = self.clock.checked_add(1).expect("no test issues four billion operations");
        let issued = self.clock;
        let own = &self.streams[&stream];
        let after = self.tails(|other| own.is_ordered_with(other));
        // A mark with nothing before it has nothing to wait for.
        let is_reached =
            matches!(operation, Operation::Mark(_)) && after.is_empty() && own.queue.is_empty();
        let queue = &mut self.streams.get_mut(&stream).expect("just found").queue;
        queue.push_back(Work { issued, after, operation });
        if is_reached || queue.len() > QUEUE_LIMIT {
            let oldest = Point { stream, issued: queue[0].issued };
            self.run_to(oldest);
        }
        Point { stream, issued }
    }

    /// Runs a stream up to a point, and of other streams only what that depends on.
    pub fn run_to(&mut self, point: Point) {
        while let Some(stream) = self.streams.get_mut(&point.stream)
            && let Some(work) = stream.queue.pop_front_if(|work| work.issued <= point.issued)
        {
            let device = stream.device;
            work.after.iter().for_each(|&earlier| self.run_to(earlier));
            if self.devices[device].fault.is_none() {
                self.execute(device, work);
            }
        }
        self.forget_finished_streams();
    }

    fn execute(&mut self, device: usize, Work { issued, operation, .. }: Work) {
        match operation {
            Operation::Launch(launch) => {
                let counts = &mut self.devices[device].counts;
                let finding = launch.run(&mut self.memory, device, issued, counts);
                self.report(device, launch.kernel.name(), finding);
            }
            Operation::Copy { to, from, width, rows, pitch } => {
                let mut bytes = vec![0; width * rows];
                let finding = (bytes.chunks_mut(width).zip((from..).step_by(pitch)))
                    .map(|(row, from)| self.memory.read(from, row, issued))
                    .find(|finding| finding.problem != Problem::None)
                    .unwrap_or_default();
                self.report(device, "the source of a copy", finding);
                if finding.fault().is_none() {
                    self.write(device, to, &bytes, issued);
                }
            }
            Operation::Free(start) if self.memory.regions.contains_key(&start) => {
                self.remove_region(start);
            }
            Operation::Free(start) => {
                self.violation(Some(device), format!("{start:#x} was freed twice"));
            }
            Operation::Write { to, bytes } => self.write(device, to, &bytes, issued),
            Operation::Mark(time) => drop(time.set(Instant::now())),
            Operation::Wait(point) => self.run_to(point),
        }
    }

    fn write(&mut self, device: usize, to: u64, bytes: &[u8], issued: Tick) {
        let finding = self.memory.write(to, bytes, issued);
        self.report(device, "the destination of a copy", finding);
    }

    /// A fault is a violation too: a GPU would catch only those that happen to leave a mapping.
    pub fn report(&mut self, device: usize, culprit: &str, finding: Finding) {
        if finding.problem != Problem::None {
            self.violation(Some(device), format!("{culprit}: {finding}"));
            self.devices[device].fault = finding.fault();
        }
    }
}
