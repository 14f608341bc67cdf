//! The driver's result codes.

use std::ffi::CStr;

/// A `CUresult`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error(pub u32);

pub type Result<T = ()> = std::result::Result<T, Error>;

impl Error {
    pub const INVALID_VALUE: Self = Self(1);
    pub const OUT_OF_MEMORY: Self = Self(2);
    pub const NOT_INITIALIZED: Self = Self(3);
    pub const DEVICE_UNAVAILABLE: Self = Self(46);
    pub const NO_DEVICE: Self = Self(100);
    pub const INVALID_DEVICE: Self = Self(101);
    pub const INVALID_CONTEXT: Self = Self(201);
    pub const INVALID_PTX: Self = Self(218);
    pub const UNSUPPORTED_PTX_VERSION: Self = Self(222);
    pub const INVALID_HANDLE: Self = Self(400);
    pub const ILLEGAL_STATE: Self = Self(401);
    pub const NOT_FOUND: Self = Self(500);
    pub const NOT_READY: Self = Self(600);
    pub const ILLEGAL_ADDRESS: Self = Self(700);
    pub const CONTEXT_IS_DESTROYED: Self = Self(709);
    pub const MISALIGNED_ADDRESS: Self = Self(716);
    pub const NOT_SUPPORTED: Self = Self(801);
    pub const CAPTURE_UNSUPPORTED: Self = Self(900);
    pub const CAPTURE_INVALIDATED: Self = Self(901);
    pub const CAPTURE_ISOLATION: Self = Self(905);
    pub const CAPTURE_IMPLICIT: Self = Self(906);
    pub const CAPTURED_EVENT: Self = Self(907);
    pub const CAPTURE_WRONG_THREAD: Self = Self(908);

    /// The name and description of a code that the stand-in returns, or that is worth injecting.
    pub fn describe(self) -> Result<(&'static CStr, &'static CStr)> {
        Ok(match self.0 {
            0 => (c"CUDA_SUCCESS", c"no error"),
            1 => (c"CUDA_ERROR_INVALID_VALUE", c"invalid argument"),
            2 => (c"CUDA_ERROR_OUT_OF_MEMORY", c"out of memory"),
            3 => (c"CUDA_ERROR_NOT_INITIALIZED", c"initialization error"),
            4 => (c"CUDA_ERROR_DEINITIALIZED", c"driver shutting down"),
            34 => (c"CUDA_ERROR_STUB_LIBRARY", c"the driver is a stub library"),
            46 => (c"CUDA_ERROR_DEVICE_UNAVAILABLE", c"the device is busy or unavailable"),
            100 => (c"CUDA_ERROR_NO_DEVICE", c"no CUDA-capable device is detected"),
            101 => (c"CUDA_ERROR_INVALID_DEVICE", c"invalid device ordinal"),
            201 => (c"CUDA_ERROR_INVALID_CONTEXT", c"invalid device context"),
            209 => (c"CUDA_ERROR_NO_BINARY_FOR_GPU", c"no kernel image suits the device"),
            214 => (c"CUDA_ERROR_ECC_UNCORRECTABLE", c"uncorrectable ECC error"),
            218 => (c"CUDA_ERROR_INVALID_PTX", c"a PTX JIT compilation failed"),
            221 => (c"CUDA_ERROR_JIT_COMPILER_NOT_FOUND", c"PTX JIT compiler not found"),
            222 => (c"CUDA_ERROR_UNSUPPORTED_PTX_VERSION", c"the PTX is newer than the driver"),
            400 => (c"CUDA_ERROR_INVALID_HANDLE", c"invalid resource handle"),
            401 => (c"CUDA_ERROR_ILLEGAL_STATE", c"not possible in the present state"),
            500 => (c"CUDA_ERROR_NOT_FOUND", c"named symbol not found"),
            600 => (c"CUDA_ERROR_NOT_READY", c"device not ready"),
            700 => (c"CUDA_ERROR_ILLEGAL_ADDRESS", c"illegal memory access"),
            701 => (c"CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES", c"too many resources for a launch"),
            709 => (c"CUDA_ERROR_CONTEXT_IS_DESTROYED", c"context is destroyed"),
            716 => (c"CUDA_ERROR_MISALIGNED_ADDRESS", c"misaligned address"),
            719 => (c"CUDA_ERROR_LAUNCH_FAILED", c"unspecified launch failure"),
            801 => (c"CUDA_ERROR_NOT_SUPPORTED", c"operation not supported"),
            803 => (c"CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", c"the kernel module does not match"),
            900 => (c"CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", c"not permitted during a capture"),
            901 => (c"CUDA_ERROR_STREAM_CAPTURE_INVALIDATED", c"an error ended the capture"),
            905 => (c"CUDA_ERROR_STREAM_CAPTURE_ISOLATION", c"a wait would leave the capture"),
            906 => (c"CUDA_ERROR_STREAM_CAPTURE_IMPLICIT", c"the legacy stream meets a capture"),
            907 => (c"CUDA_ERROR_CAPTURED_EVENT", c"the event was recorded in a capture"),
            908 => (c"CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD", c"another thread began the capture"),
            999 => (c"CUDA_ERROR_UNKNOWN", c"unknown error"),
            _ => return Err(Self::INVALID_VALUE),
        })
    }
}

pub fn require(condition: bool, otherwise: Error) -> Result {
    if condition { Ok(()) } else { Err(otherwise) }
}
