//! npz files, as `numpy.savez` writes them: a zip of npy files, uncompressed.

use std::io::{Cursor, Write};

use zip::result::ZipResult;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::value::Array;

const MAGIC: &[u8] = b"\x93NUMPY\x01\x00";
const ALIGNMENT: usize = 64;

pub fn archive(arrays: Vec<(&str, Array)>) -> Vec<u8> {
    let npy = |(name, array): (&str, Array)| {
        (format!("{name}.npy"), [header(&array), array.bytes].concat())
    };
    zipped(arrays.into_iter().map(npy))
}

/// A zip of uncompressed members, whose names must differ.
pub fn zipped(members: impl Iterator<Item = (String, Vec<u8>)>) -> Vec<u8> {
    let write = || -> ZipResult<Vec<u8>> {
        let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
        for (name, bytes) in members {
            let options = SimpleFileOptions::default()
                .compression_method(CompressionMethod::Stored)
                .large_file(bytes.len() >= u32::MAX as usize);
            zip.start_file(name, options)?;
            zip.write_all(&bytes)?;
        }
        Ok(zip.finish()?.into_inner())
    };
    write().expect("a zip in memory, with distinct names, can be written")
}

fn header(Array { dtype, shape, .. }: &Array) -> Vec<u8> {
    let shape: String = shape.iter().map(|size| format!("{size},")).collect();
    let dict = format!("{{'descr': '<{dtype}', 'fortran_order': False, 'shape': ({shape}), }}");
    let prefix = MAGIC.len() + size_of::<u16>();
    let length = (prefix + dict.len() + 1).next_multiple_of(ALIGNMENT) - prefix;
    let padded = format!("{dict:width$}\n", width = length - 1);
    [MAGIC, &(length as u16).to_le_bytes(), padded.as_bytes()].concat()
}
