//! numpy's arrays, scalars and types, from their arguments and states. `None` means a bad one.

use crate::bytes::Span;
use crate::document::{Array, Dtype, Item, Layout, Object, Value};
use crate::error::Result;

/// In the last field of a dtype's state.
const HOLDS_OBJECTS_FLAG: usize = 1;

/// The state is `(version, byte order, ..., flags)`.
pub fn with_state(dtype: Dtype, state: Item) -> Dtype {
    let flags = state.element(7).and_then(Item::size).unwrap_or(0);
    Dtype {
        big_endian: state.element(1).and_then(Item::text) == Some(">"),
        holds_objects: dtype.holds_objects || flags & HOLDS_OBJECTS_FLAG != 0,
        ..dtype
    }
}

/// The state is `(version, shape, dtype, is Fortran, data)`.
pub fn from_state(state: Item) -> Option<Result<Object>> {
    let fortran = state.element(3)?.number()? != 0.0;
    let layout = layout(state.element(1)?, state.element(2)?, fortran)?;
    let data = state.element(4)?;
    if !layout.dtype.holds_objects {
        return array(layout, bytes(data)?);
    }
    // The data is a flat list.
    Some(Ok(match (layout.dtype.kind, layout.shape().len()) {
        (b'O', 0) => Object::Boxed(data.element(0)?.value()),
        (b'O', 1) => Object::Boxed(data.value()),
        _ => Object::Opaque(Value::None),
    }))
}

/// The arguments are `(data, dtype, shape, order)`, and the axes too for a transposed array.
pub fn from_buffer(arguments: Item) -> Option<Result<Object>> {
    let order = arguments.element(3)?.text()?;
    let stored = layout(arguments.element(2)?, arguments.element(1)?, order == "F")?;
    let layout = match order {
        "C" | "F" => stored,
        _ => stored.transposed(&arguments.element(4)?.sizes()?)?,
    };
    array(layout, bytes(arguments.element(0)?)?)
}

/// The arguments are `(dtype, data)`.
pub fn scalar(arguments: Item) -> Option<Result<Object>> {
    let dtype = dtype(arguments.element(0)?)?;
    if dtype.holds_objects {
        return Some(Ok(Object::Opaque(Value::None)));
    }
    array(Layout::dense(&[], dtype, false)?, bytes(arguments.element(1)?)?)
}

/// From the state of joblib's `NumpyArrayWrapper`.
pub fn wrapped_layout(state: Item) -> Option<Layout> {
    let fortran = state.field("order").and_then(Item::text) == Some("F");
    layout(state.field("shape")?, state.field("dtype")?, fortran)
}

pub fn array(layout: Layout, data: Span) -> Option<Result<Object>> {
    // An empty string is stored as one letter of padding.
    let fits = data.len() == layout.bytes() || layout.dtype.bytes == 0;
    Array::new(layout, data).filter(|_| fits).map(Object::of_array)
}

pub fn bytes(item: Item) -> Option<Span> {
    let Object::Bytes(bytes) = item.object()? else { return None };
    Some(bytes.clone())
}

fn layout(shape: Item, element: Item, fortran: bool) -> Option<Layout> {
    Layout::dense(&shape.sizes()?, dtype(element)?, fortran)
}

fn dtype(item: Item) -> Option<Dtype> {
    let &Object::Dtype(dtype) = item.object()? else { return None };
    Some(dtype)
}
