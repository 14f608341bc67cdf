//! numpy arrays: their element types, and their values in row-major order.

use std::fmt;

/// An element type.
#[derive(Clone, Copy, Debug)]
pub struct Dtype {
    /// numpy's letter, such as `f` for floats.
    pub kind: u8,
    pub bytes: usize,
    pub big_endian: bool,
    pub holds_objects: bool,
}

impl Dtype {
    /// From a code such as `f4` or `U12`.
    pub fn parse(code: &str) -> Self {
        let kind = code.bytes().next().unwrap_or(b'V');
        let count: u32 = code.get(1..code.len().min(11)).and_then(|n| n.parse().ok()).unwrap_or(0);
        let bytes = count as usize * if kind == b'U' { 4 } else { 1 };
        Self { kind, bytes, big_endian: false, holds_objects: kind == b'O' }
    }

    /// Decodes a little-endian element that is widened to eight bytes, if it is a real number.
    fn decoder(self) -> Option<fn(u64) -> f64> {
        Some(match (self.kind, self.bytes) {
            (b'f', 4) => |bits| f32::from_bits(bits as u32).into(),
            (b'f', 8) => f64::from_bits,
            (b'i', 1) => |bits| (bits as i8).into(),
            (b'i', 2) => |bits| (bits as i16).into(),
            (b'i', 4) => |bits| (bits as i32).into(),
            (b'i', 8) => |bits| bits as i64 as f64,
            (b'u' | b'b', 1 | 2 | 4 | 8) => |bits| bits as f64,
            _ => return None,
        })
    }
}

/// Where an array's elements lie in its data, which has no gaps.
#[derive(Debug)]
pub struct Layout {
    pub dtype: Dtype,
    shape: Vec<usize>,
    /// In elements.
    strides: Vec<usize>,
}

impl Layout {
    /// Gives `None` if the size overflows.
    pub fn new(shape: Vec<usize>, dtype: Dtype, fortran: bool) -> Option<Self> {
        shape.iter().try_fold(dtype.bytes.max(1), |bytes, &size| bytes.checked_mul(size.max(1)))?;
        let stride =
            |axis| if fortran { &shape[..axis] } else { &shape[axis + 1..] }.iter().product();
        Some(Self { dtype, strides: (0..shape.len()).map(stride).collect(), shape })
    }

    /// As numpy's `transpose(axes)`.
    pub fn transposed(&self, axes: &[usize]) -> Option<Self> {
        let count = self.shape.len();
        let pick = |from: &[usize]| axes.iter().map(|&axis| from[axis]).collect();
        (axes.len() == count && (0..count).all(|axis| axes.contains(&axis))).then(|| Self {
            shape: pick(&self.shape),
            strides: pick(&self.strides),
            ..*self
        })
    }

    /// The length of the data.
    pub fn bytes(&self) -> usize {
        self.len() * self.dtype.bytes
    }

    /// The memory that this takes, without the data.
    pub fn footprint(&self) -> u64 {
        (size_of::<Self>() + 2 * size_of_val(&self.shape[..])) as u64
    }

    fn len(&self) -> usize {
        self.shape.iter().product()
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Dtype { kind, bytes, .. } = self.dtype;
        write!(f, "an array of shape {:?} and type {}{bytes}", self.shape, char::from(kind))
    }
}

/// An array of real numbers.
#[derive(Clone, Copy)]
pub struct Array<'a> {
    layout: &'a Layout,
    data: &'a [u8],
    decode: fn(u64) -> f64,
}

impl<'a> Array<'a> {
    pub(super) fn new(layout: &'a Layout, data: &'a [u8]) -> Option<Self> {
        Some(Self { layout, data, decode: layout.dtype.decoder()? })
    }

    pub fn shape(&self) -> &'a [usize] {
        &self.layout.shape
    }

    pub fn len(&self) -> usize {
        self.layout.len()
    }

    /// Every element, with the last axis running fastest, however the data is stored.
    pub fn values(&self) -> Vec<f64> {
        let Layout { shape, strides, .. } = self.layout;
        let mut values = Vec::with_capacity(self.len());
        let (mut index, mut offset) = (vec![0; shape.len()], 0);
        for _ in 0..self.len() {
            values.push(self.element(offset));
            for axis in (0..shape.len()).rev() {
                if index[axis] + 1 < shape[axis] {
                    index[axis] += 1;
                    offset += strides[axis];
                    break;
                }
                offset -= std::mem::take(&mut index[axis]) * strides[axis];
            }
        }
        values
    }

    fn element(&self, offset: usize) -> f64 {
        let Dtype { bytes, big_endian, .. } = self.layout.dtype;
        let element = &self.data[offset * bytes..][..bytes];
        let append = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
        (self.decode)(match big_endian {
            true => element.iter().fold(0, append),
            false => element.iter().rfold(0, append),
        })
    }
}
