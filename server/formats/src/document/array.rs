//! Arrays and tensors, and their element types.

use std::fmt;
use std::ops::Range;

use half::{bf16, f16};
use num_traits::{Float, ToPrimitive};

use super::MAX_TEXT_BYTES;
use crate::bytes::Span;
use crate::error::Result;

/// The most elements that are read from the data at once.
const PIECE: usize = 1 << 17;
/// A piece may span this many elements even if most of them are not wanted.
const SMALL_PIECE: usize = 1 << 10;

/// Where an array's elements lie in its data.
#[derive(Clone)]
pub struct Layout {
    pub dtype: Dtype,
    pub(super) axes: Box<[Axis]>,
}

#[derive(Clone, Copy)]
pub(super) struct Axis {
    len: usize,
    /// The step between neighbours, in elements.
    stride: usize,
}

impl Axis {
    /// The distance from the axis's first element to its last, in elements.
    fn reach(self) -> usize {
        self.len.saturating_sub(1).saturating_mul(self.stride)
    }
}

impl Layout {
    /// A layout with no gaps, or `None` if its size overflows.
    pub fn dense(shape: &[usize], dtype: Dtype, fortran: bool) -> Option<Self> {
        let stride = |axis| {
            let inner = if fortran { &shape[..axis] } else { &shape[axis + 1..] };
            inner.iter().try_fold(1, |product: usize, &len| product.checked_mul(len))
        };
        Self::strided(shape, &(0..shape.len()).map(stride).collect::<Option<Vec<_>>>()?, dtype)
    }

    /// Strides count elements. They may leave gaps, or be zero to repeat an element.
    pub fn strided(shape: &[usize], strides: &[usize], dtype: Dtype) -> Option<Self> {
        shape.iter().try_fold(dtype.bytes.max(8), |bytes, &len| bytes.checked_mul(len.max(1)))?;
        let axes = shape.iter().zip(strides).map(|(&len, &stride)| Axis { len, stride });
        (shape.len() == strides.len()).then(|| Self { dtype, axes: axes.collect() })
    }

    /// Reorders the axes, as numpy's `transpose(order)` does.
    pub fn transposed(&self, order: &[usize]) -> Option<Self> {
        let count = self.axes.len();
        (order.len() == count && (0..count).all(|axis| order.contains(&axis)))
            .then(|| Self { axes: order.iter().map(|&axis| self.axes[axis]).collect(), ..*self })
    }

    pub fn shape(&self) -> Vec<usize> {
        self.axes.iter().map(|axis| axis.len).collect()
    }

    pub fn len(&self) -> usize {
        count(&self.axes)
    }

    /// How many bytes of data the layout reaches.
    pub fn bytes(&self) -> u64 {
        let reach = self.axes.iter().map(|axis| axis.reach()).fold(1, usize::saturating_add);
        if self.len() == 0 { 0 } else { reach.saturating_mul(self.dtype.bytes) as u64 }
    }
}

fn count(axes: &[Axis]) -> usize {
    axes.iter().map(|axis| axis.len).product()
}

/// An array or tensor: a strided view of bytes, decoded in row-major order a piece at a time.
#[derive(Clone)]
pub struct Array {
    pub layout: Layout,
    data: Span,
}

impl Array {
    /// Returns `None` if the layout reaches past the data.
    pub fn new(layout: Layout, data: Span) -> Option<Self> {
        (layout.bytes() <= data.len).then_some(Self { layout, data })
    }

    /// Another view of the same data, which starts `offset` of its own elements in.
    pub fn view(&self, offset: usize, layout: Layout) -> Option<Self> {
        let start = if layout.len() == 0 { 0 } else { offset.checked_mul(layout.dtype.bytes)? };
        Some(Self { data: self.data.slice(start as u64, layout.bytes()).ok()?, layout })
    }

    /// Appends these rows of the first axis, which must exist. A scalar has one row.
    pub fn decode<T: Float>(&self, rows: Range<usize>, out: &mut Vec<T>) -> Result<()> {
        let mut axes = self.layout.axes.to_vec();
        let mut first = 0;
        if let Some(axis) = axes.first_mut() {
            first = rows.start.saturating_mul(axis.stride);
            axis.len = rows.len();
        }
        axes.retain(|axis| axis.len != 1);
        let total = count(&axes);
        let mut view: Vec<(Axis, usize)> =
            (0..axes.len()).map(|index| (axes[index], count(&axes[index + 1..]))).collect();

        out.reserve(total);
        if total == 0 || view.iter().all(|&(axis, step)| axis.stride == step) {
            let mut pieces = (0..total).step_by(PIECE);
            pieces.try_for_each(|done| self.piece(first + done, PIECE.min(total - done), out))
        } else {
            let start = out.len();
            out.resize(start + total, T::zero());
            self.gather(&mut view, first, &mut out[start..], &mut Vec::new())
        }
    }

    /// The elements of an array of text that has no gaps and one axis at most.
    pub fn texts(&self) -> Result<Vec<String>> {
        let dtype = self.layout.dtype;
        let data = self.data.bytes(0, self.layout.bytes())?;
        let unit = if dtype.big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
        let letter = |&bits| char::from_u32(unit(bits)).unwrap_or(char::REPLACEMENT_CHARACTER);
        let text = |index: usize| {
            let element = &data[index * dtype.bytes..][..dtype.bytes];
            let padded: String = match dtype.kind {
                b'U' => element.as_chunks().0.iter().map(letter).collect(),
                _ => String::from_utf8_lossy(element).into_owned(),
            };
            padded.trim_end_matches('\0').into()
        };
        Ok((0..self.layout.len()).map(text).collect())
    }

    fn piece<T: Float>(&self, first: usize, count: usize, out: &mut Vec<T>) -> Result<()> {
        let dtype = self.layout.dtype;
        let data = self.data.bytes((first * dtype.bytes) as u64, (count * dtype.bytes) as u64)?;
        dtype.decode(&data, out);
        Ok(())
    }

    /// Halves a view until it lies close together, so that a few rows of a huge column-major
    /// array cost only those rows. Each axis comes with its step in `out`.
    fn gather<T: Float>(
        &self,
        view: &mut [(Axis, usize)],
        first: usize,
        out: &mut [T],
        piece: &mut Vec<T>,
    ) -> Result<()> {
        let wanted: usize = view.iter().map(|(axis, _)| axis.len).product();
        let spanned = 1 + view.iter().map(|(axis, _)| axis.reach()).sum::<usize>();
        let widest = (0..view.len()).max_by_key(|&index| view[index].0.reach());
        let Some(widest) = widest.filter(|_| spanned > (4 * wanted).clamp(SMALL_PIECE, PIECE))
        else {
            piece.clear();
            self.piece(first, spanned, piece)?;
            scatter(view, piece, out);
            return Ok(());
        };
        let (Axis { len, stride }, step) = view[widest];
        for (skipped, part) in [(0, len / 2), (len / 2, len - len / 2)] {
            view[widest].0.len = part;
            self.gather(view, first + skipped * stride, &mut out[skipped * step..], piece)?;
        }
        view[widest].0.len = len;
        Ok(())
    }
}

fn scatter<T: Copy>(view: &[(Axis, usize)], from: &[T], to: &mut [T]) {
    match *view {
        [] => to[0] = from[0],
        [(axis, step)] => (0..axis.len).for_each(|i| to[i * step] = from[i * axis.stride]),
        [(axis, step), ref inner @ ..] => {
            for index in 0..axis.len {
                scatter(inner, &from[index * axis.stride..], &mut to[index * step..]);
            }
        }
    }
}

/// An element type of numpy or torch.
#[derive(Clone, Copy, Debug)]
pub struct Dtype {
    /// numpy's letter, such as `f` for floats, or [`Dtype::BFLOAT`].
    pub kind: u8,
    pub bytes: usize,
    pub big_endian: bool,
    pub holds_objects: bool,
}

impl Dtype {
    /// The letter that `ml_dtypes` gives torch's bfloat16.
    pub const BFLOAT: u8 = b'E';

    pub fn new(kind: u8, bytes: usize) -> Self {
        Self { kind, bytes, big_endian: false, holds_objects: kind == b'O' }
    }

    /// Parses a code such as `f4` or `>U12`.
    pub fn parse(full_code: &str) -> Self {
        let code = full_code.trim_start_matches(['<', '>', '|', '=']);
        let kind = code.bytes().next().unwrap_or(b'V');
        let digits = code.get(1..).and_then(|rest| rest.split('[').next());
        let count: u32 = digits.and_then(|digits| digits.parse().ok()).unwrap_or(0);
        let bytes = count as usize * if kind == b'U' { 4 } else { 1 };
        Self { big_endian: full_code.starts_with('>'), ..Self::new(kind, bytes) }
    }

    pub fn is_number(self) -> bool {
        matches!(
            (self.kind, self.bytes),
            (b'f', 2 | 4 | 8) | (b'i' | b'u', 1 | 2 | 4 | 8) | (b'b', 1) | (Self::BFLOAT, 2)
        )
    }

    /// Whether an element is text that is short enough for a name.
    pub fn is_name(self) -> bool {
        matches!(self.kind, b'U' | b'S') && self.bytes <= MAX_TEXT_BYTES
    }

    /// Appends the elements of `data`, which are numbers.
    fn decode<T: Float>(self, data: &[u8], out: &mut Vec<T>) {
        if self.big_endian {
            let mut swapped = data.to_vec();
            swapped.chunks_exact_mut(self.bytes).for_each(<[u8]>::reverse);
            return Self { big_endian: false, ..self }.decode(&swapped, out);
        }
        match (self.kind, self.bytes) {
            (b'f', 2) => convert(data, out, |bytes| f16::from_le_bytes(bytes).to_f32()),
            (b'f', 4) => convert(data, out, f32::from_le_bytes),
            (b'f', _) => convert(data, out, f64::from_le_bytes),
            (Self::BFLOAT, _) => convert(data, out, |bytes| bf16::from_le_bytes(bytes).to_f32()),
            (b'i', 1) => convert(data, out, i8::from_le_bytes),
            (b'i', 2) => convert(data, out, i16::from_le_bytes),
            (b'i', 4) => convert(data, out, i32::from_le_bytes),
            (b'i', _) => convert(data, out, i64::from_le_bytes),
            (_, 1) => convert(data, out, u8::from_le_bytes),
            (_, 2) => convert(data, out, u16::from_le_bytes),
            (_, 4) => convert(data, out, u32::from_le_bytes),
            _ => convert(data, out, u64::from_le_bytes),
        }
    }
}

fn convert<const N: usize, Stored: ToPrimitive, T: Float>(
    data: &[u8],
    out: &mut Vec<T>,
    read: impl Fn([u8; N]) -> Stored,
) {
    out.extend(data.as_chunks().0.iter().map(|&bytes| T::from(read(bytes)).unwrap_or(T::nan())));
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.kind {
            Self::BFLOAT => f.write_str("bfloat16"),
            b'U' | b'S' => f.write_str("text"),
            kind => write!(f, "{}{}", char::from(kind), self.bytes),
        }
    }
}
