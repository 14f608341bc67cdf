//! numpy's npy files, and the zip archives of numpy and torch.

use std::collections::HashMap;
use std::io::Read;
use std::rc::Rc;

use flate2::bufread::DeflateDecoder;
use zip::result::ZipError;
use zip::{CompressionMethod, ZipArchive};

use crate::bytes::{Budget, CHUNK, Cursor, Lazy, Span, stream_error, truncated};
use crate::document::{Array, Document, Dtype, Layout, MAX_DIMENSIONS, Object, Value};
use crate::error::{Error, Result, bail, invalid, quote};
use crate::pickle;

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
        return pickle::read(&data, budget);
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

/// Reads an npz or torch file. No member is unpacked until it is used.
pub fn read_zip(span: &Span, budget: &Rc<Budget>) -> Result<Document> {
    let members = members(span, budget)?;
    let names = || members.iter().map(|(name, _)| name.as_str());
    // torch's folder is named after the file as it was first saved.
    let mut paths = names().filter_map(|name| name.split_once('/'));
    if let Some((folder, _)) = paths.find(|&(_, name)| name == "data.pkl") {
        read_torch(&members, &format!("{folder}/"), budget)
    } else if members.is_empty() || names().any(|it| it.ends_with(".npy") && !it.contains('/')) {
        read_npz(members, budget)
    } else if names().any(|name| name == "xl/workbook.xml") {
        bail!("it is an Excel workbook; save the sheet as CSV")
    } else {
        bail!("it is a zip archive, but not an npz or torch file; unzip it first")
    }
}

fn read_npz(members: Vec<(String, Span)>, budget: &Rc<Budget>) -> Result<Document> {
    Document::build(budget, |document| {
        let mut flat = Vec::new();
        for (name, content) in members {
            let Some(key) = name.strip_suffix(".npy") else { continue };
            let budget = budget.clone();
            let member: Lazy<_> = Lazy::new(Box::new(move || read_npy(&content, &budget)));
            flat.push(document.add(Object::Text(key.into()))?);
            flat.push(document.add(Object::Member(member.into()))?);
        }
        document.add(Object::Dict(flat))
    })
}

fn read_torch(members: &[(String, Span)], folder: &str, budget: &Rc<Budget>) -> Result<Document> {
    let inside = members.iter().filter_map(|(name, data)| Some((name.strip_prefix(folder)?, data)));
    let files: HashMap<&str, &Span> = inside.collect();
    if let Some(order) = files.get("byteorder")
        && *order.bytes(0, 3)? == *b"big"
    {
        bail!("torch saved it on a big-endian machine; load it and save it again on this one");
    }
    let storages = |key: &str, _| files.get(format!("data/{key}").as_str()).copied().cloned();
    pickle::read_with_storages(files["data.pkl"], budget, &storages)
}

/// Each member's name and content. The first use of a content unpacks and verifies it.
fn members(span: &Span, budget: &Rc<Budget>) -> Result<Vec<(String, Span)>> {
    let mut archive = ZipArchive::new(Cursor::new(span)).map_err(zip_error)?;
    let mut members = Vec::new();
    for index in 0..archive.len() {
        let file = archive.by_index_raw(index).map_err(zip_error)?;
        let name = String::from_utf8_lossy(file.name_raw()).into_owned();
        let deflated = file.compression() == CompressionMethod::DEFLATE;
        let is_plain = deflated || file.compression() == CompressionMethod::STORE;
        let raw = match file.data_start().filter(|_| is_plain && !file.encrypted()) {
            Some(start) => span.slice(start, file.compressed_size()),
            None => Err(invalid!(
                "{} is encrypted, or compressed in a way that numpy and torch do not write; save \
                 the file again with one of them",
                quote(&name)
            )),
        };
        let size = file.size();
        let checksum = file.crc32();
        let budget = budget.clone();
        let content = Span::lazy(size, move || unpack(raw?, deflated, size, checksum, &budget));
        members.push((name, content));
    }
    Ok(members)
}

fn unpack(raw: Span, deflated: bool, size: u64, checksum: u32, budget: &Budget) -> Result<Span> {
    let content = if deflated {
        budget.unpacked.check(size)?;
        budget.unpack(DeflateDecoder::new(Cursor::new(&raw)).take(size))?
    } else {
        // Members may overlap, and each is read whole to verify it.
        budget.decoded.spend(raw.len)?;
        raw
    };
    // torch can be told to leave checksums out.
    if content.len != size || (checksum != 0 && crc32(&content)? != checksum) {
        bail!("its data does not match the zip's checksum; copy or download the file again");
    }
    Ok(content)
}

fn crc32(span: &Span) -> Result<u32> {
    let mut hasher = crc32fast::Hasher::new();
    for start in (0..span.len).step_by(CHUNK as usize) {
        hasher.update(&span.bytes(start, CHUNK.min(span.len - start))?);
    }
    Ok(hasher.finalize())
}

fn zip_error(error: ZipError) -> Error {
    if let ZipError::Io(error) = error
        && let error @ Error::Io(_) = stream_error(error)
    {
        return error;
    }
    Error::format("the zip archive is truncated or damaged; copy or download it again")
}
