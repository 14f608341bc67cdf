//! The allow-list: what the calls and states in a pickle stand for. Nothing is called.
//!
//! The functions that build numpy's objects return `None` for bad arguments.

use std::io::{self, BufRead, ErrorKind, Read};

use super::machine::{self, Machine};
use super::torch;
use crate::bytes::{Budget, Cursor, Span};
use crate::document::{Array, Dtype, Item, Layout, Object, Value};
use crate::error::Result;

impl Machine<'_, '_> {
    pub fn call(&mut self, callee: Value, arguments: Value) -> Result<Value> {
        let arguments = self.document.item(arguments);
        let first = arguments.element(0);
        let argument = |index| arguments.element(index).map_or(Value::None, |item| item.value);
        let name = self.document.item(callee).global().unwrap_or_default();
        let is_loop_mode = |class: &str| class.ends_with(".LoopMode");
        // numpy 2 renamed `core`.
        let in_core = name.strip_prefix("numpy.core.").or(name.strip_prefix("numpy._core."));
        let object = match in_core.unwrap_or(name) {
            "numpy.dtype" => first.and_then(Item::text).map(Dtype::parse).map(Object::Dtype),
            "multiarray._reconstruct" => Some(Object::NumpyArray),
            "joblib.numpy_pickle.NumpyArrayWrapper" => Some(Object::JoblibArray),
            "multiarray.scalar" => scalar(arguments).transpose()?,
            "numeric._frombuffer" => array_from_buffer(arguments).transpose()?,
            "torch._utils._rebuild_tensor"
            | "torch._utils._rebuild_tensor_v2"
            | "torch._utils._rebuild_tensor_v3" => torch::tensor(arguments),
            "torch._utils._rebuild_parameter"
            | "torch._utils._rebuild_parameter_with_state"
            | "torch.Size" => return Ok(argument(0)),
            // A tensor of a subclass or with attributes: `(function, class, arguments, state)`.
            "torch._tensor._rebuild_from_type_v2" => {
                arguments.element(2).and_then(torch::tensor).or(Some(Object::Opaque(callee)))
            }
            // The storage of a tensor in a plain pickle is a legacy file of its own.
            "torch.storage._load_from_bytes" if let Some(file) = first.and_then(bytes) => {
                // The same bytes may be loaded again and again.
                self.document.budget.decoded.spend(file.len)?;
                return torch::read_legacy(&mut Cursor::new(&file), self.document, self.depth + 1);
            }
            "collections.OrderedDict" => Some(Object::Dict(pairs(first, &self.document.budget)?)),
            // Protocol 2 has no bytes, and writes them as Latin-1 text or as `bytes()`.
            "_codecs.encode" => latin1(first, &self.document.budget)?.map(Object::Bytes),
            "__builtin__.bytes" => Some(Object::Bytes(Vec::new().into())),
            // Protocols 0 and 1 make an instance from `(class, built-in base, the base's value)`.
            "copy_reg._reconstructor" | "copyreg._reconstructor" => {
                return match (argument(0), argument(2)) {
                    (class, Value::None) if class != Value::None => self.call(class, Value::None),
                    (_, value) => Ok(value),
                };
            }
            // MimicKit's enum is pickled by its number, and in Python 3.11 by its name.
            _ if is_loop_mode(name) => return Ok(argument(0)),
            "builtins.getattr" | "__builtin__.getattr"
                if first.and_then(Item::global).is_some_and(is_loop_mode) =>
            {
                return Ok(argument(1));
            }
            _ => Some(Object::Opaque(callee)),
        };
        let object = object.ok_or_else(|| self.damaged("bad arguments for an array"))?;
        self.document.add(object)
    }

    /// Gives the object `target` its state, in place, since the memo may refer to it already.
    pub fn build(&mut self, target: Value, state: Value) -> Result<()> {
        let item = self.document.item(state);
        let built = match self.document.object(target) {
            Some(&Object::Dtype(dtype)) => Some(Object::Dtype(dtype_with_state(dtype, item))),
            Some(Object::NumpyArray) => array_from_state(item).transpose()?,
            Some(Object::JoblibArray) => self.inline_array(state)?,
            Some(Object::Opaque(_)) if let Some(fields) = attributes(item) => {
                Some(Object::Boxed(fields))
            }
            _ => return Ok(()),
        };
        let built =
            built.ok_or_else(|| self.damaged("an array's shape, type and data disagree"))?;
        self.document.replace(target, built)
    }

    /// Reads a joblib array. joblib writes its data into the stream, straight after its state.
    fn inline_array(&mut self, state: Value) -> Result<Option<Object>> {
        let item = self.document.item(state);
        let is_padded = item.has("numpy_array_alignment_bytes");
        let fortran = item.field("order").and_then(Item::text) == Some("F");
        let Some(layout) = layout(item.field("shape"), item.field("dtype"), fortran) else {
            return Ok(None);
        };
        // Nothing else refers to the state, which in a file of many clips is most of the memory.
        self.document.replace(state, Object::Opaque(Value::None))?;
        if layout.dtype.holds_objects {
            let array = machine::run(self.input, self.document, self.storages, self.depth + 1)?;
            return Ok(Some(Object::Boxed(self.document.item(array).value)));
        }
        if is_padded {
            let padding = self.input.unsigned::<1>()?;
            self.input.span(padding)?;
        }
        let data = self.input.span(layout.bytes())?;
        array(layout, data).transpose()
    }
}

/// The dict of an instance's attributes. With `__slots__`, its state is `(None, dict)`.
fn attributes(state: Item) -> Option<Value> {
    let has_only_slots = state.element(0).is_some_and(|first| first.value == Value::None);
    let fields = if has_only_slots { state.element(1)? } else { state };
    fields.entries().map(|_| fields.value)
}

/// Flattens the list of pairs that Python 2 gave an `OrderedDict` as its items.
fn pairs(list: Option<Item>, budget: &Budget) -> Result<Vec<Value>> {
    let Some(list) = list.and_then(Item::elements) else { return Ok(Vec::new()) };
    budget.objects.spend((list.len() * size_of::<[Value; 2]>()) as u64)?;
    let pair = |pair: Item| Some([pair.element(0)?.value, pair.element(1)?.value]);
    Ok(list.filter_map(pair).flatten().collect())
}

fn latin1(text: Option<Item>, budget: &Budget) -> Result<Option<Span>> {
    let text = match text.and_then(Item::object) {
        Some(Object::Text(text)) => text.as_bytes().to_vec().into(),
        Some(Object::LongText(text)) => text.clone(),
        _ => return Ok(None),
    };
    budget.unpack(Latin1(Cursor::new(&text))).map(Some)
}

/// Reads UTF-8 whose letters are all below 256 as a byte a letter.
struct Latin1<'a>(Cursor<'a>);

impl Read for Latin1<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let ahead = self.0.peek(2).map_err(io::Error::other)?;
        let mut rest = ahead;
        let mut count = 0;
        for byte in buffer {
            (*byte, rest) = match *rest {
                [ascii @ ..0x80, ref rest @ ..] => (ascii, rest),
                [lead @ (0xc2 | 0xc3), low, ref rest @ ..] => (lead << 6 | low & 0x3f, rest),
                _ if rest.is_empty() || count > 0 => break,
                _ => return Err(ErrorKind::InvalidData.into()),
            };
            count += 1;
        }
        let used = ahead.len() - rest.len();
        self.0.consume(used);
        Ok(count)
    }
}

/// A flag in the last field of a dtype's state.
const HOLDS_OBJECTS_FLAG: usize = 1;

/// Applies a dtype's state, which is `(version, byte order, ..., flags)`.
fn dtype_with_state(dtype: Dtype, state: Item) -> Dtype {
    let flags = state.element(7).and_then(Item::size).unwrap_or(0);
    Dtype {
        big_endian: state.element(1).and_then(Item::text) == Some(">"),
        holds_objects: dtype.holds_objects || flags & HOLDS_OBJECTS_FLAG != 0,
        ..dtype
    }
}

/// Builds an array from its state, which is `(version, shape, dtype, is Fortran, data)`.
fn array_from_state(state: Item) -> Option<Result<Object>> {
    let fortran = state.element(3)?.number()? != 0.0;
    let layout = layout(state.element(1), state.element(2), fortran)?;
    let data = state.element(4)?;
    if !layout.dtype.holds_objects {
        return array(layout, bytes(data)?);
    }
    // The data is a flat list.
    Some(Ok(match (layout.dtype.kind, layout.shape().len()) {
        (b'O', 0) => Object::Boxed(data.element(0)?.value),
        (b'O', 1) => Object::Boxed(data.value),
        _ => Object::Opaque(Value::None),
    }))
}

/// Builds an array from the arguments of `_frombuffer`: `(data, dtype, shape, order)`, and the axes
/// too for a transposed array.
fn array_from_buffer(arguments: Item) -> Option<Result<Object>> {
    let order = arguments.element(3)?.text()?;
    let stored = layout(arguments.element(2), arguments.element(1), order == "F")?;
    let layout = match order {
        "C" | "F" => stored,
        _ => stored.transposed(&arguments.element(4)?.sizes()?)?,
    };
    array(layout, bytes(arguments.element(0)?)?)
}

/// Builds a numpy scalar from its arguments, `(dtype, data)`.
fn scalar(arguments: Item) -> Option<Result<Object>> {
    let &Object::Dtype(dtype) = arguments.element(0)?.object()? else { return None };
    if dtype.holds_objects {
        return Some(Ok(Object::Opaque(Value::None)));
    }
    array(Layout::dense(&[], dtype, false)?, bytes(arguments.element(1)?)?)
}

fn array(layout: Layout, data: Span) -> Option<Result<Object>> {
    // An empty string is stored as one letter of padding.
    let fits = data.len == layout.bytes() || layout.dtype.bytes == 0;
    Array::new(layout, data).filter(|_| fits).map(Object::of_array)
}

fn bytes(item: Item) -> Option<Span> {
    let Object::Bytes(bytes) = item.object()? else { return None };
    Some(bytes.clone())
}

fn layout(shape: Option<Item>, dtype: Option<Item>, fortran: bool) -> Option<Layout> {
    let &Object::Dtype(dtype) = dtype?.object()? else { return None };
    Layout::dense(&shape?.sizes()?, dtype, fortran)
}
