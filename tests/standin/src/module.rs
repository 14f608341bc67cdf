//! Modules and launches. The PTX says what a kernel takes, and its C++ twin does the work.

use std::collections::HashMap;

use crate::context::{COMPUTE_CAPABILITY, MAX_BLOCK_SIZE};
use crate::driver::{Driver, Handle};
use crate::error::{Error, Result, require};
use crate::kernel::{Kernel, Launch};
use crate::ptx::{Entry, Ptx, newest_version};
use crate::stream::Operation;

/// The most that a kernel's arguments may take before CUDA 12.1.
const MAX_ARGUMENT_SIZE: usize = 4096;

pub struct Module {
    pub device: usize,
    functions: HashMap<Handle, Entry>,
}

pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
}

impl Driver {
    /// Says in `log` why the PTX is refused.
    pub fn load_module(&mut self, text: &str, log: &mut String) -> Result<Handle> {
        let device = self.current()?;
        let ptx = self.compile(text).map_err(|(error, reason)| {
            *log = format!("stand-in: {reason}");
            error
        })?;
        let functions = ptx.entries.into_iter().map(|entry| (Handle::new(device), entry)).collect();
        let handle = Handle::new(device);
        self.modules.insert(handle, Module { device, functions });
        Ok(handle)
    }

    fn compile(&self, text: &str) -> std::result::Result<Ptx, (Error, String)> {
        let invalid = |reason: String| (Error::INVALID_PTX, reason);
        let ptx = Ptx::parse(text).ok_or_else(|| invalid("this is not PTX".into()))?;
        let (major, minor) = ptx.version;
        let newest = newest_version(self.version);
        if ptx.version > newest {
            let reason = format!("PTX {major}.{minor} is newer than {}.{}", newest.0, newest.1);
            return Err((Error::UNSUPPORTED_PTX_VERSION, reason));
        }
        if ptx.target > COMPUTE_CAPABILITY.0 * 10 + COMPUTE_CAPABILITY.1 {
            return Err(invalid(format!("sm_{} is newer than the device", ptx.target)));
        }
        for entry in &ptx.entries {
            let name = &entry.name;
            let declared = entry.argument_size();
            let kernel = Kernel::find(name)
                .ok_or_else(|| invalid(format!("kernels/kernels.cpp does not list {name}")))?;
            if declared > MAX_ARGUMENT_SIZE {
                return Err(invalid(format!("{name} takes over {MAX_ARGUMENT_SIZE} bytes")));
            }
            if declared != kernel.argument_size {
                return Err(invalid(format!(
                    "{name} takes {declared} bytes in the PTX but {} in its source; \
                     run scripts/ptx.py",
                    kernel.argument_size
                )));
            }
        }
        Ok(ptx)
    }

    fn module(&mut self, handle: Handle) -> Result<&Module> {
        let current = self.current()?;
        let device = self.modules.get(&handle).map(|module| module.device);
        require(device.ok_or_else(|| self.stale("module"))? == current, Error::INVALID_HANDLE)?;
        Ok(&self.modules[&handle])
    }

    pub fn function(&mut self, module: Handle, name: &str) -> Result<Handle> {
        let found = self.module(module)?.functions.iter().find(|(_, entry)| entry.name == name);
        found.map(|(&handle, _)| handle).ok_or(Error::NOT_FOUND)
    }

    pub fn unload_module(&mut self, handle: Handle) -> Result {
        self.module(handle)?;
        let module = self.modules.remove(&handle).expect("just found");
        if self.pending_launches().any(|launch| module.functions.contains_key(&launch.function)) {
            self.misuse("a launch of one of the module's kernels is still pending");
        }
        Ok(())
    }

    pub fn entry(&mut self, function: Handle) -> Result<Entry> {
        let entry = self.modules.values().find_map(|module| module.functions.get(&function));
        entry.cloned().ok_or_else(|| self.stale("function's module"))
    }

    /// `pack` copies the caller's arguments into one buffer.
    pub fn launch(
        &mut self,
        function: Handle,
        shape: Shape,
        stream: Handle,
        pack: impl FnOnce(&Entry) -> Result<Vec<u8>>,
    ) -> Result {
        let (stream, device) = self.stream_for_work(stream)?;
        let entry = self.entry(function)?;
        let one_context = device == self.current()? && function.device() == Some(device);
        require(one_context, Error::INVALID_HANDLE)?;

        require(!shape.grid.contains(&0) && !shape.block.contains(&0), Error::INVALID_VALUE)?;
        let Shape { grid: [blocks, 1, 1], block: [block_size, 1, 1], shared_bytes: 0 } = shape
        else {
            return Err(self.not_modelled("shared memory, or more than one dimension"));
        };
        let max_block_size = entry.max_block_size.unwrap_or(MAX_BLOCK_SIZE);
        require(blocks <= i32::MAX as u32 && block_size <= max_block_size, Error::INVALID_VALUE)?;

        let argument = pack(&entry)?;
        let given = argument.len();
        let declared = entry.argument_size();
        if given != declared {
            self.misuse(&format!("{} takes {declared} bytes, but got {given}", entry.name));
            return Err(Error::INVALID_VALUE);
        }
        let kernel = Kernel::find(&entry.name).expect("checked when the module was loaded");
        let launch =
            Launch { function, kernel, blocks, block_size, argument, corrupt: self.corrupt };
        self.devices[device].counts.launches += 1;
        self.enqueue(stream, Operation::Launch(launch));
        Ok(())
    }
}
