//! Python's pickles (protocols 2 to 5) and joblib's, read as data.
//!
//! Nothing here can run code. A global is only a name: `numpy` makes arrays from the few that it
//! knows, and calling any other gives an opaque object.
//!
//! Objects lie in one flat list and refer to each other by index. So shared and cyclic references
//! cost nothing, and no depth of nesting can overflow the stack, even on drop.

mod array;
mod input;
mod machine;
mod numpy;

use std::io::BufRead;

pub use self::array::Array;
use self::array::{Dtype, Layout};
use self::input::Input;
use crate::error::{Result, quote};

/// Longer bytes are data. They are never decoded as text, which could be asked for many times.
const MAX_NAME_BYTES: usize = 4096;

/// A number, or a reference to an object of a [`Document`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Value {
    #[default]
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Object(usize),
}

#[derive(Debug)]
enum Object {
    Text(String),
    Bytes(Vec<u8>),
    /// A list, tuple or set.
    Sequence(Vec<Value>),
    /// Keys and values in turn, in the order that they were set.
    Dict(Vec<Value>),
    /// A class or function, as `module.name`.
    Global(String),
    Dtype(Dtype),
    /// `data` is [`Object::Bytes`] of just the length that the layout needs.
    Array {
        layout: Box<Layout>,
        data: Value,
    },
    /// An array whose state is still to come.
    Unbuilt(numpy::Unbuilt),
    /// What is not data, with the global that would have made it, if any.
    Opaque(Value),
}

/// All that a pickle holds.
#[derive(Debug, Default)]
pub struct Document {
    objects: Vec<Object>,
    root: Value,
}

impl Document {
    /// Reads a stream that holds one pickle, in about `max_bytes` of memory at most.
    pub fn read(stream: impl BufRead, max_bytes: u64) -> Result<Self> {
        let mut input = Input::new(stream, max_bytes);
        let mut document = Self::default();
        document.root = machine::run(&mut input, &mut document, machine::Nesting::Outer)?;
        input.expect_end()?;
        Ok(document)
    }

    pub fn root(&self) -> Item<'_> {
        self.item(self.root)
    }

    fn item(&self, value: Value) -> Item<'_> {
        Item { document: self, value }
    }

    fn add(&mut self, object: Object) -> Value {
        self.objects.push(object);
        Value::Object(self.objects.len() - 1)
    }

    fn object_mut(&mut self, value: Value) -> Option<&mut Object> {
        let Value::Object(index) = value else { return None };
        self.objects.get_mut(index)
    }
}

/// Something in a [`Document`]. Each accessor gives `None` if it is something else.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    document: &'a Document,
    value: Value,
}

impl<'a> Item<'a> {
    /// A string. Python 2 stored those as bytes.
    pub fn text(self) -> Option<&'a str> {
        match self.object()? {
            Object::Text(text) => Some(text),
            Object::Bytes(bytes) if bytes.len() <= MAX_NAME_BYTES => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    /// A Python number, a numpy scalar, or an array of one element.
    pub fn number(self) -> Option<f64> {
        match self.value {
            Value::Int(number) => Some(number as f64),
            Value::Float(number) => Some(number),
            _ => self.array().filter(|array| array.len() == 1)?.values().pop(),
        }
    }

    /// A numpy array of real numbers.
    pub fn array(self) -> Option<Array<'a>> {
        let Object::Array { layout, data } = self.object()? else { return None };
        Array::new(layout, self.document.item(*data).bytes()?)
    }

    /// A dict's keys and values.
    pub fn entries(
        self,
    ) -> Option<impl DoubleEndedIterator<Item = (Self, Self)> + ExactSizeIterator> {
        let Object::Dict(flat) = self.object()? else { return None };
        let pairs = flat.as_chunks().0.iter();
        Some(pairs.map(move |&[key, value]| (self.document.item(key), self.document.item(value))))
    }

    /// The value of a key in a dict that serves as a record. Python's `None` counts as absent.
    pub fn field(self, name: &str) -> Option<Self> {
        // The search is linear, and one huge dict could be shared by every clip of a file.
        const MAX_FIELDS: usize = 256;
        let mut entries = self.entries().filter(|entries| entries.len() <= MAX_FIELDS)?;
        let (_, found) = entries.rfind(|(key, _)| key.text() == Some(name))?;
        (found.value != Value::None).then_some(found)
    }

    /// What kind of thing this is, for a message.
    pub fn describe(self) -> String {
        match self.object() {
            None if self.value == Value::None => "None".into(),
            None => "a number".into(),
            Some(Object::Text(_) | Object::Bytes(_)) => "a string".into(),
            Some(Object::Sequence(_)) => "a list".into(),
            Some(Object::Dict(_)) => "a dict".into(),
            Some(Object::Array { layout, .. }) => layout.to_string(),
            Some(&Object::Opaque(maker)) if let Some(name) = self.document.item(maker).global() => {
                format!("an object that only running {} would make", quote(name))
            }
            Some(_) => "a Python object".into(),
        }
    }

    fn object(self) -> Option<&'a Object> {
        let Value::Object(index) = self.value else { return None };
        self.document.objects.get(index)
    }

    fn bytes(self) -> Option<&'a [u8]> {
        let Object::Bytes(bytes) = self.object()? else { return None };
        Some(bytes)
    }

    fn global(self) -> Option<&'a str> {
        let Object::Global(name) = self.object()? else { return None };
        Some(name)
    }

    fn size(self) -> Option<usize> {
        let Value::Int(number) = self.value else { return None };
        number.try_into().ok()
    }

    fn elements(self) -> Option<impl DoubleEndedIterator<Item = Self> + ExactSizeIterator> {
        let Object::Sequence(values) = self.object()? else { return None };
        Some(values.iter().map(move |&value| self.document.item(value)))
    }

    fn element(self, index: usize) -> Option<Self> {
        let Object::Sequence(values) = self.object()? else { return None };
        Some(self.document.item(*values.get(index)?))
    }
}
