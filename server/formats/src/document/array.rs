//! Arrays and tensors, and their element types.

use std::fmt;
use std::ops::Range;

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
    axes: Box<[Axis]>,
}

#[derive(Clone, Copy)]
struct Axis {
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
        (extent(&self.axes) as u64).saturating_mul(self.dtype.bytes as u64)
    }
}

fn count(axes: &[Axis]) -> usize {
    axes.iter().map(|axis| axis.len).product()
}

/// How many elements lie from the first that these axes reach to the last.
fn extent(axes: &[Axis]) -> usize {
    let reach = axes.iter().map(|axis| axis.reach()).fold(1, usize::saturating_add);
    if count(axes) == 0 { 0 } else { reach }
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
        (layout.bytes() <= data.len()).then_some(Self { layout, data })
    }

    /// Another view of the same data, which starts `offset` of its own elements in.
    pub fn view(&self, offset: usize, layout: Layout) -> Option<Self> {
        let start = if layout.len() == 0 { 0 } else { offset.checked_mul(layout.dtype.bytes)? };
        Some(Self { data: self.data.slice(start as u64, layout.bytes()).ok()?, layout })
    }

    /// The memory that the array takes, without the data.
    pub fn footprint(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.layout.axes)
    }

    /// Appends these rows of the first axis, which must exist. A scalar has one row.
    pub fn decode<T: Real>(&self, rows: Range<usize>, out: &mut Vec<T>) -> Result<()> {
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
            out.resize(start + total, T::default());
            self.gather(&mut view, first, &mut out[start..], &mut Vec::new())
        }
    }

    /// The elements of an array of text that has no gaps and one axis at most.
    pub fn texts(&self) -> Result<Vec<String>> {
        let dtype = self.layout.dtype;
        let data = self.data.bytes(0, self.layout.bytes())?;
        let text = |index| dtype.text(&data[index * dtype.bytes..][..dtype.bytes]);
        Ok((0..self.layout.len()).map(text).collect())
    }

    fn piece<T: Real>(&self, first: usize, count: usize, out: &mut Vec<T>) -> Result<()> {
        let dtype = self.layout.dtype;
        let data = self.data.bytes((first * dtype.bytes) as u64, (count * dtype.bytes) as u64)?;
        dtype.decode(&data, out);
        Ok(())
    }

    /// Halves a view until it lies close together, so that a few rows of a huge column-major
    /// array cost only those rows. Each axis comes with its step in `out`.
    fn gather<T: Real>(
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

impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "an array of shape {:?} and type {}", self.layout.shape(), self.layout.dtype)
    }
}

/// A float type that an array's elements are converted to.
pub trait Real: Copy + Default + Into<f64> {
    fn from_f64(value: f64) -> Self;
    fn is_finite(self) -> bool;
}

impl Real for f32 {
    fn from_f64(value: f64) -> Self {
        value as f32
    }

    fn is_finite(self) -> bool {
        self.is_finite()
    }
}

impl Real for f64 {
    fn from_f64(value: f64) -> Self {
        value
    }

    fn is_finite(self) -> bool {
        self.is_finite()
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

    pub fn is_text(self) -> bool {
        matches!(self.kind, b'U' | b'S')
    }

    /// Appends the elements of `data`, which are numbers.
    pub fn decode<T: Real>(self, data: &[u8], out: &mut Vec<T>) {
        fn each<const N: usize, T>(data: &[u8], out: &mut Vec<T>, to: impl Fn([u8; N]) -> T) {
            out.extend(data.as_chunks().0.iter().map(|&element| to(element)));
        }
        macro_rules! widen {
            ($from:ty) => {
                each(data, out, |element| T::from_f64(<$from>::from_le_bytes(element) as f64))
            };
        }
        if self.big_endian {
            let mut swapped = data.to_vec();
            swapped.chunks_exact_mut(self.bytes).for_each(<[u8]>::reverse);
            return Self { big_endian: false, ..self }.decode(&swapped, out);
        }
        match (self.kind, self.bytes) {
            (b'f', 2) => each(data, out, |bits| T::from_f64(half(u16::from_le_bytes(bits)).into())),
            (b'f', 4) => widen!(f32),
            (b'f', _) => widen!(f64),
            (Self::BFLOAT, _) => {
                each(data, out, |[low, high]| {
                    T::from_f64(f32::from_le_bytes([0, 0, low, high]).into())
                });
            }
            (b'i', 1) => widen!(i8),
            (b'i', 2) => widen!(i16),
            (b'i', 4) => widen!(i32),
            (b'i', _) => widen!(i64),
            (_, 1) => widen!(u8),
            (_, 2) => widen!(u16),
            (_, 4) => widen!(u32),
            _ => widen!(u64),
        }
    }

    /// Decodes one element of text, which zeros pad to its width.
    pub fn text(self, element: &[u8]) -> String {
        let unit = if self.big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
        let letter = |&bits| char::from_u32(unit(bits)).unwrap_or(char::REPLACEMENT_CHARACTER);
        let padded: String = match self.kind {
            b'U' => element.as_chunks().0.iter().map(letter).collect(),
            _ => String::from_utf8_lossy(element).into_owned(),
        };
        padded.trim_end_matches('\0').into()
    }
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

/// Converts IEEE 754's 16-bit float.
fn half(bits: u16) -> f32 {
    /// 2 to the power of the difference between the two types' exponent biases.
    const RESCALE: f32 = (1u128 << 112) as f32;
    let magnitude = match bits & 0x7fff {
        0x7c00 => f32::INFINITY,
        0x7c01.. => f32::NAN,
        finite => f32::from_bits(u32::from(finite) << 13) * RESCALE,
    };
    if bits >> 15 == 1 { -magnitude } else { magnitude }
}
