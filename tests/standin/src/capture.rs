//! Graph capture: recording a stream's work for replay, and what is forbidden meanwhile.

use crate::driver::{Driver, Handle, Thread};
use crate::error::{Error, Result, require};
use crate::stream::{Operation, Stream};

/// NVIDIA lists no "potentially unsafe" calls, so these are all that allocate, free, map or wait.
const UNSAFE_CALLS: [&str; 25] = [
    "cuEventElapsedTime",
    "cuEventQuery",
    "cuEventSynchronize",
    "cuMemAddressFree",
    "cuMemAddressReserve",
    "cuMemAlloc",
    "cuMemAllocFromPoolAsync",
    "cuMemPoolCreate",
    "cuMemPoolDestroy",
    "cuMemCreate",
    "cuMemExportToShareableHandle",
    "cuMemFree",
    "cuMemFreeAsync",
    "cuMemFreeHost",
    "cuMemHostAlloc",
    "cuMemImportFromShareableHandle",
    "cuMemMap",
    "cuMemSetAccess",
    "cuMemUnmap",
    "cuMemcpyDtoH",
    "cuMemcpyHtoD",
    "cuModuleLoadDataEx",
    "cuModuleUnload",
    "cuStreamQuery",
    "cuStreamSynchronize",
];

/// A `CUstreamCaptureMode`, of a capture or of a thread.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mode {
    #[default]
    Global,
    ThreadLocal,
    Relaxed,
}

impl TryFrom<u32> for Mode {
    type Error = Error;

    fn try_from(code: u32) -> Result<Self> {
        let modes = [Self::Global, Self::ThreadLocal, Self::Relaxed];
        modes.get(code as usize).copied().ok_or(Error::INVALID_VALUE)
    }
}

pub struct Capture {
    mode: Mode,
    thread: Thread,
    pub invalid: bool,
    pub nodes: Vec<Operation>,
}

impl Capture {
    fn forbids_unsafe_calls(&self, callers_mode: Mode) -> bool {
        let is_own = self.thread == Thread::current() && self.mode != Mode::Relaxed;
        match callers_mode {
            Mode::Global => is_own || self.mode == Mode::Global,
            Mode::ThreadLocal => is_own,
            Mode::Relaxed => false,
        }
    }
}

impl Driver {
    pub fn exchange_capture_mode(&mut self, mode: Mode) -> Mode {
        let previous = match mode {
            Mode::Global => self.capture_modes.remove(&Thread::current()),
            _ => self.capture_modes.insert(Thread::current(), mode),
        };
        previous.unwrap_or_default()
    }

    /// Invalidates the captures that the call in progress conflicts with, and refuses it if any.
    /// That is a violation too, because a destructor would swallow the error.
    pub fn break_captures(
        &mut self,
        error: Error,
        conflicts: impl Fn(Handle, &Stream, &Capture) -> bool,
    ) -> Result {
        let mut broke = false;
        for (&handle, stream) in &mut self.streams {
            if stream.capture.as_ref().is_some_and(|capture| conflicts(handle, stream, capture)) {
                stream.capture.as_mut().expect("just found").invalid = true;
                broke = true;
            }
        }
        if broke {
            self.misuse("it invalidated a graph capture");
        }
        require(!broke, error)
    }

    /// Only captures on the call's own device count, so that tests can share a process.
    pub fn guard_captures(&mut self, function: &str, device: Option<usize>) -> Result {
        if !UNSAFE_CALLS.contains(&function) {
            return Ok(());
        }
        let mode = self.capture_modes.get(&Thread::current()).copied().unwrap_or_default();
        self.break_captures(Error::CAPTURE_UNSUPPORTED, |_, stream, capture| {
            Some(stream.device) == device && capture.forbids_unsafe_calls(mode)
        })
    }

    /// As [`Self::stream`], for a call that adds work, which a capture then records.
    pub fn stream_for_work(&mut self, handle: Handle) -> Result<(Handle, usize)> {
        let (stream, device) = self.stream(handle)?;
        if self.streams[&stream].is_legacy() {
            self.break_captures(Error::CAPTURE_IMPLICIT, |_, other, _| {
                other.device == device && other.blocking
            })?;
        }
        let capture = self.streams[&stream].capture.as_ref();
        require(capture.is_none_or(|capture| !capture.invalid), Error::CAPTURE_INVALIDATED)?;
        Ok((stream, device))
    }

    /// As [`Self::stream`], for a call that no mode allows on a stream that is capturing.
    pub fn stream_outside_capture(&mut self, handle: Handle) -> Result<(Handle, usize)> {
        let (stream, device) = self.stream_for_work(handle)?;
        self.break_captures(Error::CAPTURE_UNSUPPORTED, |other, _, _| other == stream)?;
        Ok((stream, device))
    }

    /// A `CUstreamCaptureStatus`.
    pub fn capture_status(&mut self, handle: Handle) -> Result<u32> {
        let (stream, _) = self.stream(handle)?;
        let own = &self.streams[&stream];
        let blocks = |other: &Stream| other.capture.is_some() && own.is_ordered_with(other);
        require(!self.streams.values().any(blocks), Error::CAPTURE_IMPLICIT)?;
        Ok(own.capture.as_ref().map_or(0, |capture| 1 + u32::from(capture.invalid)))
    }

    pub fn begin_capture(&mut self, handle: Handle, mode: Mode) -> Result {
        let (stream, _) = self.stream(handle)?;
        let stream = self.streams.get_mut(&stream).expect("just found");
        require(!stream.is_legacy(), Error::CAPTURE_UNSUPPORTED)?;
        require(stream.capture.is_none(), Error::ILLEGAL_STATE)?;
        let thread = Thread::current();
        stream.capture = Some(Capture { mode, thread, invalid: false, nodes: Vec::new() });
        Ok(())
    }

    pub fn end_capture(&mut self, handle: Handle) -> Result<Handle> {
        let (stream, device) = self.stream(handle)?;
        let capture = self.streams.get_mut(&stream).expect("just found").capture.take();
        let Capture { mode, thread, invalid, nodes } = capture.ok_or(Error::ILLEGAL_STATE)?;
        require(mode == Mode::Relaxed || thread == Thread::current(), Error::CAPTURE_WRONG_THREAD)?;
        require(!invalid, Error::CAPTURE_INVALIDATED)?;
        Ok(self.add_graph(device, nodes))
    }

    fn add_graph(&mut self, device: usize, nodes: Vec<Operation>) -> Handle {
        let handle = Handle::new(device);
        self.graphs.insert(handle, nodes);
        handle
    }

    pub fn graph(&mut self, handle: Handle) -> Result<Vec<Operation>> {
        self.graphs.get(&handle).cloned().ok_or_else(|| self.stale("graph"))
    }

    /// An executable graph is a copy, which outlives the original.
    pub fn instantiate(&mut self, graph: Handle, flags: u64) -> Result<Handle> {
        require(flags == 0, Error::INVALID_VALUE)?;
        let nodes = self.graph(graph)?;
        Ok(self.add_graph(graph.device().expect("a graph has a device"), nodes))
    }

    pub fn destroy_graph(&mut self, handle: Handle) -> Result {
        self.graphs.remove(&handle).map(drop).ok_or_else(|| self.stale("graph"))
    }

    /// Queues the recorded work again, with the addresses that it had.
    pub fn replay(&mut self, graph: Handle, stream: Handle) -> Result {
        let (stream, device) = self.stream_outside_capture(stream)?;
        require(graph.device() == Some(device), Error::INVALID_VALUE)?;
        for node in self.graph(graph)? {
            match &node {
                Operation::Launch(launch) => {
                    self.entry(launch.function)?;
                    self.devices[device].counts.launches += 1;
                }
                _ => self.devices[device].counts.copies += 1,
            }
            self.enqueue(stream, node);
        }
        Ok(())
    }
}
