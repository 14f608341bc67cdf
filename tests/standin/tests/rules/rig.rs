//! A device with a current context and a loaded kernel, and short names for the usual calls.

use std::ffi::{CStr, CString, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;

pub use cudarc::driver::sys::CUresult::*;
pub use cudarc::driver::sys::*;
pub use motiondeck_standin::Gpu;

pub const GRANULE: usize = 2 << 20;
pub const VALUES: [f32; 4] = [1.0, 2.0, 3.0, 4.0];
pub const LEGACY: CUstream = null_mut();

/// Declares `kernels/probe.cu`.
pub const PROBE: &str = ".version 8.0\n.target sm_70\n\
    .visible .entry copy_floats(\n.param .align 8 .b8 probe[16]\n)\n{ ret; }";

#[track_caller]
pub fn ok(result: CUresult) {
    assert_eq!(result, CUDA_SUCCESS);
}

/// What a call that must succeed writes through its pointer.
#[track_caller]
pub fn get<T>(call: impl FnOnce(*mut T) -> CUresult) -> T {
    let mut value = MaybeUninit::uninit();
    ok(call(value.as_mut_ptr()));
    unsafe { value.assume_init() }
}

/// Never releases its context, so that a test need not free what it makes.
pub struct Rig {
    pub gpu: Gpu,
    pub device: CUdevice,
    pub context: CUcontext,
    pub module: CUmodule,
    pub function: CUfunction,
}

impl Rig {
    pub fn new() -> Self {
        let gpu = Gpu::new();
        let device = gpu.ordinal() as CUdevice;
        unsafe {
            ok(cuInit(0));
            let context = get(|out| cuDevicePrimaryCtxRetain(out, device));
            ok(cuCtxSetCurrent(context));
            let module = load(PROBE).unwrap();
            let function = get(|out| cuModuleGetFunction(out, module, c"copy_floats".as_ptr()));
            Self { gpu, device, context, module, function }
        }
    }

    pub fn launch(&self, to: u64, from: u64, floats: u32, stream: CUstream) -> CUresult {
        self.launch_with(&[to, from], (floats, 1), stream)
    }

    pub fn launch_with(&self, argument: &[u64], shape: (u32, u32), stream: CUstream) -> CUresult {
        let size = size_of_val(argument);
        let mut extra = [1, argument.as_ptr() as usize, 2, &raw const size as usize, 0];
        let (blocks, threads) = shape;
        let extra = extra.as_mut_ptr().cast();
        unsafe {
            cuLaunchKernel(self.function, blocks, 1, 1, threads, 1, 1, 0, stream, null_mut(), extra)
        }
    }

    /// Copies four floats with the kernel, and waits.
    pub fn run(&self, to: u64, from: u64) -> CUresult {
        ok(self.launch(to, from, 4, LEGACY));
        unsafe { cuCtxSynchronize() }
    }

    #[track_caller]
    pub fn assert_violation(&self, text: &str) {
        let found = self.gpu.violations();
        assert!(matches!(&found[..], [only] if only.contains(text)), "{found:?}");
    }

    pub fn properties(&self) -> CUmemAllocationProp {
        let mut properties = MaybeUninit::<CUmemAllocationProp>::zeroed();
        unsafe {
            (*properties.as_mut_ptr()).type_ = CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
            (*properties.as_mut_ptr()).location = self.location();
            properties.assume_init()
        }
    }

    fn location(&self) -> CUmemLocation {
        CUmemLocation { type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: self.device }
    }

    pub fn create(&self, size: usize) -> CUmemGenericAllocationHandle {
        get(|out| unsafe { cuMemCreate(out, size, &self.properties(), 0) })
    }

    /// Maps a fresh granule, with no access yet.
    pub fn map(&self, at: u64) {
        let handle = self.create(GRANULE);
        unsafe {
            ok(cuMemMap(at, GRANULE, 0, handle, 0));
            ok(cuMemRelease(handle));
        }
    }

    pub fn allow(&self, at: u64, size: usize, flags: CUmemAccess_flags) -> CUresult {
        unsafe {
            cuMemSetAccess(at, size, &CUmemAccessDesc { location: self.location(), flags }, 1)
        }
    }

    pub fn map_for_use(&self, at: u64) {
        self.map(at);
        ok(self.allow(at, GRANULE, CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
    }
}

/// The module, or the error and its log.
pub fn load(ptx: &str) -> Result<CUmodule, (CUresult, String)> {
    let ptx = CString::new(ptx).unwrap();
    let mut module = null_mut();
    let mut log = [0u8; 256];
    let mut options =
        [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast(), log.len() as *mut c_void];
    let options = options.as_mut_ptr();
    let values = values.as_mut_ptr();
    match unsafe { cuModuleLoadDataEx(&mut module, ptx.as_ptr().cast(), 2, options, values) } {
        CUDA_SUCCESS => Ok(module),
        error => Err((error, CStr::from_bytes_until_nul(&log).unwrap().to_string_lossy().into())),
    }
}

pub fn stream() -> CUstream {
    get(|out| unsafe { cuStreamCreate(out, CUstream_flags::CU_STREAM_NON_BLOCKING as u32) })
}

pub fn recorded(stream: CUstream) -> CUevent {
    let event = get(|out| unsafe { cuEventCreate(out, 0) });
    ok(unsafe { cuEventRecord(event, stream) });
    event
}

pub fn reserve(granules: usize) -> u64 {
    get(|out| unsafe { cuMemAddressReserve(out, granules * GRANULE, 0, 0, 0) })
}

/// Room for four floats on the device.
pub fn fresh() -> u64 {
    get(|out| unsafe { cuMemAlloc_v2(out, 16) })
}

pub fn filled() -> u64 {
    let address = fresh();
    upload(address, VALUES);
    address
}

pub fn upload(to: u64, values: [f32; 4]) {
    unsafe {
        ok(cuMemcpyHtoD_v2(to, values.as_ptr().cast(), 16));
        ok(cuStreamSynchronize(LEGACY));
    }
}

pub fn download(from: u64) -> [f32; 4] {
    get(|out: *mut [f32; 4]| unsafe { cuMemcpyDtoH_v2(out.cast(), from, 16) })
}

pub fn is_poison(values: [f32; 4]) -> bool {
    values.iter().all(|value| value.is_nan())
}

/// Four floats of mapped, pinned host memory.
#[derive(Clone, Copy)]
pub struct Pinned(pub *mut c_void);

impl Pinned {
    pub fn new() -> Self {
        Self(get(|out| unsafe { cuMemHostAlloc(out, 16, CU_MEMHOSTALLOC_DEVICEMAP) }))
    }

    pub fn address(self) -> u64 {
        get(|out| unsafe { cuMemHostGetDevicePointer_v2(out, self.0, 0) })
    }

    pub fn read(self) -> [f32; 4] {
        unsafe { *self.0.cast() }
    }

    pub fn write(self, values: [f32; 4]) {
        unsafe { *self.0.cast() = values };
    }
}
