//! A caller's array, on the host or on a GPU: where its elements lie, and of what type they are.

#![expect(unsafe_code, reason = "reads and writes the memory of callers' arrays")]

use std::any::Any;
use std::fmt;
use std::ops::{Deref, Range};
use std::sync::Arc;

use bytemuck::Pod;
use motiondeck_shared::error::{Error, Limit, Result};
use motiondeck_shared::strided::{Floats, Strided};
use smallvec::SmallVec;

/// One number for each axis. A `sample` makes dozens of these, so they stay off the heap.
pub type Axes<T> = SmallVec<[T; 4]>;

/// Where an array's memory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    /// Host memory.
    Host,
    /// The memory of the GPU with this number.
    Cuda(u32),
    /// Another of DLPack's device types.
    Other(i32),
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Host => write!(formatter, "the host"),
            Self::Cuda(gpu) => write!(formatter, "cuda:{gpu}"),
            Self::Other(kind) => write!(formatter, "a device of DLPack type {kind}"),
        }
    }
}

/// An element's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dtype {
    /// A signed integer of this many bytes.
    Int(u8),
    /// An unsigned integer of this many bytes.
    Uint(u8),
    /// A float of this many bytes.
    Float(u8),
    /// One byte that is 0 or 1.
    Bool,
    /// A type that motiondeck does not read, with words that describe it.
    Other(&'static str),
}

impl Dtype {
    /// The size of one element.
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

/// A Rust type that an array's elements can have.
pub trait Element: Pod + Send + Sync {
    /// The element type, as a value.
    const DTYPE: Dtype;
}

macro_rules! elements {
    ($kind:ident: $($type:ty),+) => {$(
        impl Element for $type {
            const DTYPE: Dtype = Dtype::$kind(size_of::<$type>() as u8);
        }
    )+};
}
elements!(Int: i8, i16, i32, i64);
elements!(Uint: u8, u16, u32, u64);
elements!(Float: f32, f64);

/// The description of a strided array, which keeps no memory alive.
#[derive(Clone, Debug)]
pub struct RawArray {
    /// The address of the element whose indices are zero.
    pub address: usize,
    /// Which memory the address is in.
    pub location: Location,
    /// The elements' type.
    pub dtype: Dtype,
    /// The size of each axis.
    pub shape: Axes<usize>,
    /// Bytes from one element to the next on each axis, which may be zero or negative.
    pub strides: Axes<i64>,
    /// Whether the array may be an output.
    pub is_writable: bool,
}

impl RawArray {
    /// A writable array in row-major order.
    pub fn contiguous(address: usize, location: Location, dtype: Dtype, shape: &[usize]) -> Self {
        let stride = |next: usize| (shape[next..].iter().product::<usize>() * dtype.bytes()) as i64;
        let strides = (1..=shape.len()).map(stride).collect();
        Self { address, location, dtype, shape: shape.into(), strides, is_writable: true }
    }

    /// How many elements there are.
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether the array is row-major, with no gaps.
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

    /// Whether every element's address is a multiple of its size.
    pub fn is_aligned(&self) -> bool {
        let bytes = self.dtype.bytes();
        let mut axes = self.shape.iter().zip(&self.strides);
        self.count() == 0
            || self.address.is_multiple_of(bytes)
                && axes.all(|(&size, stride)| size == 1 || stride % bytes as i64 == 0)
    }

    /// The addresses from the array's lowest byte to its highest.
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

    /// Whether the two arrays' [extents](Self::extent) meet.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let [ours, theirs] = [self.extent(), other.extent()];
        ours.start < theirs.end && theirs.start < ours.end
    }

    /// Fails unless a call that runs at `location` can read the array in place.
    pub(crate) fn check_readable(&self, name: &str, location: Location) -> Result<()> {
        if self.location != location {
            return Err(Error::query(format!(
                "`{name}` is on {} and the other arrays are on {location}; move it there",
                self.location
            )));
        }
        if !self.is_aligned() {
            return Err(Error::query(format!(
                "the values of `{name}` are not aligned to their size of {} bytes; pass a copy",
                self.dtype.bytes()
            )));
        }
        Ok(())
    }

    /// Fails unless the array is of float32 or float64, of this shape, and readable at `location`.
    pub(crate) fn check_floats(
        &self,
        name: &str,
        shape: &[usize],
        location: Location,
    ) -> Result<()> {
        if self.shape[..] != *shape {
            let why = format!("`{name}` has the shape {:?}; give {shape:?}", self.shape);
            return Err(Error::query(why));
        }
        if !matches!(self.dtype, Dtype::Float(4 | 8)) {
            let why = format!("`{name}` is {}; give float32 or float64", self.dtype);
            return Err(Error::query(why));
        }
        self.check_readable(name, location)
    }

    /// The strides of at most three axes, as those of exactly three.
    pub(crate) fn three_strides(&self) -> [i64; 3] {
        assert!(self.shape.len() <= 3);
        [0, 1, 2].map(|axis| self.strides.get(axis).copied().unwrap_or(0))
    }

    /// The sizes and strides of at most two axes, as those of exactly two.
    pub fn as_matrix(&self) -> ([usize; 2], [i64; 2]) {
        assert!(self.shape.len() <= 2);
        let size = |axis| self.shape.get(axis).copied().unwrap_or(1);
        let stride = |axis| self.strides.get(axis).copied().unwrap_or(0);
        ([size(0), size(1)], [stride(0), stride(1)])
    }
}

/// An array whose memory stays allocated while the view or a clone of it lives.
#[derive(Clone)]
pub struct View {
    array: RawArray,
    _owner: Arc<dyn Any + Send + Sync>,
}

impl Deref for View {
    type Target = RawArray;

    fn deref(&self) -> &RawArray {
        &self.array
    }
}

impl View {
    /// A view of any memory, such as another library's tensor.
    ///
    /// # Safety
    /// `array` describes one allocation, with a stride for each axis, that lives as long as `owner`.
    pub unsafe fn new(array: RawArray, owner: impl Any + Send + Sync) -> Self {
        Self { array, _owner: Arc::new(owner) }
    }

    /// A row-major array on the host.
    ///
    /// # Panics
    /// If there are not as many values as the shape says.
    pub fn from_vec<T: Element>(mut values: Vec<T>, shape: &[usize]) -> Self {
        let count = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size));
        assert!(count == Some(values.len()) && size_of::<T>() == T::DTYPE.bytes());
        let address = values.as_mut_ptr().expose_provenance();
        // SAFETY: the vector has those elements, and moving it does not move them.
        unsafe { Self::new(RawArray::contiguous(address, Location::Host, T::DTYPE, shape), values) }
    }

    /// A row-major array on the host, from the bytes of its elements.
    pub(crate) fn from_bytes(bytes: Vec<u8>, dtype: Dtype, shape: &[usize]) -> Self {
        let count = shape.iter().product();
        let mut view = Self::from_vec(bytes, &[count, dtype.bytes()]);
        view.array = RawArray::contiguous(view.address, Location::Host, dtype, shape);
        view
    }

    /// A contiguous copy of a host array of at most one axis.
    pub(crate) fn to_packed(&self) -> Result<Self> {
        assert!(self.location == Location::Host && self.shape.len() <= 1);
        let mut bytes = self.clone();
        bytes.array.dtype = Dtype::Uint(1);
        bytes.array.shape.push(self.dtype.bytes());
        bytes.array.strides.push(1);
        let packed = if self.is_contiguous() {
            self.extent_bytes()
        } else {
            bytes.gather(usize::MAX, |byte: u8| byte)?
        };
        Ok(Self::from_bytes(packed, self.dtype, &self.shape))
    }

    /// A copy of a host array's [extent](RawArray::extent).
    pub fn extent_bytes(&self) -> Vec<u8> {
        assert!(self.location == Location::Host);
        // SAFETY: the extent is within one allocation, which the owner keeps.
        self.extent().map(|at| unsafe { *std::ptr::with_exposed_provenance(at) }).collect()
    }

    /// Repeats the array along a new first axis, with no copy.
    pub fn broadcast(&mut self, times: usize) {
        self.array.shape.insert(0, times);
        self.array.strides.insert(0, 0);
    }

    /// The first rows of a host array of integers or booleans, or nothing for an array of another type.
    pub fn integers(&self, rows: usize) -> Result<Vec<i64>> {
        match self.dtype {
            Dtype::Int(1) => self.gather::<i8, _>(rows, i64::from),
            Dtype::Int(2) => self.gather::<i16, _>(rows, i64::from),
            Dtype::Int(4) => self.gather::<i32, _>(rows, i64::from),
            Dtype::Int(8) => self.gather::<i64, _>(rows, i64::from),
            Dtype::Uint(1) | Dtype::Bool => self.gather::<u8, _>(rows, i64::from),
            Dtype::Uint(2) => self.gather::<u16, _>(rows, i64::from),
            Dtype::Uint(4) => self.gather::<u32, _>(rows, i64::from),
            Dtype::Uint(8) => self.gather(rows, |value: u64| value.try_into().unwrap_or(i64::MAX)),
            _ => Ok(Vec::new()),
        }
    }

    /// A host array of float32 or float64, or nothing for an array of another type.
    pub fn floats<U>(&self, convert: impl Fn(f64) -> U) -> Result<Vec<U>> {
        match self.dtype {
            Dtype::Float(4) => self.gather(usize::MAX, |value: f32| convert(value.into())),
            Dtype::Float(8) => self.gather(usize::MAX, convert),
            _ => Ok(Vec::new()),
        }
    }

    /// The first row of a host array of integers, float32 or float64.
    pub(crate) fn first_row(&self) -> Vec<f64> {
        let row = match self.dtype {
            Dtype::Float(4) => self.gather::<f32, _>(1, f64::from),
            Dtype::Float(8) => self.gather(1, |value: f64| value),
            _ => self.integers(1).map(|row| row.into_iter().map(|value| value as f64).collect()),
        };
        row.expect("one row of an input has at most three values")
    }

    /// Copies out rows in row-major order. The array has at most two axes, and its elements are `T`s.
    fn gather<T: Pod, U>(&self, most_rows: usize, convert: impl Fn(T) -> U) -> Result<Vec<U>> {
        assert!(self.location == Location::Host && size_of::<T>() == self.dtype.bytes());
        if self.count() == 0 {
            return Ok(Vec::new());
        }
        let ([rows, columns], [row_stride, column_stride]) = self.as_matrix();
        let rows = rows.min(most_rows);
        let first = std::ptr::with_exposed_provenance::<T>(self.address);
        let read = |row: usize, column: usize| {
            let offset = row as i64 * row_stride + column as i64 * column_stride;
            // SAFETY: the indices are within the shape, and the owner keeps the memory.
            convert(unsafe { first.byte_offset(offset as isize).read_unaligned() })
        };
        // An array with a stride of zero may stand for more elements than memory holds.
        let mut values = Vec::new();
        values.try_reserve_exact(rows.saturating_mul(columns)).map_err(|_| {
            let why = format!("there is no memory to copy {rows} rows of an array; pass fewer");
            Error::Budget(why.into(), Limit::Host)
        })?;
        match columns {
            1 => values.extend((0..rows).map(|row| read(row, 0))),
            _ => (0..rows).for_each(|row| values.extend((0..columns).map(|at| read(row, at)))),
        }
        Ok(values)
    }

    /// A host array that has passed [`RawArray::check_floats`], in place.
    ///
    /// # Safety
    /// Nothing writes to the array's extent while the result lives.
    pub(crate) unsafe fn strided(&self) -> Strided<'_> {
        let bytes = self.dtype.bytes();
        // SAFETY: the contracts are the same.
        let values = unsafe {
            if bytes == 8 { Floats::F64(self.extent_as()) } else { Floats::F32(self.extent_as()) }
        };
        let first = (self.address - self.extent().start) / bytes;
        let strides = self.three_strides().map(|stride| stride as isize / bytes as isize);
        Strided { values, first, strides }
    }

    /// The [extent](RawArray::extent) of an aligned host array of `T`s.
    ///
    /// # Safety
    /// Nothing writes to it while the result lives.
    pub(crate) unsafe fn extent_as<T: Element>(&self) -> &[T] {
        if self.count() == 0 {
            return &[];
        }
        assert!(self.location == Location::Host && self.dtype == T::DTYPE && self.is_aligned());
        let extent = self.extent();
        let first = std::ptr::with_exposed_provenance(extent.start);
        // SAFETY: the extent is within one allocation, which the owner keeps and nothing writes.
        unsafe { std::slice::from_raw_parts(first, extent.len() / size_of::<T>()) }
    }

    /// The memory of a writable, contiguous float32 array on the host.
    ///
    /// # Safety
    /// No other slice of this memory exists.
    #[expect(clippy::mut_from_ref, reason = "a view does not own its elements")]
    pub(crate) unsafe fn floats_mut(&self) -> &mut [f32] {
        if self.count() == 0 {
            return &mut [];
        }
        assert!(
            self.location == Location::Host && self.dtype == Dtype::Float(4) && self.is_writable
        );
        assert!(self.is_contiguous() && self.is_aligned());
        let first = std::ptr::with_exposed_provenance_mut(self.address);
        // SAFETY: the array was just checked, the owner keeps the memory, and the caller has no other slice.
        unsafe { std::slice::from_raw_parts_mut(first, self.count()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copying_more_than_memory_holds_is_an_error() {
        let mut view = View::from_vec(vec![1_i64], &[]);
        view.broadcast(1 << 57);
        assert!(matches!(view.integers(usize::MAX), Err(Error::Budget(_, Limit::Host))));
        assert_eq!(view.integers(2), Ok(vec![1, 1]));
    }
}
