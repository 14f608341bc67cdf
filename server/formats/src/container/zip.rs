//! Zip archives: numpy's npz, and what `torch.save` writes. No member is unpacked until it is used.

use std::collections::HashMap;
use std::rc::Rc;

use zip::result::ZipError;
use zip::{CompressionMethod, ZipArchive};

use super::npy;
use crate::bytes::{Budget, Cursor, Packing, Span, stream_error};
use crate::document::{Document, Member, Object};
use crate::error::{Error, Result, bail, quote};
use crate::pickle::{self, Storages};

/// Each member's name, and its content or why that cannot be had.
type Members = Vec<(String, Result<Span>)>;

pub fn read(span: &Span, budget: &Rc<Budget>) -> Result<Document> {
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
            let member = Member::new(move || npy::read(&content.clone()?, &budget));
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
