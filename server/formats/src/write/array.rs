//! The arrays that the writers store, and npz files of them.

use std::io::{Cursor, Write};

use glam::{Quat, Vec3};
use itertools::Itertools;
use motiondeck_shared::channel::{Blend, Channel};
use motiondeck_shared::rotation::continuous;
use zip::result::ZipResult;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

/// A NumPy array, row-major and little-endian.
pub struct Array {
    /// The element type as NumPy spells it after the byte order, such as `f4`.
    pub dtype: String,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

impl Array {
    pub fn f32(shape: &[usize], values: impl IntoIterator<Item = f32>) -> Self {
        Self::new("f4", shape, values.into_iter().map(f32::to_le_bytes).collect())
    }

    pub fn f64(shape: &[usize], values: impl IntoIterator<Item = impl Into<f64>>) -> Self {
        Self::new("f8", shape, values.into_iter().map(|value| value.into().to_le_bytes()).collect())
    }

    pub fn vectors(vectors: &[Vec3]) -> Self {
        Self::f32(&[vectors.len(), 3], vectors.iter().flat_map(Vec3::to_array))
    }

    /// One body's rotations through time, with no jump in sign.
    pub fn xyzw(rotations: &[Quat]) -> Self {
        Self::f32(&[rotations.len(), 4], continuous(rotations).flat_map(|it| it.to_array()))
    }

    /// A channel's frames. Rotations become wxyz, as in BeyondMimic's, the only format that holds
    /// any.
    pub fn channel(channel: &Channel) -> Self {
        let frames = channel.values.len() / channel.spec.width();
        let shape = channel.spec.shape.iter().map(|&size| size.into());
        let shape: Vec<usize> = [frames].into_iter().chain(shape).collect();
        let mut values = channel.values.clone();
        if channel.spec.blend == Blend::Slerp {
            values.chunks_exact_mut(4).for_each(|xyzw| xyzw.rotate_right(1));
        }
        Self::f32(&shape, values)
    }

    /// A frame rate, which is an integer if it is whole, as the formats' own producers write it.
    pub fn fps(shape: &[usize], fps: f64) -> Self {
        match whole(fps) {
            Some(fps) => Self::new("i8", shape, vec![fps.to_le_bytes()]),
            None => Self::f64(shape, [fps]),
        }
    }

    /// Fixed-width text, which unlike an array of objects loads without pickle.
    pub fn names(names: &[&str]) -> Self {
        let width = names.iter().map(|name| name.chars().count()).fold(1, usize::max);
        let padded = names.iter().flat_map(|name| name.chars().pad_using(width, |_| '\0'));
        let code_points = padded.map(|letter| u32::from(letter).to_le_bytes());
        Self::new(&format!("U{width}"), &[names.len()], code_points.collect())
    }

    pub fn new<const N: usize>(dtype: &str, shape: &[usize], values: Vec<[u8; N]>) -> Self {
        Self { dtype: dtype.into(), shape: shape.into(), bytes: values.into_flattened() }
    }
}

/// A frame rate as an integer, if it is whole.
pub fn whole(fps: f64) -> Option<i64> {
    (fps.fract() == 0.0).then_some(fps as i64)
}

const NPY_MAGIC: &[u8] = b"\x93NUMPY\x01\x00";
const NPY_ALIGNMENT: usize = 64;

/// An npz file as `numpy.savez` writes it: a zip of npy files, uncompressed.
pub fn npz(arrays: Vec<(&str, Array)>) -> Vec<u8> {
    let npy = |(name, array): (&str, Array)| {
        (format!("{name}.npy"), [npy_header(&array), array.bytes].concat())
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

fn npy_header(Array { dtype, shape, .. }: &Array) -> Vec<u8> {
    let shape: String = shape.iter().map(|size| format!("{size},")).collect();
    let dict = format!("{{'descr': '<{dtype}', 'fortran_order': False, 'shape': ({shape}), }}");
    let prefix = NPY_MAGIC.len() + size_of::<u16>();
    let length = (prefix + dict.len() + 1).next_multiple_of(NPY_ALIGNMENT) - prefix;
    let padded = format!("{dict:width$}\n", width = length - 1);
    [NPY_MAGIC, &(length as u16).to_le_bytes(), padded.as_bytes()].concat()
}
