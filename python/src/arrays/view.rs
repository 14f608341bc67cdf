//! A caller's array, borrowed: where its elements lie, and of what type they are.

#![expect(unsafe_code, reason = "reads the descriptions and the memory of callers' arrays")]

use std::ffi::{c_char, c_int, c_void};
use std::fmt;
use std::ops::Range;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use smallvec::{SmallVec, smallvec};

use super::dlpack::{self, Loan};

/// One number for each axis. A `sample` makes dozens of these, so they stay off the heap.
pub type Axes<T> = SmallVec<[T; 4]>;

/// Where an array's memory is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Host,
    Cuda(u32),
    /// Another of DLPack's device types.
    Elsewhere(i32),
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Host => write!(formatter, "the host"),
            Self::Cuda(gpu) => write!(formatter, "cuda:{gpu}"),
            Self::Elsewhere(kind) => write!(formatter, "a device of DLPack type {kind}"),
        }
    }
}

/// An element's type. Those with a size give it in bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dtype {
    Int(u8),
    Uint(u8),
    Float(u8),
    Bool,
    Other(&'static str),
}

impl Dtype {
    pub fn bytes(self) -> usize {
        match self {
            Self::Int(bytes) | Self::Uint(bytes) | Self::Float(bytes) => bytes.into(),
            Self::Bool | Self::Other(_) => 1,
        }
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let bits = 8 * self.bytes();
        match self {
            Self::Int(_) => write!(formatter, "int{bits}"),
            Self::Uint(_) => write!(formatter, "uint{bits}"),
            Self::Float(_) => write!(formatter, "float{bits}"),
            Self::Bool => write!(formatter, "bool"),
            Self::Other(name) => write!(formatter, "{name}"),
        }
    }
}

/// An array whose memory stays allocated while this lives.
pub struct View {
    pub address: usize,
    pub place: Place,
    pub dtype: Dtype,
    pub shape: Axes<usize>,
    /// In bytes.
    pub strides: Axes<i64>,
    pub is_writable: bool,
    pub(super) _owner: Py<PyAny>,
}

/// NumPy's `PyArrayInterface`. The buffer protocol is not in the stable ABI before Python 3.11.
#[repr(C)]
struct NumpyInterface {
    two: c_int,
    axes: c_int,
    kind: c_char,
    bytes: c_int,
    flags: c_int,
    shape: *const isize,
    strides: *const isize,
    data: *mut c_void,
}

const NUMPY_NOT_SWAPPED: c_int = 0x200;
const NUMPY_WRITABLE: c_int = 0x400;

impl View {
    /// Borrows a NumPy array, a DLPack capsule or a [`Loan`].
    pub fn of(lent: &Bound<PyAny>) -> PyResult<Self> {
        if let Ok(capsule) = lent.cast::<PyCapsule>() {
            return dlpack::view(capsule);
        }
        if let Ok(loan) = lent.cast_exact::<Loan>() {
            return Loan::view(loan);
        }
        let capsule = lent.getattr(intern!(lent.py(), "__array_struct__"))?;
        let pointer = capsule.cast::<PyCapsule>()?.pointer_checked(None)?;
        // SAFETY: NumPy documents this as the capsule's content, and the capsule owns it.
        let array = unsafe { pointer.cast::<NumpyInterface>().as_ref() };
        // SAFETY: both lists have an entry for each axis.
        let axes =
            |list: *const isize| (0..array.axes as usize).map(move |at| unsafe { *list.add(at) });
        let dtype = match (array.kind as u8, array.bytes as u8) {
            _ if array.flags & NUMPY_NOT_SWAPPED == 0 => Dtype::Other("of another byte order"),
            (b'i', bytes) => Dtype::Int(bytes),
            (b'u', bytes) => Dtype::Uint(bytes),
            (b'f', bytes) => Dtype::Float(bytes),
            (b'b', _) => Dtype::Bool,
            _ => Dtype::Other("not of real numbers"),
        };
        Ok(Self {
            address: array.data.expose_provenance(),
            place: Place::Host,
            dtype,
            shape: axes(array.shape).map(|size| size as usize).collect(),
            strides: axes(array.strides).map(|stride| stride as i64).collect(),
            is_writable: array.flags & NUMPY_WRITABLE != 0,
            _owner: capsule.unbind(),
        })
    }

    /// Of a writable, row-major float32 array that was just made on the host.
    pub(super) fn of_new_floats(array: &Bound<PyAny>, address: usize, shape: &[usize]) -> Self {
        let mut strides = dlpack::row_major(shape);
        strides.iter_mut().for_each(|stride| *stride *= size_of::<f32>() as i64);
        let place = Place::Host;
        let dtype = Dtype::Float(4);
        let _owner = array.clone().unbind();
        Self { address, place, dtype, shape: shape.into(), strides, is_writable: true, _owner }
    }

    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether it is row-major, with no gaps.
    pub fn is_contiguous(&self) -> bool {
        let mut expected = self.dtype.bytes() as i64;
        let mut axes = self.shape.iter().zip(&self.strides).rev();
        self.count() == 0
            || axes.all(|(&size, &stride)| {
                let follows = size == 1 || stride == expected;
                expected = expected.saturating_mul(size as i64);
                follows
            })
    }

    pub fn is_aligned(&self) -> bool {
        let bytes = self.dtype.bytes();
        let mut axes = self.shape.iter().zip(&self.strides);
        self.count() == 0
            || self.address.is_multiple_of(bytes)
                && axes.all(|(&size, stride)| size == 1 || stride % bytes as i64 == 0)
    }

    /// From its lowest byte to its highest.
    pub fn extent(&self) -> Range<usize> {
        if self.count() == 0 {
            return 0..0;
        }
        let mut extent = self.address..self.address + self.dtype.bytes();
        for (&size, &stride) in self.shape.iter().zip(&self.strides) {
            let reach = (size - 1) * stride.unsigned_abs() as usize;
            if stride < 0 { extent.start -= reach } else { extent.end += reach }
        }
        extent
    }

    /// A copy of a host array's extent.
    pub fn extent_bytes(&self) -> Vec<u8> {
        assert!(self.place == Place::Host);
        // SAFETY: the extent is within one allocation, which the owner keeps.
        self.extent().map(|at| unsafe { *std::ptr::with_exposed_provenance(at) }).collect()
    }

    /// Repeats it along a new first axis, with no copy.
    pub fn broadcast(&mut self, times: usize) {
        self.shape.insert(0, times);
        self.strides.insert(0, 0);
    }

    /// Makes a contiguous array one of a single axis.
    pub fn flatten(&mut self) {
        assert!(self.is_contiguous());
        self.shape = smallvec![self.count()];
        self.strides = smallvec![self.dtype.bytes() as i64];
    }

    /// The sizes and strides of at most two axes, as those of exactly two.
    pub fn as_matrix(&self) -> ([usize; 2], [i64; 2]) {
        assert!(self.shape.len() <= 2);
        let size = |axis| self.shape.get(axis).copied().unwrap_or(1);
        let stride = |axis| self.strides.get(axis).copied().unwrap_or(0);
        ([size(0), size(1)], [stride(0), stride(1)])
    }

    /// The first rows of a host array of integers, or nothing for an array of another type.
    pub fn integers(&self, rows: usize) -> Vec<i64> {
        match self.dtype {
            Dtype::Int(1) => self.gather::<i8, _>(rows, i64::from),
            Dtype::Int(2) => self.gather::<i16, _>(rows, i64::from),
            Dtype::Int(4) => self.gather::<i32, _>(rows, i64::from),
            Dtype::Int(8) => self.gather::<i64, _>(rows, i64::from),
            Dtype::Uint(1) => self.gather::<u8, _>(rows, i64::from),
            Dtype::Uint(2) => self.gather::<u16, _>(rows, i64::from),
            Dtype::Uint(4) => self.gather::<u32, _>(rows, i64::from),
            Dtype::Uint(8) => self.gather(rows, |value: u64| value.try_into().unwrap_or(i64::MAX)),
            _ => Vec::new(),
        }
    }

    /// A host array of float32 or float64, or nothing for an array of another type.
    pub fn floats<U>(&self, convert: impl Fn(f64) -> U) -> Vec<U> {
        match self.dtype {
            Dtype::Float(4) => self.gather(usize::MAX, |value: f32| convert(value.into())),
            Dtype::Float(8) => self.gather(usize::MAX, convert),
            _ => Vec::new(),
        }
    }

    /// The first row of a host array of integers, float32 or float64.
    pub fn first_row(&self) -> Vec<f64> {
        match self.dtype {
            Dtype::Float(4) => self.gather::<f32, _>(1, f64::from),
            Dtype::Float(8) => self.gather(1, |value: f64| value),
            _ => self.integers(1).into_iter().map(|value| value as f64).collect(),
        }
    }

    /// Copies out rows in row-major order. It has at most two axes, and its elements are `T`s.
    fn gather<T: bytemuck::Pod, U>(&self, most_rows: usize, convert: impl Fn(T) -> U) -> Vec<U> {
        assert!(self.place == Place::Host && size_of::<T>() == self.dtype.bytes());
        if self.count() == 0 {
            return Vec::new();
        }
        let ([rows, columns], [row_stride, column_stride]) = self.as_matrix();
        let rows = rows.min(most_rows);
        let first = std::ptr::with_exposed_provenance::<T>(self.address);
        let read = |row: usize, column: usize| {
            let offset = row as i64 * row_stride + column as i64 * column_stride;
            // SAFETY: the indices are within the shape, and the owner keeps the memory.
            convert(unsafe { first.byte_offset(offset as isize).read_unaligned() })
        };
        match columns {
            1 => (0..rows).map(|row| read(row, 0)).collect(),
            _ => {
                let mut values = Vec::with_capacity(rows * columns);
                (0..rows).for_each(|row| values.extend((0..columns).map(|at| read(row, at))));
                values
            }
        }
    }

    /// The memory of a writable, contiguous float32 array on the host.
    ///
    /// # Safety
    /// No other slice of this memory exists.
    pub unsafe fn floats_mut(&mut self) -> &mut [f32] {
        if self.count() == 0 {
            return &mut [];
        }
        assert!(self.place == Place::Host && self.dtype == Dtype::Float(4) && self.is_writable);
        assert!(self.is_contiguous() && self.is_aligned());
        let first = std::ptr::with_exposed_provenance_mut(self.address);
        // SAFETY: it was just checked, the owner keeps the memory, and the caller has no other slice.
        unsafe { std::slice::from_raw_parts_mut(first, self.count()) }
    }
}
