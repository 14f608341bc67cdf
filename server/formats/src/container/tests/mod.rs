//! `tests/fixtures/containers.py` makes the fixtures, with numpy, joblib and torch.

mod hostile;
mod properties;
mod values;

use std::fs;
use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};

use flate2::write::ZlibEncoder;
use tempfile::NamedTempFile;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::{Contents, walk};
use crate::document::Document;
use crate::error::{Error, Result};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn container(name: &str) -> Vec<u8> {
    fs::read(fixture("containers").join(name)).unwrap()
}

fn file_of(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

fn read(bytes: &[u8], on_disk: bool) -> Result<Document> {
    match crate::container::open(file_of(bytes).path(), on_disk, None)? {
        Contents::Data(document) => Ok(document),
        Contents::Text(text) => panic!("read as text: {text}"),
    }
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &str) {
    let Err(error) = result else { panic!("read, instead of being refused with {words:?}") };
    assert!(
        error.to_string().contains(words) && !matches!(error, Error::Io(_)),
        "{error:?} lacks {words:?}"
    );
}

fn npy(descr: &str, fortran: bool, shape: &[usize], data: &[u8]) -> Vec<u8> {
    let shape: String = shape.iter().map(|size| format!("{size}, ")).collect();
    let fortran = if fortran { "True" } else { "False" };
    let header =
        format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': ({shape})}}\n");
    [b"\x93NUMPY\x01\0", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn zip_of(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    let stored = SimpleFileOptions::default().compression_method(CompressionMethod::STORE);
    for &(name, data) in members {
        archive.start_file(name, stored).unwrap();
        archive.write_all(data).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// Changes a field in every record of a zip's directory.
fn set_in_directory(zip: &mut [u8], offset: usize, value: &[u8]) {
    for start in 0..zip.len() {
        if zip[start..].starts_with(b"PK\x01\x02") {
            zip[start + offset..][..value.len()].copy_from_slice(value);
        }
    }
}

fn zlib(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// A pickle of `{"x": ...}`, from the opcodes that make the value.
fn pickle_of_x(value: &[u8]) -> Vec<u8> {
    [b"\x80\x02}U\x01x", value, b"s."].concat()
}

/// A torch file whose `x` is a view of these numbers.
fn torch(storage: &[f32], offset: usize, shape: &[usize], strides: &[usize]) -> Vec<u8> {
    let int = |&number: &usize| [&b"\x8a\x08"[..], &number.to_le_bytes()].concat();
    let tuple = |sizes: &[usize]| [vec![b'('], sizes.iter().flat_map(int).collect(), vec![b't']];
    let tensor = [
        &b"ctorch._utils\n_rebuild_tensor_v2\n((U\x07storagectorch\nFloatStorage\nU\x010U\x03cpu"[..],
        &int(&storage.len()),
        b"tQ",
        &int(&offset),
        &tuple(shape).concat(),
        &tuple(strides).concat(),
        b"\x89}tR",
    ];
    let data: Vec<u8> = storage.iter().flat_map(|value| value.to_le_bytes()).collect();
    zip_of(&[("a/data.pkl", &pickle_of_x(&tensor.concat())), ("a/data/0", &data)])
}
