//! Tells a mesh's format by its content, and reads STL and OBJ through mesh-loader.

use std::path::Path;
use std::{fs, io, panic};

use glam::Vec3;

use super::{Triangle, check_count, collada};
use crate::error::{Error, Result, bail, unreadable};
use crate::text;

/// In a binary STL. The header ends with the number of triangles.
const HEADER_BYTES: usize = 84;
const TRIANGLE_BYTES: usize = 50;

pub fn triangles(path: &Path) -> Result<Vec<Triangle>> {
    let mut bytes = fs::read(path).map_err(unreadable)?;
    if let Some(count) = binary_stl_triangles(&bytes) {
        check_count(count)?;
        // Many begin with `solid`, as the text form does.
        bytes[0] = 0;
        bytes.truncate(HEADER_BYTES + TRIANGLE_BYTES * count);
        return load(|| mesh_loader::stl::from_slice(&bytes));
    }
    // A binary STL file that was cut short may have a header of text, but its numbers are not.
    let is_text = text::is_text(&bytes[..bytes.len().min(1024)]);
    let text = if is_text { text::from_bytes(&bytes)? } else { String::new() };
    let text = text.trim_start();
    if text.starts_with('<') {
        collada::triangles(text)
    } else if text.starts_with("solid") {
        load(|| mesh_loader::stl::from_slice(text.as_bytes()))
    } else if text.lines().any(|line| line.split_whitespace().next() == Some("v")) {
        obj(text)
    } else {
        bail!("it is not a whole STL, OBJ or DAE file; export it as one");
    }
}

/// The number that the header gives, if the file is that long. Text cannot be, since any four
/// of its characters make a number in the hundreds of millions.
fn binary_stl_triangles(bytes: &[u8]) -> Option<usize> {
    let (header, body) = bytes.split_first_chunk::<HEADER_BYTES>()?;
    let count = u32::from_le_bytes(*header.last_chunk()?) as usize;
    let room = body.len() / TRIANGLE_BYTES;
    // A writer that streams may never go back to fill in the number.
    let is_unfilled = count == 0 && body.len() % TRIANGLE_BYTES == 0;
    (count == room || is_unfilled).then_some(room)
}

/// Only positions and faces are passed on, so a fault in normals or materials does not matter.
fn obj(text: &str) -> Result<Vec<Triangle>> {
    let mut plain = String::new();
    let mut count = 0;
    for line in text.replace("\\\n", " ").lines() {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        match words.next() {
            Some("v") => {
                plain.push('v');
                plain.extend(words.take(3).flat_map(|word| [" ", word]));
            }
            Some("f") => {
                count += words.clone().count().saturating_sub(2);
                plain.push('f');
                plain.extend(words.flat_map(|word| [" ", word.split('/').next().unwrap_or(word)]));
            }
            _ => {}
        }
        plain.push('\n');
    }
    check_count(count)?;
    load(|| mesh_loader::obj::from_slice(plain.as_bytes(), None, |_| Ok([])))
}

fn load(
    parse: impl FnOnce() -> io::Result<mesh_loader::Scene> + panic::UnwindSafe,
) -> Result<Vec<Triangle>> {
    let malformed = |cause: &str| Error::format(format!("it is malformed ({cause})"));
    let scene = (panic::catch_unwind(parse).map_err(|_| malformed("its parser gave up"))?)
        .map_err(|error| malformed(&error.to_string()))?;
    check_count(scene.meshes.iter().map(|mesh| mesh.faces.len()).sum())?;
    let triangles = scene.meshes.iter().flat_map(|mesh| {
        let corner = |index: u32| mesh.vertices.get(index as usize).copied().map(Vec3::from);
        mesh.faces.iter().map(move |&[a, b, c]| Some([corner(a)?, corner(b)?, corner(c)?]))
    });
    triangles.collect::<Option<_>>().ok_or_else(|| malformed("a face names a missing vertex"))
}
