//! The driver's whole state, behind one lock, and what every call has in common.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard};

use crate::capture::Mode;
use crate::config::{Config, DEFAULT_MEMORY};
use crate::control::{Counts, Features};
use crate::error::{Error, Result, require};
use crate::event::Event;
use crate::memory::Memory;
use crate::module::Module;
use crate::stream::{Operation, Stream, Tick};

/// Names a context, stream, event, module, function, graph or allocation. No value is used
/// twice, and each carries its device, so that even a stale one is blamed on the right test.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Handle(pub u64);

impl Handle {
    pub const NULL: Self = Self(0);
    const DEVICE_SHIFT: u32 = 40;

    pub fn new(device: usize) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        Self((device as u64 + 1) << Self::DEVICE_SHIFT | SERIAL.fetch_add(1, Ordering::Relaxed))
    }

    pub fn device(self) -> Option<usize> {
        ((self.0 >> Self::DEVICE_SHIFT) as usize).checked_sub(1)
    }
}

/// Unlike `std::thread::current`, this still works while a thread is exiting.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Thread(u64);

impl Thread {
    pub fn current() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        thread_local!(static ID: Thread = Thread(NEXT.fetch_add(1, Ordering::Relaxed)));
        ID.with(|id| *id)
    }
}

/// A device and its primary context, which is the only kind of context here.
pub struct Device {
    /// Names the device in every process, whatever its ordinal there.
    pub identity: u64,
    pub features: Features,
    pub total_bytes: u64,
    pub context: Handle,
    pub retains: u32,
    /// The sticky error that a bad access leaves.
    pub fault: Option<Error>,
    pub counts: Counts,
    pub violations: Vec<String>,
}

/// An error to return once from a call that would have succeeded.
pub struct Failure {
    pub function: String,
    pub after: u32,
    pub error: Error,
    /// Only calls about this device, or calls about no device from this thread.
    pub scope: Option<(usize, Thread)>,
}

/// What a call is about, which decides whose injected failures it meets.
#[derive(Clone, Copy)]
pub enum About {
    /// The driver itself: such a call needs no `cuInit`.
    Driver,
    CurrentContext,
    Device(i32),
    Handle(Handle),
    Address(u64),
}

#[derive(Default)]
pub struct Driver {
    pub version: i32,
    pub corrupt: bool,
    pub slab_log: Option<PathBuf>,
    pub initialised: bool,
    pub devices: Vec<Device>,
    pub failures: Vec<Failure>,
    pub context_stacks: HashMap<Thread, Vec<usize>>,
    pub memory: Memory,
    pub streams: BTreeMap<Handle, Stream>,
    pub events: HashMap<Handle, Event>,
    /// Each memory pool's device.
    pub pools: HashMap<Handle, usize>,
    pub modules: HashMap<Handle, Module>,
    pub graphs: HashMap<Handle, Vec<Operation>>,
    /// Of the threads that are not in the default mode.
    pub capture_modes: HashMap<Thread, Mode>,
    pub clock: Tick,
    next_identity: u64,
    /// The call in progress, and its device.
    call: (&'static str, Option<usize>),
}

impl Driver {
    pub fn lock() -> MutexGuard<'static, Driver> {
        static DRIVER: LazyLock<Mutex<Driver>> =
            LazyLock::new(|| Mutex::new(Driver::new(Config::from_environment())));
        DRIVER.lock().expect("a panic in the driver aborts the process")
    }

    fn new(config: Config) -> Self {
        let mut driver = Self {
            version: config.driver_version,
            corrupt: config.corrupt,
            slab_log: config.slab_log,
            failures: config.failure.into_iter().collect(),
            next_identity: config.next_identity,
            ..Self::default()
        };
        for identity in config.visible {
            driver.add_device(identity, config.memory, config.features);
        }
        driver
    }

    pub fn add_spare_device(&mut self) -> usize {
        self.next_identity += 1;
        self.add_device(self.next_identity - 1, DEFAULT_MEMORY, Features::default())
    }

    fn add_device(&mut self, identity: u64, total_bytes: u64, features: Features) -> usize {
        let device = self.devices.len();
        self.devices.push(Device {
            identity,
            features,
            total_bytes,
            context: Handle::new(device),
            retains: 0,
            fault: None,
            counts: Counts::default(),
            violations: Vec::new(),
        });
        device
    }

    pub fn call(
        &mut self,
        function: &'static str,
        about: About,
        body: impl FnOnce(&mut Self) -> Result,
    ) -> Result {
        require(self.initialised || matches!(about, About::Driver), Error::NOT_INITIALIZED)?;
        let named = match about {
            About::Driver | About::CurrentContext => None,
            About::Device(ordinal) => usize::try_from(ordinal).ok(),
            About::Handle(handle) => handle.device(),
            About::Address(address) => self.memory.region_at(address).map(|(_, at)| at.device),
        };
        let device = named.filter(|&device| device < self.devices.len()).or(self.top_of_stack());
        self.call = (function, device);
        self.guard_captures(function, device)?;
        let Some(error) = self.due_failure(function, device) else { return body(self) };
        // When a real wait returns an error, the work that it waited for is over.
        if function.ends_with("Synchronize") {
            body(self)?;
        }
        Err(error)
    }

    fn due_failure(&mut self, function: &str, device: Option<usize>) -> Option<Error> {
        let mut due = None;
        self.failures.retain_mut(|failure| {
            let in_scope = failure.scope.is_none_or(|(owner, thread)| match device {
                Some(device) => device == owner,
                None => thread == Thread::current(),
            });
            if !in_scope || failure.function != function {
                return true;
            }
            if failure.after == 0 {
                due = Some(failure.error);
                return false;
            }
            failure.after -= 1;
            true
        });
        due
    }

    pub fn violation(&mut self, device: Option<usize>, message: String) {
        // One write, which other threads' output cannot split.
        let line = format!("stand-in violation: {message}\n");
        eprint!("{line}");
        if let Some(device) = device {
            self.devices[device].violations.push(message);
        }
    }

    /// Records that the call in progress is one that a real driver might let through or crash on.
    pub fn misuse(&mut self, what: &str) {
        let (function, device) = self.call;
        self.violation(device, format!("{function}: {what}"));
    }

    pub fn stale(&mut self, kind: &str) -> Error {
        self.misuse(&format!("the {kind} was destroyed, or never existed"));
        Error::INVALID_HANDLE
    }
}
