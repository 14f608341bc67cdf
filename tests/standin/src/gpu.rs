//! A test's handle on a stand-in device of its own.
#![allow(unsafe_code)]

use std::path::PathBuf;
use std::sync::LazyLock;

use libloading::Library;

use crate::control::{Control, Counts, Features, SYMBOL};

/// Never unloaded. Its SONAME makes it the `libcuda.so` that cudarc finds from then on.
static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
    let path = Gpu::library_path();
    // SAFETY: the library is this crate, which runs nothing when it is loaded.
    unsafe { Library::new(&path) }.unwrap_or_else(|e| panic!("cannot load {path:?}: {e:?}"))
});

/// A device that no other test uses. Make it before anything calls cudarc.
///
/// Dropping it runs the work that is still pending, and panics if there are violations that
/// [`Gpu::violations`] has not taken. So declare it first, and it is dropped last.
pub struct Gpu {
    device: usize,
    control: &'static Control,
}

impl Gpu {
    /// Installs the driver, if this process has yet to, and adds a device with 1 GiB.
    #[allow(clippy::new_without_default, reason = "adding a device is no default value")]
    pub fn new() -> Self {
        // SAFETY: the symbol is a `Control`, and its library stays loaded.
        let control = unsafe { &**LIBRARY.get::<*const Control>(SYMBOL).expect("it is exported") };
        Self { device: (control.add_device)(), control }
    }

    /// Where Cargo put the shared library: beside the running test.
    pub fn library_path() -> PathBuf {
        let test = std::env::current_exe().expect("the test has a path");
        test.with_file_name(libloading::library_filename(env!("CARGO_CRATE_NAME")))
    }

    /// The `N` of `cuda:N`.
    pub fn ordinal(&self) -> u32 {
        self.device as u32
    }

    /// Reads the counters. It runs no pending work.
    pub fn counts(&self) -> Counts {
        (self.control.counts)(self.device)
    }

    /// Lets `after` calls of `function` (named without `_v2`) pass, and fails the next with `code`.
    ///
    /// Calls about this device count, from any thread. So do this thread's calls about no device.
    pub fn fail(&self, function: &str, after: u32, code: u32) {
        let exported = |suffix| {
            // SAFETY: the symbol is only looked up.
            unsafe { LIBRARY.get::<*const ()>(format!("{function}{suffix}")) }.is_ok()
        };
        let known = !function.ends_with("_v2") && (exported("") || exported("_v2"));
        assert!(known, "the stand-in has no function called {function}");
        (self.control.fail)(self.device, function, after, code);
    }

    /// Sets the device's total memory. What is already allocated stays.
    pub fn set_memory(&self, bytes: u64) {
        (self.control.set_memory)(self.device, bytes);
    }

    /// Takes abilities away, or gives them back.
    pub fn set_features(&self, features: Features) {
        (self.control.set_features)(self.device, features);
    }

    /// Takes the reports of misuse so far. It runs no pending work.
    pub fn violations(&self) -> Vec<String> {
        let mut messages = Vec::new();
        (self.control.take_violations)(self.device, &mut |message| messages.push(message.into()));
        messages
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        (self.control.retire)(self.device);
        let violations = self.violations();
        if !violations.is_empty() && !std::thread::panicking() {
            panic!("the stand-in driver was misused:\n{}", violations.join("\n"));
        }
    }
}
