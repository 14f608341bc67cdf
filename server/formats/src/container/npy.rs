//! numpy's file of one array: a header that is a Python dict, then raw data or a pickle.

use std::rc::Rc;

use crate::bytes::{Budget, Cursor, Span, truncated};
use crate::document::{Array, Document, Dtype, Layout, MAX_DIMENSIONS, Object, Value};
use crate::error::{Error, Result, bail};
use crate::pickle::{self, Storages};

pub const MAGIC: &[u8] = b"\x93NUMPY";
/// numpy itself refuses one of over 10,000 bytes.
const MAX_HEADER: u64 = 1 << 20;

pub fn read(span: &Span, budget: &Rc<Budget>) -> Result<Document> {
    let damaged = || Error::format("its npy header is damaged; copy or export it again");
    let mut input = Cursor::new(span);
    let header_len = match input.fixed::<8>()?.strip_prefix(MAGIC) {
        Some([1, _]) => input.unsigned::<2>()?,
        Some([2 | 3, _]) => input.unsigned::<4>()?,
        Some([version, _]) => bail!("it is npy version {version}; save it as version 1, 2 or 3"),
        _ => return Err(damaged()),
    };
    if header_len > MAX_HEADER {
        return Err(damaged());
    }
    let header = String::from_utf8_lossy(input.next(header_len as usize)?).into_owned();
    let data = input.span(input.remaining())?;

    // A list of fields: records, which no motion format uses.
    if value_of(&header, "descr").is_some_and(|descr| descr.starts_with('[')) {
        return Document::build(budget, |document| document.add(Object::Opaque(Value::None)));
    }
    let layout = parse(&header).ok_or_else(damaged)?;
    if layout.dtype.holds_objects {
        return pickle::read(&data, budget, &Storages::None);
    }
    let array = Array::new(layout, data).ok_or_else(truncated)?;
    Document::build(budget, |document| document.add(Object::of_array(array)?))
}

/// As in `{'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }`.
fn parse(header: &str) -> Option<Layout> {
    let descr = value_of(header, "descr")?.strip_prefix(QUOTES)?.split_once(QUOTES)?.0;
    let fortran = match value_of(header, "fortran_order")? {
        flag if flag.starts_with("True") => true,
        flag if flag.starts_with("False") => false,
        _ => return None,
    };
    let sizes = value_of(header, "shape")?.strip_prefix('(')?.split_once(')')?.0;
    // Python 2 marked long integers.
    let size = |size: &str| size.trim().trim_end_matches('L').parse().ok();
    let shape: Vec<usize> = sizes.trim().split_terminator(',').map(size).collect::<Option<_>>()?;
    (shape.len() <= MAX_DIMENSIONS).then(|| Layout::dense(&shape, Dtype::parse(descr), fortran))?
}

const QUOTES: [char; 2] = ['\'', '"'];

/// The header from the value of this key on.
fn value_of<'a>(header: &'a str, key: &str) -> Option<&'a str> {
    let after_key = header.split_once(key)?.1.strip_prefix(QUOTES)?;
    Some(after_key.trim_start().strip_prefix(':')?.trim_start())
}
