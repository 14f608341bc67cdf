//! Where a sample's answers go.

use crate::field::{ALL_FIELDS, Field, PerField, Subject, form};
use crate::plan::Plan;
use crate::query::Rows;

/// The answer to a query: one row-major float32 array for each field and channel asked for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sample {
    /// Empty for a field that is absent.
    shapes: PerField<Vec<usize>>,
    values: PerField<Vec<f32>>,
    channels: Vec<ChannelArray>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct ChannelArray {
    name: String,
    shape: Vec<usize>,
    values: Vec<f32>,
}

impl Sample {
    /// The fields present.
    pub fn fields(&self) -> impl Iterator<Item = Field> + '_ {
        ALL_FIELDS.into_iter().filter(|&field| self.has(field))
    }

    /// A field's values, if it was asked for.
    pub fn get(&self, field: Field) -> Option<&[f32]> {
        self.has(field).then(|| self.values[field].as_slice())
    }

    /// A field's shape, if it was asked for.
    pub fn shape(&self, field: Field) -> Option<&[usize]> {
        self.has(field).then(|| self.shapes[field].as_slice())
    }

    /// The names of the channels present.
    pub fn channels(&self) -> impl Iterator<Item = &str> {
        self.channels.iter().map(|channel| channel.name.as_str())
    }

    /// A channel's values, if it was asked for.
    pub fn channel(&self, name: &str) -> Option<&[f32]> {
        self.find_channel(name).map(|channel| channel.values.as_slice())
    }

    /// A channel's shape, if it was asked for.
    pub fn channel_shape(&self, name: &str) -> Option<&[usize]> {
        self.find_channel(name).map(|channel| channel.shape.as_slice())
    }

    fn find_channel(&self, name: &str) -> Option<&ChannelArray> {
        self.channels.iter().find(|channel| channel.name == name)
    }

    fn has(&self, field: Field) -> bool {
        !self.shapes[field].is_empty()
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
        let batch = || [rows.query().clips.len()].into_iter().chain(rows.query().steps);
        for field in ALL_FIELDS {
            let shape = &mut sample.shapes[field];
            shape.clear();
            if plan.wanted[field] {
                shape.extend(batch());
                match form(field) {
                    (Subject::Root, floats) => shape.push(floats),
                    (Subject::Dofs, _) => shape.push(plan.dofs.len()),
                    (Subject::Bodies, floats) => shape.extend([plan.bodies.len(), floats]),
                }
            }
            sample.values[field].resize(rows.count() * plan.width(field), 0.0);
        }
        sample.channels.resize_with(plan.channels.len(), ChannelArray::default);
        let channels = sample.channels.iter_mut().zip(&plan.channels).map(|(array, spec)| {
            array.name.clone_from(&spec.name);
            array.shape = batch().chain(spec.shape.iter().map(|&size| size.into())).collect();
            array.values.resize(rows.count() * spec.width(), 0.0);
            (spec.width(), array.values.as_mut_slice())
        });
        Self {
            rows: rows.count(),
            channels: channels.collect(),
            widths: PerField::from_fn(|field| plan.width(field)),
            values: PerField(sample.values.0.each_mut().map(Vec::as_mut_slice)),
        }
    }

    /// Borrows a caller's arrays: one for each field, empty unless it is wanted, and one for each of
    /// the plan's channels.
    ///
    /// # Panics
    /// If one is not of the length that the plan and the rows give.
    pub fn over(
        plan: &Plan,
        rows: &Rows,
        values: PerField<&'a mut [f32]>,
        channels: Vec<&'a mut [f32]>,
    ) -> Self {
        let rows = rows.count();
        let widths = PerField::from_fn(|field| plan.width(field));
        assert_eq!(channels.len(), plan.channels.len());
        let channels: Vec<_> =
            plan.channels.iter().map(|spec| spec.width()).zip(channels).collect();
        assert!(ALL_FIELDS.into_iter().all(|field| values[field].len() == rows * widths[field]));
        assert!(channels.iter().all(|(width, values)| values.len() == rows * width));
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

    /// One row of it.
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
