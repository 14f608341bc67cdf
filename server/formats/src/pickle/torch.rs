//! torch's tensors: views of storages, which lie outside the pickle and are named by key.

use std::cell::RefCell;
use std::collections::HashMap;

use super::machine::Machine;
use crate::bytes::{Cursor, Span};
use crate::document::{Array, Document, Dtype, Item, Layout, Object, Value};
use crate::error::{Error, Result, bail, quote};

/// A legacy file's first pickle holds this number, after its protocol and perhaps a frame.
const MAGIC: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

/// Where a pickle's storages are.
pub enum Storages {
    /// The pickle is not torch's.
    None,
    /// The storages come after the pickle, so a first pass only collects their types, by key.
    Wanted(RefCell<HashMap<String, Dtype>>),
    Found {
        by_key: HashMap<String, Span>,
        big_endian: bool,
    },
}

impl Storages {
    /// The storage with the id `("storage", class, key, device, count)`, as a flat array.
    pub(super) fn find(&self, id: Item) -> Result<Object> {
        let class = id.element(1).and_then(Item::global).and_then(dtype);
        let (Some(dtype), Some(key)) = (class, id.element(2).and_then(Item::text)) else {
            return Ok(Object::Opaque(Value::None));
        };
        match self {
            Self::None => {}
            Self::Wanted(types) => {
                id.budget().objects.spend(key.len() as u64)?;
                types.borrow_mut().insert(key.into(), dtype);
            }
            &Self::Found { ref by_key, big_endian } => {
                let storage = by_key.get(key).and_then(|data| {
                    let shape = [id.element(4)?.size()?];
                    let layout = Layout::dense(&shape, Dtype { big_endian, ..dtype }, false)?;
                    Array::new(layout, data.clone())
                });
                let Some(storage) = storage else {
                    bail!("tensor data {} is missing or short; copy or save it again", quote(key));
                };
                return Ok(Object::Array(Box::new(storage)));
            }
        }
        Ok(Object::Opaque(Value::None))
    }

    /// Removes and returns the key and type that the first pass collected for a storage.
    fn noted(&self, key: Item) -> Option<(String, Dtype)> {
        let Self::Wanted(types) = self else { return None };
        types.borrow_mut().remove_entry(key.text()?)
    }
}

/// Builds a tensor from its arguments: `(storage, offset, shape, strides, needs gradient, hooks,
/// ...)`. Version 3 adds the type of the elements, and either may end with flags such as "negated".
pub fn tensor(arguments: Item) -> Option<Object> {
    let stated = arguments.element(6).and_then(Item::global);
    let flags = arguments.elements()?.skip(6).take(2).find_map(Item::entries);
    let (Some(Object::Array(storage)), 0) =
        (arguments.element(0)?.object(), flags.map_or(0, |flags| flags.len()))
    else {
        return Some(Object::Opaque(Value::None));
    };
    let stored = storage.layout.dtype;
    let dtype = match stated.map(dtype) {
        None => stored,
        Some(Some(dtype)) => Dtype { big_endian: stored.big_endian, ..dtype },
        Some(None) => return Some(Object::Opaque(Value::None)),
    };
    let shape = arguments.element(2)?.sizes()?;
    let strides = arguments.element(3)?.sizes()?;
    let layout = Layout::strided(&shape, &strides, dtype).filter(|_| !dtype.is_text())?;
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
/// each after its count of elements. `input` is at the start of `span`.
pub fn read_legacy(
    span: &Span,
    input: &mut Cursor,
    document: &mut Document,
    depth: usize,
) -> Result<Value> {
    let wanted = Storages::Wanted(RefCell::default());
    let mut data_start = 0;
    let keys = Document::build(&document.budget, |scratch| {
        for _ in 0..4 {
            data_start = input.position();
            Machine::new(input, scratch, &wanted, depth).run()?;
        }
        Machine::new(input, scratch, &Storages::None, depth).run()
    })?;

    let mut by_key = HashMap::new();
    for key in keys.root().elements().into_iter().flatten() {
        let (key, dtype) = wanted.noted(key).ok_or_else(|| {
            Error::format("it holds a tensor of an unknown type; save it as float32")
        })?;
        let count = input.unsigned::<8>()?;
        by_key.insert(key, input.span(count.saturating_mul(dtype.bytes as u64))?);
    }
    // The second pass reads the data with its storages.
    let data = span.slice(data_start, span.len() - data_start)?;
    let found = Storages::Found { by_key, big_endian: false };
    Machine::new(&mut Cursor::new(&data), document, &found, depth).run()
}

/// Reads the storage of a tensor in a plain pickle, which is a legacy file of its own.
pub fn load_storage(file: &Span, outer: &Document, depth: usize) -> Result<Object> {
    // The same bytes may be loaded again and again.
    outer.budget.decoded.spend(file.len())?;
    let read = |inner: &mut _| read_legacy(file, &mut Cursor::new(file), inner, depth);
    let inner = Document::build(&outer.budget, read)?;
    Ok(match inner.root().object() {
        Some(Object::Array(storage)) => Object::Array(storage.clone()),
        _ => Object::Opaque(Value::None),
    })
}
