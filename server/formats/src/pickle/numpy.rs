//! The allow-list: the calls and states that make numpy's and joblib's arrays.

use std::io::BufRead;

use super::array::{Dtype, Layout};
use super::input::Input;
use super::machine::{self, Nesting};
use super::{Document, Item, MAX_NAME_BYTES, Object, Value};
use crate::error::Result;

const MAX_DIMENSIONS: usize = 32;
/// In the last field of a dtype's state.
const HOLDS_OBJECTS_FLAG: usize = 1;

/// Who wrote an array, which decides where its data will be.
#[derive(Clone, Copy, Debug)]
pub enum Unbuilt {
    /// In its state.
    Numpy,
    /// In the stream, straight after its state.
    Joblib,
}

/// What calling `callee` stands for. Nothing is called.
pub fn call(
    input: &mut Input<impl BufRead>,
    document: &mut Document,
    callee: Value,
    arguments: Value,
) -> Result<Value> {
    let arguments = document.item(arguments);
    let name = document.item(callee).global().unwrap_or_default();
    // numpy 2 renamed `core`.
    let in_core = name.strip_prefix("numpy.core.").or_else(|| name.strip_prefix("numpy._core."));
    let object = match in_core.unwrap_or(name) {
        "numpy.dtype" => {
            arguments.element(0).and_then(Item::text).map(Dtype::parse).map(Object::Dtype)
        }
        "multiarray._reconstruct" => Some(Object::Unbuilt(Unbuilt::Numpy)),
        "joblib.numpy_pickle.NumpyArrayWrapper" => Some(Object::Unbuilt(Unbuilt::Joblib)),
        "multiarray.scalar" => scalar(arguments),
        "numeric._frombuffer" => from_buffer(arguments),
        "collections.OrderedDict" => Some(Object::Dict(Vec::new())),
        // Protocol 2 has no bytes, and writes them as Latin-1 text or as `bytes()`.
        "_codecs.encode" => latin1(arguments),
        "__builtin__.bytes" => Some(Object::Bytes(Vec::new())),
        _ => Some(Object::Opaque(callee)),
    };
    let object = object.ok_or_else(|| input.damaged("bad arguments for an array"))?;
    input.spend(match &object {
        Object::Bytes(bytes) => bytes.capacity() as u64,
        Object::Array { layout, .. } => layout.footprint(),
        _ => 0,
    })?;
    Ok(document.add(object))
}

/// Gives `target` its state, in place, since the memo may refer to it already.
pub fn build(
    input: &mut Input<impl BufRead>,
    document: &mut Document,
    target: Value,
    state: Value,
    nesting: Nesting,
) -> Result<()> {
    let built = match document.item(target).object() {
        Some(&Object::Dtype(dtype)) => Some(Object::Dtype(with_state(dtype, document.item(state)))),
        Some(Object::Unbuilt(Unbuilt::Numpy)) => from_state(document.item(state)),
        Some(Object::Unbuilt(Unbuilt::Joblib)) => inline(input, document, state, nesting)?,
        _ => return Ok(()),
    };
    if let Some(Object::Array { layout, .. }) = &built {
        input.spend(layout.footprint())?;
    }
    let (Some(built), Some(slot)) = (built, document.object_mut(target)) else {
        return Err(input.damaged("an array's shape, type and data disagree"));
    };
    *slot = built;
    Ok(())
}

/// The state is `(version, byte order, ..., flags)`.
fn with_state(dtype: Dtype, state: Item) -> Dtype {
    let flags = state.element(7).and_then(Item::size).unwrap_or(0);
    Dtype {
        big_endian: state.element(1).and_then(Item::text) == Some(">"),
        holds_objects: dtype.holds_objects || flags & HOLDS_OBJECTS_FLAG != 0,
        ..dtype
    }
}

/// The state is `(version, shape, dtype, is Fortran, data)`.
fn from_state(state: Item) -> Option<Object> {
    let fortran = matches!(state.element(3)?.value, Value::Bool(true) | Value::Int(1));
    array(layout(state.element(1)?, state.element(2)?, fortran)?, state.element(4)?)
}

/// The arguments are `(data, dtype, shape, order)`.
fn from_buffer(arguments: Item) -> Option<Object> {
    let fortran = match arguments.element(3)?.text()? {
        "C" => false,
        "F" => true,
        // A transposed array, with its axes as a fifth argument.
        _ => return permuted(arguments),
    };
    array(layout(arguments.element(2)?, arguments.element(1)?, fortran)?, arguments.element(0)?)
}

fn permuted(arguments: Item) -> Option<Object> {
    let stored = layout(arguments.element(2)?, arguments.element(1)?, false)?;
    array(stored.transposed(&sizes(arguments.element(4)?)?)?, arguments.element(0)?)
}

/// The arguments are `(dtype, data)`.
fn scalar(arguments: Item) -> Option<Object> {
    let (dtype, data) = (dtype(arguments.element(0)?)?, arguments.element(1)?);
    Some(match (dtype.kind, data.bytes()) {
        // Clip names that came out of an array are numpy strings, which are UTF-32.
        (b'U', Some(bytes)) if bytes.len() <= MAX_NAME_BYTES && !dtype.big_endian => {
            let letters = bytes.as_chunks().0.iter().map(|&unit| u32::from_le_bytes(unit));
            Object::Bytes(letters.filter_map(char::from_u32).collect::<String>().into_bytes())
        }
        _ => array(Layout::new(Vec::new(), dtype, false)?, data)?,
    })
}

fn inline(
    input: &mut Input<impl BufRead>,
    document: &mut Document,
    state: Value,
    nesting: Nesting,
) -> Result<Option<Object>> {
    let state = document.item(state);
    let fortran = state.field("order").and_then(Item::text) == Some("F");
    let layout = (state.field("shape").zip(state.field("dtype")))
        .and_then(|(shape, dtype)| layout(shape, dtype, fortran));
    let (Some(layout), Nesting::Outer) = (layout, nesting) else { return Ok(None) };
    if layout.dtype.holds_objects {
        machine::run(input, document, Nesting::Inner)?;
        return Ok(Some(Object::Opaque(Value::None)));
    }
    if state.field("numpy_array_alignment_bytes").is_some() {
        input.counted::<1>()?;
    }
    let data = document.add(Object::Bytes(input.bytes(layout.bytes() as u64)?));
    Ok(array(layout, document.item(data)))
}

fn latin1(arguments: Item) -> Option<Object> {
    let bytes = arguments.element(0)?.text()?.chars().map(|letter| u8::try_from(letter).ok());
    bytes.collect::<Option<_>>().map(Object::Bytes)
}

fn array(layout: Layout, data: Item) -> Option<Object> {
    if layout.dtype.holds_objects {
        return Some(Object::Opaque(Value::None));
    }
    (data.bytes()?.len() == layout.bytes())
        .then(|| Object::Array { layout: Box::new(layout), data: data.value })
}

fn layout(shape: Item, element: Item, fortran: bool) -> Option<Layout> {
    Layout::new(sizes(shape)?, dtype(element)?, fortran)
}

fn sizes(tuple: Item) -> Option<Vec<usize>> {
    tuple.elements().filter(|sizes| sizes.len() <= MAX_DIMENSIONS)?.map(Item::size).collect()
}

fn dtype(item: Item) -> Option<Dtype> {
    let &Object::Dtype(dtype) = item.object()? else { return None };
    Some(dtype)
}
