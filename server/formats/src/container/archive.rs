//! numpy's npy files, and the zip archives of numpy and torch.

use std::collections::HashMap;
use std::rc::Rc;

use zip::result::ZipError;
use zip::{CompressionMethod, ZipArchive};

use crate::bytes::{Budget, Cursor, Packing, Span, stream_error, truncated};
use crate::document::{Array, Document, Dtype, Layout, MAX_DIMENSIONS, Member, Object, Value};
use crate::error::{Error, Result, bail, quote};
use crate::pickle;
use crate::pickle::Storages;

pub const NPY_MAGIC: &[u8] = b"\x93NUMPY";
/// The longest npy header. numpy itself refuses one of over 10,000 bytes.
const MAX_HEADER: u64 = 1 << 20;

/// Reads numpy's file of one array: a header that is a Python dict, then raw data or a pickle.
pub fn read_npy(span: &Span, budget: &Rc<Budget>) -> Result<Document> {
    let damaged = || Error::format("its npy header is damaged; copy or export it again");
    let mut input = Cursor::new(span);
    let header_len = match input.fixed::<8>()?.strip_prefix(NPY_MAGIC) {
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
    let layout = parse_header(&header).ok_or_else(damaged)?;
    if layout.dtype.holds_objects {
        return pickle::read(&data, budget, &Storages::None);
    }
    let array = Array::new(layout, data).ok_or_else(truncated)?;
    Document::build(budget, |document| document.add(Object::of_array(array)?))
}

/// Parses a header such as `{'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }`.
fn parse_header(header: &str) -> Option<Layout> {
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

/// Each member's name, and its content or why that cannot be read.
type Members = Vec<(String, Result<Span>)>;

/// Reads an npz or torch file. No member is unpacked until it is used.
pub fn read_zip(span: &Span, budget: &Rc<Budget>) -> Result<Document> {
    let members = members(span, budget)?;
    // The folder is named after the file as it was first saved.
    let in_one_folder = |name: &str| name.split_once('/').is_some_and(|(_, n)| n == "data.pkl");
    if let Some((name, data)) = members.iter().find(|(name, _)| in_one_folder(name)) {
        let storages = storages(&members, name.trim_end_matches("data.pkl"))?;
        pickle::read(&data.clone()?, budget, &storages)
    } else if members.is_empty() || members.iter().any(|(name, _)| is_top_level_npy(name)) {
        read_npz(members, budget)
    } else if members.iter().any(|(name, _)| name == "xl/workbook.xml") {
        bail!("it is an Excel workbook; save the sheet as CSV")
    } else {
        bail!("it is a zip archive, but not an npz or torch file; unzip it first")
    }
}

fn is_top_level_npy(name: &str) -> bool {
    name.ends_with(".npy") && !name.contains('/')
}

fn read_npz(members: Members, budget: &Rc<Budget>) -> Result<Document> {
    Document::build(budget, |document| {
        let mut flat = Vec::new();
        for (name, content) in members {
            let Some(key) = name.strip_suffix(".npy") else { continue };
            let budget = budget.clone();
            let member = Member::new(move || read_npy(&content.clone()?, &budget));
            flat.push(document.add(Object::Text(key.into()))?);
            flat.push(document.add(Object::Member(member))?);
        }
        document.add(Object::Dict(flat))
    })
}

fn storages(members: &Members, folder: &str) -> Result<Storages> {
    let mut by_key = HashMap::new();
    let mut big_endian = false;
    for (name, content) in members {
        let Some(name) = name.strip_prefix(folder) else { continue };
        if let Some(key) = name.strip_prefix("data/") {
            by_key.insert(key.to_owned(), content.clone()?);
        } else if name == "byteorder" {
            big_endian = *content.clone()?.bytes(0, 3)? == *b"big";
        }
    }
    Ok(Storages::Found { by_key, big_endian })
}

fn members(span: &Span, budget: &Rc<Budget>) -> Result<Members> {
    let mut archive = ZipArchive::new(Cursor::new(span)).map_err(zip_error)?;
    let count = archive.len();
    let member = |index| {
        let file = archive.by_index_raw(index).map_err(zip_error)?;
        let name = String::from_utf8_lossy(file.name_raw()).into_owned();
        let deflated = file.compression() == CompressionMethod::DEFLATE;
        let packing = Packing { deflated, size: file.size(), checksum: file.crc32() };
        let is_plain = deflated || file.compression() == CompressionMethod::STORE;
        let content = match file.data_start().filter(|_| is_plain && !file.encrypted()) {
            Some(start) => span.slice(start, file.compressed_size()),
            None => Err(Error::format(format!(
                "{} is encrypted, or compressed in a way that numpy and torch do not write; save \
                 the file again with one of them",
                quote(&name)
            ))),
        };
        Ok((name, content.map(|raw| raw.unpacked(packing, budget.clone()))))
    };
    (0..count).map(member).collect()
}

fn zip_error(error: ZipError) -> Error {
    if let ZipError::Io(error) = error
        && let error @ Error::Io(_) = stream_error(error)
    {
        return error;
    }
    Error::format("the zip archive is truncated or damaged; copy or download it again")
}
