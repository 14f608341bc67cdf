//! Loading a kernel from PTX, and launching it.

#![expect(unsafe_code, reason = "calls the driver")]

use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUjit_option};
use motiondeck_shared::error::Result;

use super::driver::{Check, Context, Handle};

/// A kernel that takes one struct, and the module that holds it.
pub(super) struct Kernel {
    context: Context,
    module: Handle<sys::CUmod_st>,
    function: Handle<sys::CUfunc_st>,
}

impl Kernel {
    /// Has the driver compile PTX for the device.
    pub fn load(context: &Context, ptx: &str, name: &CStr) -> Result<Self> {
        let ptx = CString::new(ptx).expect("PTX is text");
        let mut module = null_mut();
        let mut log = [0u8; 4096];
        let mut options = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values = [log.as_mut_ptr().cast(), (log.len() - 1) as *mut c_void];
        context.enter(|| {
            let options = options.as_mut_ptr();
            let values = values.as_mut_ptr();
            // SAFETY: the PTX ends in a NUL, and the log is as long as its option says.
            let loaded = unsafe {
                sys::cuModuleLoadDataEx(&mut module, ptx.as_ptr().cast(), 2, options, values)
            };
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            loaded.check(format!("compile a kernel {}", log.trim()).trim_end())
        })?;
        let mut kernel =
            Self { context: context.clone(), module: Handle(module), function: Handle(null_mut()) };
        context.enter(|| {
            // SAFETY: the module was just loaded, and the name ends in a NUL.
            unsafe { sys::cuModuleGetFunction(&mut kernel.function.0, module, name.as_ptr()) }
                .check("find a kernel")
        })?;
        Ok(kernel)
    }

    /// Queues the kernel on a stream. The driver copies `arguments` before this returns.
    ///
    /// # Safety
    /// The context is current and the stream is of it. `arguments` is the kernel's one parameter,
    /// and the memory that it names is as the kernel expects until the stream has passed.
    pub unsafe fn launch(
        &self,
        stream: sys::CUstream,
        (blocks, threads): (u32, u32),
        arguments: &[u8],
    ) -> Result<()> {
        // This form, unlike `kernelParams`, tells the driver the size that we assume.
        let mut size = arguments.len();
        let mut extra = [
            sys::CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT as *mut c_void,
            arguments.as_ptr().cast_mut().cast(),
            sys::CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT as *mut c_void,
            (&raw mut size).cast(),
            sys::CU_LAUNCH_PARAM_END_AS_INT as *mut c_void,
        ];
        let function = self.function.0;
        let extra = extra.as_mut_ptr();
        // SAFETY: the caller vouches for the stream and the arguments.
        unsafe {
            sys::cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, null_mut(), extra)
        }
        .check("launch a kernel")
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        // SAFETY: it is unloaded once, after its owner has waited for every launch.
        self.context.dispose(|| unsafe { sys::cuModuleUnload(self.module.0) });
    }
}
