//! Python's data, from whichever container held it: dicts, lists, text, numbers and arrays.
//!
//! Objects lie in one flat list and refer to each other by index. So shared and cyclic references
//! cost nothing, and no depth of nesting can overflow the stack, even on drop. The data of arrays
//! stays where it is until a reader asks for it, through the methods in `fields`.

mod array;
mod fields;

use std::borrow::Cow;
use std::rc::Rc;

pub use self::array::{Array, Dtype, Layout};
pub use self::fields::Floats;
use crate::bytes::{Budget, Lazy, MAX_SHORT_BYTES, Span};
use crate::error::{Result, quote};

/// The most axes of an array, as in numpy 1.
pub const MAX_DIMENSIONS: usize = 32;
/// Longer text is data, not a name, and is left in the file.
pub const MAX_TEXT_BYTES: usize = 4096;

/// A number, or a reference to an object of a [`Document`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Value {
    #[default]
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Object(usize),
}

pub enum Object {
    Text(Box<str>),
    /// UTF-8 of over [`MAX_TEXT_BYTES`].
    LongText(Span),
    Bytes(Span),
    /// A list, tuple or set, or an array of objects.
    Sequence(Vec<Value>),
    /// Keys and values in turn, in the order that they were set.
    Dict(Vec<Value>),
    Array(Box<Array>),
    /// Stands for another object: an array of no dimensions for the one that it holds, or an
    /// instance of a class for the dict of its attributes.
    Boxed(Value),
    /// An npz member, which is read when [`Item::field`] names it.
    Member(Box<Lazy<Document>>),
    /// A class or function, as `module.name`.
    Global(Box<str>),
    Dtype(Dtype),
    /// An array whose state is still to come, with its data in it.
    NumpyArray,
    /// An array whose state is still to come, with its data straight after it.
    JoblibArray,
    /// What is not data, with the global that would have made it, if any.
    Opaque(Value),
}

impl Object {
    /// Wraps an array. An array of one short string becomes that text.
    pub fn of_array(array: Array) -> Result<Self> {
        if array.layout.dtype.is_name() && array.layout.len() == 1 {
            return Ok(Self::Text(array.texts()?.concat().into()));
        }
        Ok(Self::Array(Box::new(array)))
    }

    /// Roughly the memory that the object takes, without its values and array data.
    fn footprint(&self) -> u64 {
        let owned = match self {
            Self::Text(text) | Self::Global(text) => text.len(),
            Self::Array(array) => size_of::<Array>() + size_of_val(&*array.layout.axes),
            _ => 0,
        };
        (2 * size_of::<Self>() + owned) as u64
    }
}

/// All that a container holds.
pub struct Document {
    objects: Vec<Object>,
    root: Value,
    pub budget: Rc<Budget>,
}

impl Document {
    /// Builds a document with `fill`, which adds the objects and returns the root.
    pub fn build(
        budget: &Rc<Budget>,
        fill: impl FnOnce(&mut Self) -> Result<Value>,
    ) -> Result<Self> {
        let mut document = Self { objects: Vec::new(), root: Value::None, budget: budget.clone() };
        document.root = fill(&mut document)?;
        Ok(document)
    }

    pub fn root(&self) -> Item<'_> {
        self.item(self.root)
    }

    pub fn item(&self, value: Value) -> Item<'_> {
        match self.object(value) {
            Some(&Object::Boxed(value)) => Item { document: self, value },
            _ => Item { document: self, value },
        }
    }

    pub fn add(&mut self, object: Object) -> Result<Value> {
        self.budget.objects.spend(object.footprint())?;
        self.objects.push(object);
        Ok(Value::Object(self.objects.len() - 1))
    }

    /// Changes an object in place, so that every reference to it follows.
    pub fn replace(&mut self, value: Value, object: Object) -> Result<()> {
        self.budget.objects.spend(object.footprint())?;
        if let Some(slot) = self.object_mut(value) {
            *slot = object;
        }
        Ok(())
    }

    pub fn object(&self, value: Value) -> Option<&Object> {
        let Value::Object(index) = value else { return None };
        self.objects.get(index)
    }

    pub fn object_mut(&mut self, value: Value) -> Option<&mut Object> {
        let Value::Object(index) = value else { return None };
        self.objects.get_mut(index)
    }
}

/// The most keys in a record. The search for a field is linear, and one huge dict could be shared
/// by every clip of a file.
const MAX_FIELDS: usize = 256;

/// Something in a [`Document`]. Each accessor returns `None` if the item is of another kind.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub document: &'a Document,
    pub value: Value,
}

impl<'a> Item<'a> {
    /// A string, or an array of one. Python 2 stored strings as bytes.
    pub fn text(self) -> Option<&'a str> {
        match self.object()? {
            Object::Text(text) => Some(text),
            Object::Bytes(bytes) if bytes.len <= MAX_SHORT_BYTES => {
                let Ok(Cow::Borrowed(bytes)) = bytes.bytes(0, bytes.len) else { return None };
                str::from_utf8(bytes).ok()
            }
            _ => None,
        }
    }

    /// A Python number or bool, a numpy scalar, or an array of one element.
    pub fn number(self) -> Option<f64> {
        match self.value {
            Value::Bool(flag) => Some(flag.into()),
            Value::Int(number) => Some(number as f64),
            Value::Float(number) => Some(number),
            _ => {
                let mut values = Vec::new();
                let array = self.array().filter(|array| array.layout.len() == 1)?;
                array.decode(0..1, &mut values).ok().and_then(|()| values.pop())
            }
        }
    }

    /// The shape of numbers: an array, a tensor, one number, or nested lists of these, which go by
    /// their first elements.
    pub fn shape(self) -> Option<Vec<usize>> {
        let mut shape = Vec::new();
        let mut item = self;
        while let Some(mut elements) = item.elements() {
            shape.push(elements.len());
            match elements.next() {
                None => return Some(shape),
                Some(_) if shape.len() > MAX_DIMENSIONS => return None,
                Some(first) => item = first,
            }
        }
        match item.array() {
            Some(array) => shape.extend(array.layout.shape()),
            None => _ = item.number()?,
        }
        Some(shape)
    }

    /// A dict's keys and values. An npz's members are left unread, so that a search for clips
    /// unpacks none.
    pub fn entries(
        self,
    ) -> Option<impl DoubleEndedIterator<Item = (Self, Self)> + ExactSizeIterator> {
        let Object::Dict(flat) = self.object()? else { return None };
        let pairs = flat.as_chunks().0.iter();
        Some(pairs.map(move |&[key, value]| (self.document.item(key), self.document.item(value))))
    }

    /// The elements of a list, a tuple or an array of objects.
    pub fn elements(self) -> Option<impl ExactSizeIterator<Item = Self>> {
        let Object::Sequence(values) = self.object()? else { return None };
        Some(values.iter().map(move |&value| self.document.item(value)))
    }

    pub fn element(self, index: usize) -> Option<Self> {
        let Object::Sequence(values) = self.object()? else { return None };
        Some(self.document.item(*values.get(index)?))
    }

    /// The value of a key in a dict that serves as a record. Python's `None` counts as absent.
    pub fn field(self, name: &str) -> Option<Self> {
        let mut entries = self.entries().filter(|entries| entries.len() <= MAX_FIELDS)?;
        let (_, mut found) = entries.rfind(|(key, _)| key.text() == Some(name))?;
        if let Some(Object::Member(member)) = found.object() {
            found = member.as_ref().as_ref().map_or(found, Document::root);
        }
        (found.value != Value::None).then_some(found)
    }

    pub fn has(self, name: &str) -> bool {
        self.field(name).is_some()
    }

    pub fn has_all(self, names: &[&str]) -> bool {
        names.iter().all(|name| self.has(name))
    }

    /// What kind of thing this is, for a message.
    pub fn describe(self) -> String {
        match self.object() {
            None if self.value == Value::None => "None".into(),
            None => "a number".into(),
            Some(Object::Text(_) | Object::LongText(_) | Object::Bytes(_)) => "a string".into(),
            Some(Object::Sequence(_)) => match self.shape() {
                Some(shape) => format!("a list of shape {shape:?}"),
                None => "a list".into(),
            },
            Some(Object::Dict(_)) => "a dict".into(),
            Some(Object::Array(array)) => {
                let layout = &array.layout;
                format!("an array of shape {:?} and type {}", layout.shape(), layout.dtype)
            }
            Some(&Object::Opaque(maker)) if let Some(name) = self.document.item(maker).global() => {
                format!("an object that only running {} would make", quote(name))
            }
            Some(_) => "a Python object".into(),
        }
    }

    /// An array of real numbers.
    pub fn array(self) -> Option<&'a Array> {
        let Object::Array(array) = self.object()? else { return None };
        array.layout.dtype.is_number().then_some(array)
    }

    pub fn global(self) -> Option<&'a str> {
        let Object::Global(name) = self.object()? else { return None };
        Some(name)
    }

    /// A Python integer that is not negative.
    pub fn size(self) -> Option<usize> {
        let Value::Int(number) = self.value else { return None };
        number.try_into().ok()
    }

    /// A shape, or a tuple like one.
    pub fn sizes(self) -> Option<Vec<usize>> {
        self.elements().filter(|sizes| sizes.len() <= MAX_DIMENSIONS)?.map(Self::size).collect()
    }

    pub fn object(self) -> Option<&'a Object> {
        self.document.object(self.value)
    }
}
