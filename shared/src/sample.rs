//! Where a sample's answers go.

use crate::field::{Field, PerField, field_named};
use crate::plan::Plan;
use crate::query::Rows;

/// The answer to a query: one row-major float32 array for each field and channel asked for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sample {
    /// The fields, and then the channels. No channel has a field's name.
    arrays: Vec<Array>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Array {
    name: String,
    shape: Vec<usize>,
    values: Vec<f32>,
}

impl Sample {
    /// The name, shape and values of every array: the fields, and then the channels.
    pub fn arrays(&self) -> impl Iterator<Item = (&str, &[usize], &[f32])> {
        self.arrays.iter().map(|array| (&array.name[..], &array.shape[..], &array.values[..]))
    }

    /// The values of every array, in the order of [`Self::arrays`].
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut [f32]> {
        self.arrays.iter_mut().map(|array| &mut array.values[..])
    }

    /// The fields present.
    pub fn fields(&self) -> impl Iterator<Item = Field> + '_ {
        self.arrays.iter().filter_map(|array| field_named(&array.name))
    }

    /// A field's values, if it was asked for.
    pub fn get(&self, field: Field) -> Option<&[f32]> {
        self.channel(field.name())
    }

    /// A field's shape, if it was asked for.
    pub fn shape(&self, field: Field) -> Option<&[usize]> {
        self.channel_shape(field.name())
    }

    /// The names of the channels present.
    pub fn channels(&self) -> impl Iterator<Item = &str> {
        self.arrays().map(|(name, ..)| name).filter(|name| field_named(name).is_none())
    }

    /// A channel's values, if it was asked for.
    pub fn channel(&self, name: &str) -> Option<&[f32]> {
        self.arrays().find(|array| array.0 == name).map(|(_, _, values)| values)
    }

    /// A channel's shape, if it was asked for.
    pub fn channel_shape(&self, name: &str) -> Option<&[usize]> {
        self.arrays().find(|array| array.0 == name).map(|(_, shape, _)| shape)
    }
}

/// Borrowed rows of every field, for a sampling path to fill.
#[derive(Debug)]
pub struct Outputs<'a> {
    rows: usize,
    widths: PerField<usize>,
    values: PerField<&'a mut [f32]>,
    /// The plan's channels, each with its width.
    channels: Vec<(usize, &'a mut [f32])>,
}

impl<'a> Outputs<'a> {
    /// Sizes `sample` for a call, keeping its buffers where they are large enough.
    pub fn of(sample: &'a mut Sample, plan: &Plan, rows: &Rows) -> Self {
        sample.arrays.resize_with(plan.outputs().count(), Array::default);
        for (array, output) in sample.arrays.iter_mut().zip(plan.outputs()) {
            output.name.clone_into(&mut array.name);
            array.shape.clear();
            array.shape.extend(rows.batch().chain(output.shape()));
            array.values.resize(array.shape.iter().product(), 0.0);
        }
        Self::over(plan, rows, sample.values_mut())
    }

    /// Borrows a caller's arrays, one for each of [`Plan::outputs`].
    ///
    /// # Panics
    /// If one is missing, or is not of the length that the plan and the rows give.
    pub fn over(plan: &Plan, rows: &Rows, mut arrays: impl Iterator<Item = &'a mut [f32]>) -> Self {
        let rows = rows.count();
        let mut next = |width: usize| {
            let array = arrays.next().filter(|array| array.len() == rows * width);
            array.expect("each output has an array of its size")
        };
        let widths = PerField::from_fn(|field| plan.width(field));
        let array = |field| if plan.wanted[field] { next(widths[field]) } else { &mut [] };
        let values = PerField::from_fn(array);
        let channels =
            plan.channels.iter().map(|spec| (spec.width(), next(spec.width()))).collect();
        Self { rows, widths, values, channels }
    }

    /// How many rows there are.
    #[inline]
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// All rows of a field; empty if it is not wanted.
    #[inline]
    pub fn field(&mut self, field: Field) -> &mut [f32] {
        self.values[field]
    }

    /// One row of a field; empty if it is not wanted.
    #[inline]
    pub fn row(&mut self, field: Field, row: usize) -> &mut [f32] {
        let width = self.widths[field];
        &mut self.values[field][row * width..][..width]
    }

    /// All rows of the plan's channel at `index`.
    pub fn channel(&mut self, index: usize) -> &mut [f32] {
        self.channels[index].1
    }

    /// One row of the plan's channel at `index`.
    #[inline]
    pub fn channel_row(&mut self, index: usize, row: usize) -> &mut [f32] {
        let (width, values) = &mut self.channels[index];
        &mut values[row * *width..][..*width]
    }

    /// Splits into parts of at most `size` rows, each with the number of its first row.
    pub fn chunks(mut self, size: usize) -> impl Iterator<Item = (usize, Self)> {
        (0..self.rows).step_by(size).map(move |first| {
            let rows = size.min(self.rows - first);
            let widths = self.widths;
            let take = |width: usize, values: &mut &'a mut [f32]| {
                values.split_off_mut(..rows * width).expect("every array has every row")
            };
            let values = PerField::from_fn(|field| take(widths[field], &mut self.values[field]));
            let channels =
                self.channels.iter_mut().map(|(width, rest)| (*width, take(*width, rest)));
            (first, Self { rows, widths, values, channels: channels.collect() })
        })
    }
}
