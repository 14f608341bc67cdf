//! A caller's array on the device, which the kernel reads as it is.

use bytemuck::{Pod, Zeroable};
use motiondeck_shared::error::Error;

/// The type of an input's values. `Element` in `kernels/launch.cuh` has the same order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "they are named for Rust's types")]
pub enum Element {
    #[default]
    F32,
    F64,
    I64,
    U64,
    I32,
    U32,
    I16,
    U16,
    I8,
    U8,
}

impl Element {
    /// The size of one value, which is also its alignment.
    pub fn bytes(self) -> usize {
        match self {
            Self::F64 | Self::I64 | Self::U64 => 8,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::I16 | Self::U16 => 2,
            Self::I8 | Self::U8 => 1,
        }
    }
}

/// An array of one or two axes. The default is an absent one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Input {
    /// Of the value whose indices are zero, as the device sees it. Zero if there is no array.
    pub address: u64,
    /// The type of the values.
    pub element: Element,
    /// Bytes from one value to the next on each axis, which may be zero or negative.
    pub strides: [i64; 2],
    /// What every row holds, in place of an array. It travels in the launch's parameters.
    pub constant: Option<[f64; 3]>,
}

/// `Input` in `kernels/launch.cuh`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct KernelInput {
    address: u64,
    strides: [i64; 2],
    constant: [f64; 3],
    element: u32,
    is_given: u32,
}

impl Input {
    /// An array in row-major order, with `width` values for each query.
    pub fn contiguous(address: u64, element: Element, width: usize) -> Self {
        let strides = [width * element.bytes(), element.bytes()].map(|bytes| bytes as i64);
        Self { address, element, strides, constant: None }
    }

    /// The same values, at most three, for every query.
    pub fn constant(element: Element, values: &[f64]) -> Self {
        let mut constant = [0.0; 3];
        constant[..values.len()].copy_from_slice(values);
        Self { element, constant: Some(constant), ..Self::default() }
    }

    pub(super) fn is_given(&self) -> bool {
        self.address != 0 || self.constant.is_some()
    }

    pub(super) fn check_integers(&self, name: &str) -> Result<(), Error> {
        if self.is_given() && matches!(self.element, Element::F32 | Element::F64) {
            return Err(Error::query(format!("`{name}` holds floats; give integers")));
        }
        Ok(())
    }

    /// Refuses misaligned values, since reading one would end the caller's whole CUDA context.
    pub(super) fn for_kernel(&self, name: &str, shape: [usize; 2]) -> Result<KernelInput, Error> {
        let Self { address, element, strides, constant } = *self;
        let bytes = element.bytes();
        let is_aligned = |axis: usize| shape[axis] < 2 || strides[axis] % bytes as i64 == 0;
        if address == 0 || (address.is_multiple_of(bytes as u64) && is_aligned(0) && is_aligned(1))
        {
            return Ok(KernelInput {
                address,
                strides,
                constant: constant.unwrap_or_default(),
                element: element as u32,
                is_given: self.is_given().into(),
            });
        }
        Err(Error::query(format!(
            "the values of `{name}` are not aligned to their size of {bytes} bytes; pass a copy"
        )))
    }
}
