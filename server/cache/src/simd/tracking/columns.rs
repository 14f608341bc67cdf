//! A group's rows of an array as columns, one row in each lane, and back.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use motiondeck_shared::query::QuatOrder;
use motiondeck_shared::strided::{self, Strided};

use crate::simd::lanes::{Floats, MAX_LANES, Quat, Vec3, splat};
use crate::simd::pages::prefetch_guess;
use crate::simd::transpose::{gather, scatter};

/// Transposing a float costs about a quarter of reading it lane by lane. So rows are transposed
/// whole, gaps and all, unless they span more than this many floats for each that is wanted.
const MAX_SPREAD: usize = 4;

/// The row that each lane reads. A short group repeats its last.
pub type Group = [usize; MAX_LANES];

/// The group that starts at `first`, given the array's row for each number in `rows`.
#[inline(always)]
pub fn group(first: usize, rows: &Range<usize>, row: impl Fn(usize) -> usize) -> Group {
    std::array::from_fn(|lane| row((first + lane).min(rows.end - 1)))
}

/// Reads some items of an array.
pub struct Reader<'a, S: Simd> {
    array: Strided<'a>,
    /// Where the lowest wanted float is in the first row, and how far each wanted float is past that.
    lowest: usize,
    offsets: Vec<usize>,
    /// Whether there is a column for every float from the lowest on, and not only for those wanted.
    is_dense: bool,
    /// Each wanted float's column.
    places: Vec<usize>,
    columns: Vec<Floats<S>>,
}

impl<'a, S: Simd> Reader<'a, S> {
    /// Each item has `floats` floats. Four are a rotation in the given order.
    #[inline(always)]
    pub fn new(
        simd: S,
        array: Strided<'a>,
        items: impl Iterator<Item = usize>,
        floats: usize,
        order: QuatOrder,
    ) -> Self {
        let axes = if floats == 4 { order.xyzw() } else { [0, 1, 2, 3] };
        let of_item = |item| axes[..floats].iter().map(move |&axis| array.index(0, item, axis));
        let mut offsets: Vec<usize> = items.flat_map(of_item).collect();
        let lowest = offsets.iter().copied().min().unwrap_or(0);
        offsets.iter_mut().for_each(|offset| *offset -= lowest);
        let span = offsets.iter().max().map_or(0, |highest| highest + 1);
        let is_dense = span <= MAX_SPREAD * offsets.len();
        let places = if is_dense { offsets.clone() } else { (0..offsets.len()).collect() };
        let count = if is_dense { span } else { offsets.len() };
        let columns = vec![splat(simd, 0.0); count.next_multiple_of(Floats::<S>::LEN)];
        Self { array, lowest, offsets, is_dense, places, columns }
    }

    /// Reads a row-major array that has nothing else. An empty array reads as no items.
    #[inline(always)]
    pub fn of_all(
        simd: S,
        values: &'a [f32],
        [items, floats]: [usize; 2],
        order: QuatOrder,
    ) -> Self {
        let wanted = 0..if values.is_empty() { 0 } else { items };
        Self::new(simd, Strided::contiguous(values, items, floats), wanted, floats, order)
    }

    #[simd]
    #[inline(never)]
    pub fn read(&mut self, simd: S, group: &Group) {
        let Self { array, lowest, offsets, is_dense, places, columns } = self;
        let lanes = Floats::<S>::LEN;
        let starts = group.map(|row| lowest.wrapping_add_signed(row as isize * array.strides[0]));
        let end = starts[..lanes].iter().max().map_or(0, |last| last + columns.len());
        match array.values {
            _ if columns.is_empty() => {}
            // Whole vectors would run past the end of an array's last rows.
            strided::Floats::F32(values) if *is_dense && end <= values.len() => {
                gather(simd, values, &starts, columns);
            }
            _ => {
                for (lane, start) in starts[..lanes].iter().enumerate() {
                    for (offset, &place) in offsets.iter().zip(&*places) {
                        columns[place][lane] = array.at(start + offset);
                    }
                }
            }
        }
    }

    /// Starts fetching a row that a later group reads.
    #[inline(always)]
    pub fn fetch(&self, row: usize) {
        if let strided::Floats::F32(values) = self.array.values
            && self.is_dense
            && !self.columns.is_empty()
        {
            let start = self.lowest.wrapping_add_signed(row as isize * self.array.strides[0]);
            prefetch_guess(&values[start..], size_of::<f32>() * self.columns.len());
        }
    }

    #[inline(always)]
    pub fn float(&self, index: usize) -> Floats<S> {
        self.columns[self.places[index]]
    }

    #[inline(always)]
    pub fn vector(&self, item: usize) -> Vec3<S> {
        let [x, y, z] = self.places.as_chunks().0[item];
        Vec3([self.columns[x], self.columns[y], self.columns[z]])
    }

    #[inline(always)]
    pub fn rotation(&self, item: usize) -> Quat<S> {
        let [x, y, z, w] = self.places.as_chunks().0[item];
        Quat::from_array([self.columns[x], self.columns[y], self.columns[z], self.columns[w]])
    }
}

/// Writes the rows of one array, a group after another.
pub struct Writer<'a, S: Simd> {
    /// The rows that are yet to be written.
    rest: &'a mut [f32],
    width: usize,
    columns: Vec<Floats<S>>,
}

impl<'a, S: Simd> Writer<'a, S> {
    #[inline(always)]
    pub fn new(simd: S, out: &'a mut [f32], rows: usize) -> Self {
        let width = out.len() / rows;
        let columns = vec![splat(simd, 0.0); width.next_multiple_of(Floats::<S>::LEN)];
        Self { rest: out, width, columns }
    }

    /// The columns of each item of `N` floats. An array that is not wanted has no items.
    #[inline(always)]
    pub fn items<const N: usize>(&mut self) -> &mut [[Floats<S>; N]] {
        self.columns[..self.width].as_chunks_mut().0
    }

    #[simd]
    #[inline(never)]
    pub fn write(&mut self, _: S) {
        scatter::<S>(&self.columns, self.width, self.rest);
        let written = self.rest.len().min(self.width * Floats::<S>::LEN);
        self.rest = &mut std::mem::take(&mut self.rest)[written..];
    }
}
