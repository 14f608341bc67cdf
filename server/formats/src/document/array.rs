//! Arrays and tensors: strided views of bytes, decoded in row-major order a piece at a time.

use std::fmt;
use std::ops::Range;

use super::dtype::{Dtype, Real};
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
    /// In elements.
    stride: usize,
}

impl Axis {
    /// From the first element to the last.
    fn reach(self) -> usize {
        self.len.saturating_sub(1).saturating_mul(self.stride)
    }
}

impl Layout {
    /// One with no gaps. Gives `None` if the size overflows.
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

    /// As numpy's `transpose(order)`.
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

    /// How much data it needs.
    pub fn bytes(&self) -> u64 {
        (extent(&self.axes) as u64).saturating_mul(self.dtype.bytes as u64)
    }
}

fn count(axes: &[Axis]) -> usize {
    axes.iter().map(|axis| axis.len).product()
}

/// The elements from the first that these axes reach to the last.
fn extent(axes: &[Axis]) -> usize {
    let reach = axes.iter().map(|axis| axis.reach()).fold(1, usize::saturating_add);
    if count(axes) == 0 { 0 } else { reach }
}

#[derive(Clone)]
pub struct Array {
    pub layout: Layout,
    data: Span,
}

impl Array {
    /// Gives `None` if the layout reaches past the data.
    pub fn new(layout: Layout, data: Span) -> Option<Self> {
        (layout.bytes() <= data.len()).then_some(Self { layout, data })
    }

    /// Another view of the same data, which starts `offset` of its own elements in.
    pub fn view(&self, offset: usize, layout: Layout) -> Option<Self> {
        let start = if layout.len() == 0 { 0 } else { offset.checked_mul(layout.dtype.bytes)? };
        Some(Self { data: self.data.slice(start as u64, layout.bytes()).ok()?, layout })
    }

    /// The memory that this takes, without the data.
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
