//! The fields of a dict, checked and decoded for a reader, with errors that name the field.

use std::fmt::Display;
use std::ops::Range;

use glam::{Quat, Vec3};
use num_traits::Float;

use super::{Item, Object};
use crate::error::{Error, Result, bail, invalid};

/// What a field costs besides its values, since even a tiny clip takes memory and time.
const BYTES_PER_FIELD: usize = 512;
/// What each list or array within a list costs besides its values.
const BYTES_PER_LIST: u64 = 64;
const MAX_NAMES: usize = 1 << 20;

/// Numbers, with the last axis running fastest. Only those of a rollout may be NaN or infinite.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Floats<T = f32> {
    pub shape: Vec<usize>,
    pub values: Vec<T>,
}

impl Floats {
    /// The values as vectors of three.
    pub fn vectors(&self) -> Vec<Vec3> {
        self.values.as_chunks().0.iter().map(|&xyz| Vec3::from_array(xyz)).collect()
    }

    /// Drops a table's columns before `first`, which must exist.
    pub fn columns_from(mut self, first: usize) -> Self {
        if first > 0 {
            let rows = self.values.chunks_exact(self.shape[1]);
            self.values = rows.flat_map(|row| &row[first..]).copied().collect();
            self.shape[1] -= first;
        }
        self
    }

    /// The values as quaternions in the file's own order, not normalised.
    pub fn quats(&self) -> Vec<Quat> {
        self.values.as_chunks().0.iter().map(|&numbers| Quat::from_array(numbers)).collect()
    }
}

/// A shape to expect, where `None` is any size.
type Shape<'a> = &'a [Option<usize>];

impl Item<'_> {
    /// Decodes a field that must be present and have this shape.
    pub fn floats(self, key: &str, shape: Shape) -> Result<Floats> {
        self.required(key)?.decode(key, shape, None)
    }

    pub fn optional_floats(self, key: &str, shape: Shape) -> Result<Option<Floats>> {
        self.field(key).map(|item| item.decode(key, shape, None)).transpose()
    }

    /// Decodes only these rows of a field's first axis.
    pub fn float_rows(self, key: &str, shape: Shape, rows: Range<usize>) -> Result<Floats> {
        self.required(key)?.decode(key, shape, Some(rows))
    }

    /// Decodes a field in float64, for indices and counts, which float32 would round.
    pub fn doubles(self, key: &str, shape: Shape) -> Result<Floats<f64>> {
        self.required(key)?.decode(key, shape, None)
    }

    /// Decodes a field that is a list or array of strings.
    pub fn names(self, key: &str) -> Result<Option<Vec<String>>> {
        let Some(item) = self.field(key) else { return Ok(None) };
        let decoded = &self.document.budget.decoded;
        let wrong = || wrong_kind(item, key, "a list of strings");
        let name = |item: Item| {
            let name = item.text().ok_or_else(wrong)?;
            decoded.spend((name.len() + size_of::<String>()) as u64).map(|()| name.to_owned())
        };
        let names = match (item.elements(), item.object()) {
            (Some(elements), _) => elements.map(name).collect(),
            (_, Some(Object::Array(array)))
                if let [count @ ..=MAX_NAMES] = array.layout.shape()[..]
                    && array.layout.dtype.is_name() =>
            {
                decoded.spend((count * (array.layout.dtype.bytes + size_of::<String>())) as u64)?;
                array.texts()
            }
            _ => name(item).map(|name| vec![name]),
        };
        names.map(Some)
    }

    /// Decodes a field that is a number, a bool, or an array or list of one. The value may be
    /// infinite or NaN.
    pub fn scalar(self, key: &str) -> Result<Option<f64>> {
        let number = |item: Item| {
            let only = item.elements().filter(|list| list.len() == 1).and_then(|mut l| l.next());
            only.unwrap_or(item).number().ok_or_else(|| wrong_kind(item, key, "a number"))
        };
        self.field(key).map(number).transpose()
    }

    pub fn required(self, key: &str) -> Result<Self> {
        let missing = || invalid!("it has no `{key}`, which its format needs; export it again");
        self.field(key).ok_or_else(missing)
    }

    /// Decodes this item, or these rows of it. Errors call it `key`.
    pub fn decode<T: Float + Display>(
        self,
        key: &str,
        wanted: Shape,
        rows: Option<Range<usize>>,
    ) -> Result<Floats<T>> {
        let mut shape = shape_of(self, key, wanted)?;
        let length = shape.first().copied().unwrap_or(1);
        let rows = rows.unwrap_or(0..length);
        if rows.start > rows.end || rows.end > length {
            bail!("`{key}` has {length} rows, too few for rows {rows:?}; export it again");
        }
        if let Some(first) = shape.first_mut() {
            *first = rows.len();
        }
        // An empty axis counts as one, so that the others cannot be endless.
        let bytes = shape.iter().fold(size_of::<T>(), |bytes, &n| bytes.saturating_mul(n.max(1)));
        self.document.budget.decoded.spend(bytes.saturating_add(BYTES_PER_FIELD) as u64)?;

        let mut values: Vec<T> = Vec::with_capacity(shape.iter().product());
        let inner = shape.get(1..).unwrap_or_default();
        let at_key = |error: Error| error.at(format_args!("`{key}`"));
        flatten(self, rows.clone(), inner, &mut values).map_err(at_key)?;
        // With no early exit, the usual case compiles to SIMD.
        let are_finite = values.iter().fold(true, |all, value| all & value.is_finite());
        if !are_finite && !self.document.budget.allows_nan.get() {
            let index = values.iter().take_while(|value| value.is_finite()).count();
            let frame = rows.start + index / (values.len() / rows.len());
            bail!("`{key}` is {} in frame {frame}; repair or remove that frame", values[index]);
        }
        Ok(Floats { shape, values })
    }
}

fn shape_of(item: Item, key: &str, wanted: Shape) -> Result<Vec<usize>> {
    let fits = |shape: &Vec<usize>| {
        shape.len() == wanted.len()
            && wanted.iter().zip(shape).all(|(want, &size)| want.is_none_or(|n| n == size))
    };
    item.shape().filter(fits).ok_or_else(|| {
        let sizes = wanted.iter().map(|size| size.map_or("any".into(), |size| size.to_string()));
        let sizes = sizes.collect::<Vec<_>>().join(", ");
        wrong_kind(item, key, &format!("an array of numbers of shape [{sizes}]"))
    })
}

fn wrong_kind(item: Item, key: &str, wanted: &str) -> Error {
    match item.object() {
        Some(Object::Member(member)) if let Err(fault) = &***member => {
            fault.clone().at(format_args!("`{key}`"))
        }
        _ => invalid!("`{key}` is {}; save it as {wanted}", item.describe()),
    }
}

/// Appends these rows, each of which must have the shape `inner`.
fn flatten<T: Float>(
    item: Item,
    rows: Range<usize>,
    inner: &[usize],
    out: &mut Vec<T>,
) -> Result<()> {
    let uneven = || Error::format("its lists are uneven; save it as an array of numbers");
    if let Some(array) = item.array() {
        return array.decode(rows, out);
    }
    if item.elements().is_none() {
        out.extend(item.number().filter(|_| !rows.is_empty()).and_then(T::from));
        return Ok(());
    }
    for index in rows {
        let row = item.element(index).ok_or_else(uneven)?;
        let Some((&length, deeper)) = inner.split_first() else {
            out.push(row.number().and_then(T::from).ok_or_else(uneven)?);
            continue;
        };
        let fits = match row.array() {
            Some(array) => array.layout.shape() == inner,
            None => row.elements().is_some_and(|elements| elements.len() == length),
        };
        if !fits {
            return Err(uneven());
        }
        item.document.budget.decoded.spend(BYTES_PER_LIST)?;
        flatten(row, 0..length, deeper, out)?;
    }
    Ok(())
}
