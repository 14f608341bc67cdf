//! Devices, their primary contexts, and each thread's stack of current contexts.

use crate::driver::{Driver, Handle, Thread};
use crate::error::{Error, Result, require};

pub const COMPUTE_CAPABILITY: (u32, u32) = (8, 0);
pub const MAX_BLOCK_SIZE: u32 = 1024;

impl Driver {
    pub fn init(&mut self, flags: u32) -> Result {
        require(flags == 0, Error::INVALID_VALUE)?;
        require(!self.devices.is_empty(), Error::NO_DEVICE)?;
        self.initialised = true;
        Ok(())
    }

    pub fn device(&self, ordinal: i32) -> Result<usize> {
        let device = usize::try_from(ordinal).ok().filter(|&device| device < self.devices.len());
        device.ok_or(Error::INVALID_DEVICE)
    }

    pub fn attribute(&mut self, attribute: u32, ordinal: i32) -> Result<i32> {
        const MAX_THREADS_PER_BLOCK: u32 = 1;
        const CAN_MAP_HOST_MEMORY: u32 = 19;
        const UNIFIED_ADDRESSING: u32 = 41;
        const COMPUTE_CAPABILITY_MAJOR: u32 = 75;
        const COMPUTE_CAPABILITY_MINOR: u32 = 76;
        const VIRTUAL_MEMORY_MANAGEMENT: u32 = 102;
        const EXPORTS_FILE_DESCRIPTORS: u32 = 103;
        const MEMORY_POOLS: u32 = 115;
        let features = self.devices[self.device(ordinal)?].features;
        match attribute {
            MAX_THREADS_PER_BLOCK => Ok(MAX_BLOCK_SIZE as i32),
            COMPUTE_CAPABILITY_MAJOR => Ok(COMPUTE_CAPABILITY.0 as i32),
            COMPUTE_CAPABILITY_MINOR => Ok(COMPUTE_CAPABILITY.1 as i32),
            CAN_MAP_HOST_MEMORY | UNIFIED_ADDRESSING | VIRTUAL_MEMORY_MANAGEMENT => Ok(1),
            EXPORTS_FILE_DESCRIPTORS => Ok(features.exports.into()),
            MEMORY_POOLS => Ok(features.pools.into()),
            _ => Err(self.not_modelled(&format!("attribute {attribute}"))),
        }
    }

    /// Refuses what a real driver offers, rather than guess at its behaviour.
    pub fn not_modelled(&mut self, what: &str) -> Error {
        self.misuse(&format!("the stand-in does not model {what}"));
        Error::NOT_SUPPORTED
    }

    pub fn retain_context(&mut self, ordinal: i32) -> Result<Handle> {
        let device = self.device(ordinal)?;
        require(self.devices[device].features.available, Error::DEVICE_UNAVAILABLE)?;
        self.devices[device].retains += 1;
        Ok(self.devices[device].context)
    }

    pub fn release_context(&mut self, ordinal: i32) -> Result {
        let device = self.device(ordinal)?;
        let retains = &mut self.devices[device].retains;
        *retains = retains.checked_sub(1).ok_or(Error::INVALID_CONTEXT)?;
        if *retains == 0 {
            self.reset_context(device);
        }
        Ok(())
    }

    /// Destroys what the context owns. Reservations and their mappings belong to the process.
    fn reset_context(&mut self, device: usize) {
        self.drain(device);
        let leaks = self.context_handles(device) + self.free_context_memory(device);
        self.streams.retain(|_, stream| stream.device != device);
        self.events.retain(|_, event| event.device != device);
        self.modules.retain(|_, module| module.device != device);
        // After a fault nothing can be freed, so what is left is no one's mistake.
        if leaks > 0 && self.devices[device].fault.is_none() {
            self.misuse(&format!(
                "{leaks} streams, events, modules or allocations are still alive, \
                 and would leak where a trainer also retains the context"
            ));
        }
    }

    /// Counts the streams, events and modules that callers have yet to destroy.
    pub fn context_handles(&self, device: usize) -> usize {
        let streams = self.streams.values().filter(|stream| stream.is_created());
        (streams.map(|stream| stream.device))
            .chain(self.events.values().map(|event| event.device))
            .chain(self.modules.values().map(|module| module.device))
            .filter(|&owner| owner == device)
            .count()
    }

    pub fn top_of_stack(&self) -> Option<usize> {
        self.context_stacks.get(&Thread::current())?.last().copied()
    }

    pub fn current_context(&self) -> Handle {
        self.top_of_stack().map_or(Handle::NULL, |device| self.devices[device].context)
    }

    /// The device of this thread's current context, which must be usable.
    pub fn current(&self) -> Result<usize> {
        let device = self.top_of_stack().ok_or(Error::INVALID_CONTEXT)?;
        require(self.devices[device].retains > 0, Error::CONTEXT_IS_DESTROYED)?;
        self.healthy(device)?;
        Ok(device)
    }

    pub fn healthy(&self, device: usize) -> Result {
        self.devices[device].fault.map_or(Ok(()), Err)
    }

    fn device_of_context(&self, context: Handle) -> Result<usize> {
        let owns = |&device: &usize| self.devices.get(device).is_some_and(|d| d.context == context);
        context.device().filter(owns).ok_or(Error::INVALID_CONTEXT)
    }

    pub fn push_context(&mut self, context: Handle) -> Result {
        let device = self.device_of_context(context)?;
        self.context_stacks.entry(Thread::current()).or_default().push(device);
        Ok(())
    }

    pub fn pop_context(&mut self) -> Result<Handle> {
        let thread = Thread::current();
        let stack = self.context_stacks.get_mut(&thread).ok_or(Error::INVALID_CONTEXT)?;
        let device = stack.pop().expect("empty stacks are removed");
        if stack.is_empty() {
            self.context_stacks.remove(&thread);
        }
        Ok(self.devices[device].context)
    }

    /// Replaces the top of the stack. The null context pops it.
    pub fn set_context(&mut self, context: Handle) -> Result {
        if context != Handle::NULL {
            self.device_of_context(context)?;
        }
        if self.top_of_stack().is_some() {
            self.pop_context()?;
        }
        if context == Handle::NULL { Ok(()) } else { self.push_context(context) }
    }

    /// No mode allows this while any stream of the context is capturing.
    pub fn synchronize_context(&mut self) -> Result {
        let device = self.current()?;
        self.break_captures(Error::CAPTURE_UNSUPPORTED, |_, stream, _| stream.device == device)?;
        self.devices[device].counts.syncs += 1;
        self.drain(device);
        self.healthy(device)
    }
}
