//! Looking at what a document holds.

use super::{Array, Document, MAX_DIMENSIONS, MAX_SHORT_BYTES, Object, Value};
use crate::bytes::Budget;
use crate::error::{Error, quote};

/// The search for a field is linear, and one huge dict could be shared by every clip of a file.
const MAX_FIELDS: usize = 256;

/// Something in a [`Document`]. Each accessor gives `None` if it is something else.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    document: &'a Document,
    value: Value,
}

impl<'a> Item<'a> {
    pub(super) fn new(document: &'a Document, value: Value) -> Self {
        match document.object(value) {
            Some(&Object::Boxed(value)) => Self { document, value },
            _ => Self { document, value },
        }
    }

    /// A string, or an array of one. Python 2 stored strings as bytes.
    pub fn text(self) -> Option<&'a str> {
        match self.object()? {
            Object::Text(text) => Some(text),
            Object::Bytes(bytes) if bytes.len() <= MAX_SHORT_BYTES => {
                str::from_utf8(bytes.in_memory()?).ok()
            }
            _ => None,
        }
    }

    /// A Python number or bool, a numpy scalar, or an array of one element.
    pub fn number(self) -> Option<f64> {
        match self.value() {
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

    /// A dict's keys and values. An npz member is a dict only once [`Item::field`] has named it,
    /// so that a search for clips unpacks none.
    pub fn entries(
        self,
    ) -> Option<impl DoubleEndedIterator<Item = (Self, Self)> + ExactSizeIterator + Clone> {
        let Object::Dict(flat) = self.document.object(self.value)? else { return None };
        let pairs = flat.as_chunks().0.iter();
        Some(pairs.map(move |&[key, value]| (self.document.item(key), self.document.item(value))))
    }

    /// The elements of a list, a tuple or an array of objects.
    pub fn elements(
        self,
    ) -> Option<impl DoubleEndedIterator<Item = Self> + ExactSizeIterator + Clone> {
        let document = self.opened().document;
        let Object::Sequence(values) = self.object()? else { return None };
        Some(values.iter().map(move |&value| document.item(value)))
    }

    pub fn element(self, index: usize) -> Option<Self> {
        let Object::Sequence(values) = self.object()? else { return None };
        Some(self.opened().document.item(*values.get(index)?))
    }

    /// The value of a key in a dict that serves as a record. Python's `None` counts as absent.
    pub fn field(self, name: &str) -> Option<Self> {
        let mut entries = self.entries().filter(|entries| entries.len() <= MAX_FIELDS)?;
        let found = entries.rfind(|(key, _)| key.text() == Some(name))?.1.opened();
        (found.value != Value::None).then_some(found)
    }

    pub fn has(self, name: &str) -> bool {
        self.field(name).is_some()
    }

    /// What kind of thing this is, for a message.
    pub fn describe(self) -> String {
        match self.object() {
            None if self.value() == Value::None => "None".into(),
            None => "a number".into(),
            Some(Object::Text(_) | Object::LongText(_) | Object::Bytes(_)) => "a string".into(),
            Some(Object::Sequence(_)) => match self.shape() {
                Some(shape) => format!("a list of shape {shape:?}"),
                None => "a list".into(),
            },
            Some(Object::Dict(_)) => "a dict".into(),
            Some(Object::Array(array)) => array.to_string(),
            Some(Object::Member(_)) => "unreadable".into(),
            Some(&Object::Opaque(maker))
                if let Some(name) = self.opened().document.item(maker).global() =>
            {
                format!("an object that only running {} would make", quote(name))
            }
            Some(_) => "a Python object".into(),
        }
    }

    /// Why this npz member cannot be read, if it is one that cannot.
    pub fn fault(self) -> Option<Error> {
        let Object::Member(member) = self.object()? else { return None };
        member.document().err().cloned()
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
        let Value::Int(number) = self.value() else { return None };
        number.try_into().ok()
    }

    /// A shape, or a tuple like one.
    pub fn sizes(self) -> Option<Vec<usize>> {
        self.elements().filter(|sizes| sizes.len() <= MAX_DIMENSIONS)?.map(Self::size).collect()
    }

    pub fn value(self) -> Value {
        self.opened().value
    }

    pub fn object(self) -> Option<&'a Object> {
        let Self { document, value } = self.opened();
        document.object(value)
    }

    pub fn budget(self) -> &'a Budget {
        &self.document.budget
    }

    /// What an npz member holds, or else this itself.
    fn opened(self) -> Self {
        match self.document.object(self.value) {
            Some(Object::Member(member)) => member.document().map_or(self, Document::root),
            _ => self,
        }
    }
}
