//! torch's tensors: views of storages, which lie outside the pickle and are named by key.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use super::machine;
use crate::bytes::{Cursor, Span, truncated};
use crate::document::{Array, Document, Dtype, Item, Layout, Object, Value};
use crate::error::{Result, bail, invalid, quote};

/// A legacy file's first pickle holds this number, after its protocol and perhaps a frame.
const MAGIC: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

/// Finds the data of a storage, given its key and its length in bytes.
pub type Storages<'a> = &'a dyn Fn(&str, u64) -> Option<Span>;

/// The storage with the id `("storage", class, key, device, count)`, as a flat array.
pub fn storage(id: Item, find: Storages) -> Result<Object> {
    let class = id.element(1).and_then(Item::global).and_then(dtype);
    let (Some(dtype), Some(key)) = (class, id.element(2).and_then(Item::text)) else {
        return Ok(Object::Opaque(Value::None));
    };
    id.document.budget.objects.spend(key.len() as u64)?;
    let array = || {
        let layout = Layout::dense(&[id.element(4)?.size()?], dtype, false)?;
        let data = find(key, layout.bytes())?;
        Array::new(layout, data)
    };
    let short =
        || invalid!("tensor data {} is missing or short; copy or save it again", quote(key));
    Ok(Object::Array(Box::new(array().ok_or_else(short)?)))
}

/// Builds a tensor from its arguments: `(storage, offset, shape, strides, needs gradient, hooks,
/// ...)`. Version 3 adds the type of the elements, and either may end with flags such as "negated".
pub fn tensor(arguments: Item) -> Option<Object> {
    let stated = arguments.element(6).and_then(Item::global);
    let flags = arguments.elements()?.skip(6).take(2).find_map(Item::entries);
    let storage = arguments.element(0)?.object().filter(|_| flags.is_none_or(|it| it.len() == 0));
    let Some(Object::Array(storage)) = storage else { return Some(Object::Opaque(Value::None)) };
    let Some(dtype) = stated.map_or(Some(storage.layout.dtype), dtype) else {
        return Some(Object::Opaque(Value::None));
    };
    let shape = arguments.element(2)?.sizes()?;
    let strides = arguments.element(3)?.sizes()?;
    let layout = Layout::strided(&shape, &strides, dtype).filter(|_| !dtype.is_name())?;
    Some(Object::Array(Box::new(storage.view(arguments.element(1)?.size()?, layout)?)))
}

/// The element type of a class of storage, or of a `torch.dtype`.
fn dtype(name: &str) -> Option<Dtype> {
    let (kind, bytes) = match name.strip_prefix("torch.")?.rsplit('.').next()? {
        "HalfStorage" => (b'f', 2),
        "FloatStorage" => (b'f', 4),
        "DoubleStorage" => (b'f', 8),
        "BFloat16Storage" => (Dtype::BFLOAT, 2),
        "ComplexFloatStorage" => (b'c', 8),
        "ComplexDoubleStorage" => (b'c', 16),
        "BoolStorage" => (b'b', 1),
        "CharStorage" => (b'i', 1),
        "ShortStorage" => (b'i', 2),
        "IntStorage" => (b'i', 4),
        "LongStorage" => (b'i', 8),
        "ByteStorage" | "UntypedStorage" => (b'u', 1),
        "uint16" => (b'u', 2),
        "uint32" => (b'u', 4),
        "uint64" => (b'u', 8),
        _ => return None,
    };
    Some(Dtype::new(kind, bytes))
}

pub fn is_legacy(input: &mut Cursor) -> Result<bool> {
    let head = input.peek(32)?;
    Ok([2, 11].iter().any(|&start| head.get(start..).is_some_and(|at| at.starts_with(MAGIC))))
}

/// Reads five pickles (magic, version, system, the data, its storages' keys), then the storages,
/// each after its count of elements.
pub fn read_legacy(input: &mut Cursor, document: &mut Document, depth: usize) -> Result<Value> {
    // Each storage's length, and a place for its data, which comes after the tensors that use it.
    let wanted = RefCell::new(HashMap::<String, (u64, Rc<OnceCell<Span>>)>::new());
    let promise = |key: &str, len| {
        let data = wanted.borrow_mut().entry(key.into()).or_insert((len, Rc::default())).1.clone();
        Some(Span::lazy(len, move || data.get().cloned().ok_or_else(truncated)))
    };
    let mut root = Value::None;
    for _ in 0..4 {
        root = machine::run(input, document, &promise, depth)?;
    }
    let keys = machine::run(input, document, &promise, depth)?;
    for key in document.item(keys).elements().into_iter().flatten() {
        let Some((len, data)) = key.text().and_then(|key| wanted.borrow_mut().remove(key)) else {
            bail!("it holds a tensor of an unknown type; save it as float32");
        };
        input.span(8)?;
        _ = data.set(input.span(len)?);
    }
    Ok(root)
}
