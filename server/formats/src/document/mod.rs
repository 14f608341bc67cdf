//! Python's data, from whichever container held it: dicts, lists, text, numbers and arrays.
//!
//! Objects lie in one flat list and refer to each other by index. So shared and cyclic references
//! cost nothing, and no depth of nesting can overflow the stack, even on drop. The data of arrays
//! stays where it is until a reader asks for it, through [`crate::record`].

mod array;
mod dtype;
mod item;

use std::cell::OnceCell;
use std::rc::Rc;

pub use self::array::{Array, Layout};
pub use self::dtype::{Dtype, Real};
pub use self::item::Item;
use crate::bytes::{Budget, Span};
use crate::error::{Error, Result};

/// As in numpy 1.
pub const MAX_DIMENSIONS: usize = 32;
/// Longer text is data, not a name, and is left in the file.
pub const MAX_TEXT_BYTES: usize = 4096;
/// Bytes up to this many may be a Python 2 string, and so are kept in memory.
pub const MAX_SHORT_BYTES: u64 = 255;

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
    Member(Box<Member>),
    /// A class or function, as `module.name`.
    Global(Box<str>),
    Dtype(Dtype),
    /// An array whose state is still to come.
    Unbuilt(Unbuilt),
    /// What is not data, with the global that would have made it, if any.
    Opaque(Value),
}

impl Object {
    /// An array, or its text if it holds one short string.
    pub fn of_array(array: Array) -> Result<Self> {
        let layout = &array.layout;
        if layout.dtype.is_text() && layout.len() == 1 && layout.dtype.bytes <= MAX_TEXT_BYTES {
            return Ok(Self::Text(array.texts()?.concat().into()));
        }
        Ok(Self::Array(Box::new(array)))
    }

    /// Roughly the memory that it takes, without values and data.
    fn footprint(&self) -> u64 {
        let owned = match self {
            Self::Text(text) | Self::Global(text) => text.len(),
            Self::Array(array) => array.footprint(),
            _ => 0,
        };
        (2 * size_of::<Self>() + owned) as u64
    }
}

/// Who wrote an array, which decides where its data will be.
#[derive(Clone, Copy)]
pub enum Unbuilt {
    /// In its state.
    Numpy,
    /// In the stream, straight after its state.
    Joblib,
}

/// A document inside another, which is read when it is first looked at.
pub struct Member {
    read: Box<dyn Fn() -> Result<Document>>,
    document: OnceCell<Result<Document>>,
}

impl Member {
    pub fn new(read: impl Fn() -> Result<Document> + 'static) -> Box<Self> {
        Box::new(Self { read: Box::new(read), document: OnceCell::new() })
    }

    fn document(&self) -> Result<&Document, &Error> {
        self.document.get_or_init(&self.read).as_ref()
    }
}

/// All that a container holds.
pub struct Document {
    objects: Vec<Object>,
    root: Value,
    pub budget: Rc<Budget>,
}

impl Document {
    /// `fill` adds the objects, and gives the root.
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
        Item::new(self, value)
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
