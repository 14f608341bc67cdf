//! Events: points on streams, for the host or another stream to wait for.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use crate::driver::{Driver, Handle};
use crate::error::{Error, Result, require};
use crate::stream::{Operation, Point};

#[derive(Clone)]
pub struct Event {
    pub device: usize,
    timed: bool,
    /// Where it was last recorded, and when the stream got there.
    record: Option<(Point, Arc<OnceLock<Instant>>)>,
    /// The stream that was capturing when it last recorded the event.
    captured_on: Option<Handle>,
}

impl Event {
    fn pending(&self) -> Option<Point> {
        self.record.as_ref().filter(|(_, time)| time.get().is_none()).map(|&(point, _)| point)
    }
}

impl Driver {
    pub fn create_event(&mut self, flags: u32) -> Result<Handle> {
        const BLOCKING_SYNC: u32 = 1;
        const DISABLE_TIMING: u32 = 2;
        let device = self.current()?;
        require(flags & !(BLOCKING_SYNC | DISABLE_TIMING) == 0, Error::INVALID_VALUE)?;
        let handle = Handle::new(device);
        let timed = flags & DISABLE_TIMING == 0;
        self.events.insert(handle, Event { device, timed, record: None, captured_on: None });
        Ok(handle)
    }

    fn event(&mut self, handle: Handle) -> Result<Event> {
        let event = self.events.get(&handle).cloned().ok_or_else(|| self.stale("event"))?;
        self.healthy(event.device)?;
        Ok(event)
    }

    /// An event from a capture marks no work that the host could ask about.
    fn event_outside_capture(&mut self, handle: Handle) -> Result<Event> {
        let event = self.event(handle)?;
        let Some(captured_on) = event.captured_on else { return Ok(event) };
        self.break_captures(Error::CAPTURED_EVENT, |stream, _, _| stream == captured_on)?;
        Err(Error::CAPTURED_EVENT)
    }

    pub fn destroy_event(&mut self, handle: Handle) -> Result {
        self.current()?;
        self.event(handle)?;
        self.events.remove(&handle);
        Ok(())
    }

    pub fn record_event(&mut self, handle: Handle, stream: Handle) -> Result {
        let (stream, device) = self.stream_for_work(stream)?;
        let event = self.event(handle)?;
        require(event.device == device, Error::INVALID_HANDLE)?;
        let captured_on = self.streams[&stream].capture.is_some().then_some(stream);
        let record = captured_on.is_none().then(|| {
            let time = Arc::default();
            (self.enqueue(stream, Operation::Mark(Arc::clone(&time))), time)
        });
        self.events.insert(handle, Event { record, captured_on, ..event });
        Ok(())
    }

    /// The one call on a stream or an event that is documented to need no current context.
    pub fn query_event(&mut self, handle: Handle) -> Result {
        require(self.event_outside_capture(handle)?.pending().is_none(), Error::NOT_READY)
    }

    pub fn synchronize_event(&mut self, handle: Handle) -> Result {
        self.current()?;
        let event = self.event_outside_capture(handle)?;
        self.devices[event.device].counts.syncs += 1;
        if let Some(point) = event.pending() {
            self.run_to(point);
        }
        self.healthy(event.device)
    }

    pub fn wait_for_event(&mut self, stream: Handle, event: Handle, flags: u32) -> Result {
        let (stream, _) = self.stream_for_work(stream)?;
        require(flags == 0, Error::INVALID_VALUE)?;
        let event = self.event(event)?;
        match event.captured_on {
            Some(own) if own == stream => return Ok(()),
            Some(_) => return Err(self.not_modelled("a capture that spans streams")),
            None => self.break_captures(Error::CAPTURE_ISOLATION, |other, _, _| other == stream)?,
        }
        if let Some(point) = event.pending() {
            self.enqueue(stream, Operation::Wait(point));
        }
        Ok(())
    }

    pub fn elapsed_ms(&mut self, start: Handle, end: Handle) -> Result<f32> {
        self.current()?;
        let start = self.event(start)?;
        let end = self.event(end)?;
        require(start.timed && end.timed && start.device == end.device, Error::INVALID_HANDLE)?;
        let ((_, start), (_, end)) = start.record.zip(end.record).ok_or(Error::INVALID_HANDLE)?;
        let (&start, &end) = start.get().zip(end.get()).ok_or(Error::NOT_READY)?;
        // Subtraction saturates, so one of the two terms is zero.
        Ok(((end - start).as_secs_f32() - (start - end).as_secs_f32()) * 1e3)
    }
}
