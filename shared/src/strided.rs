//! A simulator's array on the host, read in place.

use glam::{Quat, Vec3};

use crate::query::QuatOrder;

/// The memory under an array.
#[derive(Clone, Copy, Debug)]
pub enum Floats<'a> {
    /// float32, as Isaac and MuJoCo Warp keep their state.
    F32(&'a [f32]),
    /// float64, as MuJoCo does.
    F64(&'a [f64]),
}

/// An array of rows, of items, of floats, such as `[environments, bodies, 3]`.
#[derive(Clone, Copy, Debug)]
pub struct Strided<'a> {
    /// From the array's lowest address to its highest.
    pub values: Floats<'a>,
    /// The index in `values` of the element whose indices are zero.
    pub first: usize,
    /// Elements from one row, item and float to the next. Any may be zero or negative.
    pub strides: [isize; 3],
}

impl<'a> Strided<'a> {
    /// A row-major array with this many items in a row, and floats in an item.
    pub fn contiguous(values: &'a [f32], items: usize, floats: usize) -> Self {
        let strides = [items * floats, floats, 1].map(usize::cast_signed);
        Self { values: Floats::F32(values), first: 0, strides }
    }

    /// Where an element is in `values`.
    #[inline(always)]
    pub fn index(&self, row: usize, item: usize, axis: usize) -> usize {
        let [rows, items, axes] = self.strides;
        let offset = row as isize * rows + item as isize * items + axis as isize * axes;
        self.first.wrapping_add_signed(offset)
    }

    /// The element at an [index](Self::index).
    #[inline(always)]
    pub fn at(&self, index: usize) -> f32 {
        match self.values {
            Floats::F32(values) => values[index],
            Floats::F64(values) => values[index] as f32,
        }
    }

    /// One float of an item.
    #[inline]
    pub fn get(&self, row: usize, item: usize, axis: usize) -> f32 {
        self.at(self.index(row, item, axis))
    }

    /// An item of three floats.
    #[inline]
    pub fn vector(&self, row: usize, item: usize) -> Vec3 {
        Vec3::from_array([0, 1, 2].map(|axis| self.get(row, item, axis)))
    }

    /// An item of four floats, normalised, since a simulator's rotations drift from unit length.
    #[inline]
    pub fn rotation(&self, row: usize, item: usize, order: QuatOrder) -> Quat {
        Quat::from_array(order.xyzw().map(|axis| self.get(row, item, axis))).normalize()
    }
}
