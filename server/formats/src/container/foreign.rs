//! Formats that people keep motion in and that motiondeck does not read, each with a way on.

use crate::error::{Error, Flag, message};

const FBX: &str = "it is an FBX file, which is not read; export its animation as BVH, for example \
                   with Blender";
const GLTF: &str = "it is a glTF file, which is not read; export its animation as BVH, for \
                    example with Blender";
const HDF5: &str = "it is an HDF5 file, which is not read; load it with h5py, save each clip's \
                    arrays with numpy.savez, and name them with";
const PARQUET: &str = "it is a Parquet file, which is not read; load it with pandas, and save \
                       each clip's root position, root quaternion and joint angles as CSV";
const AMC: &str = "it is an Acclaim AMC motion, which is not read; convert it and its ASF \
                   skeleton to BVH, or use the BVH release of CMU's motions";
const ASF: &str = "it is an Acclaim ASF skeleton, which is not read; convert it and its AMC \
                   motions to BVH";
const ZSTD: &str = "it is compressed with zstd; decompress it first";

const MAGIC: [(&[u8], &str); 6] = [
    (b"Kaydara FBX Binary", FBX),
    (b"glTF\x02\0\0\0", GLTF),
    (b"\x89HDF\r\n\x1a\n", HDF5),
    (b"MATLAB 7.3 MAT-file", HDF5),
    (b"PAR1\x15", PARQUET),
    (b"\x28\xb5\x2f\xfd", ZSTD),
];
/// Acclaim's keywords follow a few lines of comments.
const HEADER_LINES: usize = 32;

/// The refusal for a binary file that starts with these bytes, if its format is known.
pub fn by_magic(head: &[u8]) -> Option<Error> {
    let (_, refusal) = MAGIC.iter().find(|(magic, _)| head.starts_with(magic))?;
    Some(Error::format(if *refusal == HDF5 {
        message!("{HDF5} {}", Flag::Keys)
    } else {
        refusal.into()
    }))
}

/// The refusal for a text file, if it is in one of these formats.
pub fn by_text(text: &str) -> Option<Error> {
    let has_line =
        |start| text.lines().take(HEADER_LINES).any(|line| line.trim_start().starts_with(start));
    let has_key = |key| text.trim_start().starts_with('{') && text.contains(key);
    if has_line("; FBX ") || has_line("FBXHeaderExtension:") {
        Some(Error::format(FBX))
    } else if has_line(":FULLY-SPECIFIED") {
        Some(Error::format(AMC))
    } else if has_line(":units") && text.contains(":bonedata") {
        Some(Error::NoMotion(ASF.into()))
    } else if has_key("\"accessors\"") && has_key("\"asset\"") {
        // With no animation it is a mesh, which a folder scan passes over.
        let is_motion = has_key("\"animations\"");
        Some(if is_motion { Error::format(GLTF) } else { Error::NoMotion(GLTF.into()) })
    } else {
        None
    }
}
