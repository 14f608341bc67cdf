//! A caller's array as the kernel reads it: in place, of any type and with any strides.

use bytemuck::{Pod, Zeroable};

use crate::array::{Dtype, Location, View};

/// The types that the kernel reads, in the order of `Element` in `kernels/launch.cuh`.
const ELEMENTS: [Dtype; 10] = [
    Dtype::Float(4),
    Dtype::Float(8),
    Dtype::Int(8),
    Dtype::Uint(8),
    Dtype::Int(4),
    Dtype::Uint(4),
    Dtype::Int(2),
    Dtype::Uint(2),
    Dtype::Int(1),
    Dtype::Uint(1),
];

/// An array of one or two axes: `Input` in `kernels/launch.cuh`. The default is an absent one.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Input {
    /// The address of the value whose indices are zero, or zero for a constant.
    address: u64,
    /// Bytes from one value to the next on each axis, which may be zero or negative.
    strides: [i64; 2],
    /// What every row holds, in place of an array. It travels in the launch's parameters.
    constant: [f64; 3],
    element: u32,
    is_given: u32,
}

impl Input {
    /// An aligned array of numbers on the GPU, or one row on the host that stands for every row.
    pub fn of(view: &View) -> Self {
        if view.count() == 0 {
            return Self::default();
        }
        if view.location != Location::Host {
            return Self::strided(view.address as u64, view.dtype, view.as_matrix().1);
        }
        let mut input = Self::strided(0, view.dtype, [0; 2]);
        input.constant.iter_mut().zip(view.first_row()).for_each(|(ours, value)| *ours = value);
        input
    }

    pub(super) fn strided(address: u64, dtype: Dtype, strides: [i64; 2]) -> Self {
        let dtype = if dtype == Dtype::Bool { Dtype::Uint(1) } else { dtype };
        let element = ELEMENTS.iter().position(|&known| known == dtype);
        let element = element.expect("a call checks its inputs' types") as u32;
        Self { address, strides, constant: [0.0; 3], element, is_given: 1 }
    }
}

/// An array of floats with two or three axes: `Strided` in `kernels/strided.cuh`.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Strided {
    address: u64,
    strides: [i64; 3],
    is_double: u32,
    padding: u32,
}

impl Strided {
    /// An aligned array of float32 or float64 on the GPU.
    pub fn of(view: &View) -> Self {
        let is_double = (view.dtype == Dtype::Float(8)).into();
        Self { address: view.address as u64, strides: view.three_strides(), is_double, padding: 0 }
    }
}
