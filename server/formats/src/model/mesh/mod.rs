//! Mesh files, read only when a model's visuals are wanted.

mod collada;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, io, panic};

use glam::{Quat, Vec3};
use motiondeck_shared::shape::Mesh;

use crate::error::{Result, bail, invalid, quote, unreadable};
use crate::text;

const MAX_FILE_MIB: u64 = 256;
const MAX_TRIANGLES: usize = 5_000_000;
/// Limits on all of a model's meshes together.
const MAX_MESHES: usize = 8192;
const MAX_TOTAL_MIB: u64 = 1024;
const MAX_TOTAL_TRIANGLES: usize = 20_000_000;

type Triangle = [Vec3; 3];

/// A mesh as a model describes it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MeshFile {
    pub name: String,
    /// Where the mesh may be, the likeliest first. There is no path if the model names no file.
    pub paths: Vec<PathBuf>,
    /// The frame, within the file, that the model measures the mesh from.
    pub origin: Vec3,
    pub axes: Quat,
}

/// Finds a file whose name differs only in case. Models made on Windows or macOS often say `.stl`
/// for `.STL`.
fn in_another_case(path: &Path) -> Option<PathBuf> {
    let name = path.file_name()?;
    let entries = fs::read_dir(path.parent()?.join(".")).ok()?.flatten();
    let names = entries.map(|entry| entry.file_name());
    names.filter(|other| other.eq_ignore_ascii_case(name)).min().map(|it| path.with_file_name(it))
}

impl MeshFile {
    /// A copy with only the path where the mesh is, or else where it should be.
    pub fn located(&self) -> Self {
        let path = (self.paths.iter().find(|path| path.is_file()).cloned())
            .or_else(|| self.paths.iter().find_map(|path| in_another_case(path)))
            .or_else(|| self.paths.first().cloned());
        Self { name: self.name.clone(), paths: Vec::from_iter(path), ..*self }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        (&self.paths, self.origin, self.axes) == (&other.paths, other.origin, other.axes)
            && (!self.paths.is_empty() || self.name == other.name)
    }

    fn read(&self, used: &mut Used) -> Result<Mesh> {
        let Some(path) = self.paths.first() else { bail!("the model names no file for it") };
        if !path.is_file() {
            bail!("it is missing from {}", path.parent().unwrap_or(path).display());
        }
        let size = path.metadata().map_err(unreadable)?.len();
        if size > MAX_FILE_MIB << 20 {
            bail!("it is over {MAX_FILE_MIB} MiB, the most that is read; simplify it");
        }
        if used.bytes + size > MAX_TOTAL_MIB << 20 || used.triangles >= MAX_TOTAL_TRIANGLES {
            bail!(
                "the meshes pass {MAX_TOTAL_MIB} MiB or {MAX_TOTAL_TRIANGLES} triangles, the most \
                 that are read; simplify them"
            );
        }
        used.bytes += size;
        let triangles = read_triangles(path)?;
        used.triangles += triangles.len();
        self.merge(&triangles)
    }

    /// Gives each distinct corner one index, and drops triangles that this leaves flat.
    fn merge(&self, triangles: &[Triangle]) -> Result<Mesh> {
        let mut mesh = Mesh::default();
        let mut indices = HashMap::with_capacity(triangles.len() / 2);
        let into_frame = self.axes.inverse();
        for triangle in triangles {
            let [a, b, c] = triangle.map(|corner| {
                // Adding zero makes -0 and 0 the same bits.
                let vertex = (into_frame * (corner - self.origin) + 0.0).to_array();
                *indices.entry(vertex.map(f32::to_bits)).or_insert_with(|| {
                    mesh.vertices.push(vertex);
                    mesh.vertices.len() as u32 - 1
                })
            });
            if a != b && b != c && c != a {
                mesh.triangles.push([a, b, c]);
            }
        }
        if !mesh.vertices.as_flattened().iter().all(|value| value.is_finite()) {
            bail!("a vertex is not finite; export it again");
        }
        if mesh.triangles.is_empty() {
            bail!("it has no triangles; export it again");
        }
        Ok(mesh)
    }
}

#[derive(Default)]
struct Used {
    bytes: u64,
    triangles: usize,
}

/// A mesh for each file, empty where it cannot be read, and one warning for all of those.
pub fn read_all(files: &[MeshFile]) -> (Vec<Mesh>, Vec<String>) {
    let mut used = Used::default();
    let mut faults = Vec::new();
    let read = |file: &MeshFile| {
        let mesh = file.read(&mut used).map_err(|why| faults.push(why.at(quote(&file.name))));
        Mesh { name: file.name.clone(), ..mesh.unwrap_or_default() }
    };
    let meshes = files.iter().map(read).collect();
    let warning = faults.first().map(|first| {
        let count = format!("{} of {}", faults.len(), files.len());
        format!("left out {count} meshes, which motion does not depend on; {first}")
    });
    (meshes, Vec::from_iter(warning))
}

pub fn check_mesh_count(meshes: usize) -> Result<()> {
    if meshes > MAX_MESHES {
        bail!("it names over {MAX_MESHES} meshes, the most that are read; pass the robot alone");
    }
    Ok(())
}

fn check_count(triangles: usize) -> Result<()> {
    if triangles > MAX_TRIANGLES {
        bail!("it has over {MAX_TRIANGLES} triangles, the most that are read; simplify it");
    }
    Ok(())
}

/// Sizes in a binary STL file, whose header ends with the number of triangles.
const HEADER_BYTES: usize = 84;
const TRIANGLE_BYTES: usize = 50;

/// Tells a mesh's format by its content. STL and OBJ are read through mesh-loader.
fn read_triangles(path: &Path) -> Result<Vec<Triangle>> {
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

/// The number of triangles in the header, if the file is that long. A text file cannot be, since
/// any four of its characters make a number in the hundreds of millions.
fn binary_stl_triangles(bytes: &[u8]) -> Option<usize> {
    let (header, body) = bytes.split_first_chunk::<HEADER_BYTES>()?;
    let count = u32::from_le_bytes(*header.last_chunk()?) as usize;
    let room = body.len() / TRIANGLE_BYTES;
    // A writer that streams may never go back to fill in the number.
    let is_unfilled = count == 0 && body.len() % TRIANGLE_BYTES == 0;
    (count == room || is_unfilled).then_some(room)
}

/// Reads OBJ. Only positions and faces are passed on, so a fault in normals or materials does not
/// matter.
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
    let malformed = |cause: &str| invalid!("it is malformed ({cause})");
    let scene = (panic::catch_unwind(parse).map_err(|_| malformed("its parser gave up"))?)
        .map_err(|error| malformed(&error.to_string()))?;
    check_count(scene.meshes.iter().map(|mesh| mesh.faces.len()).sum())?;
    let triangles = scene.meshes.iter().flat_map(|mesh| {
        let corner = |index: u32| mesh.vertices.get(index as usize).copied().map(Vec3::from);
        mesh.faces.iter().map(move |&[a, b, c]| Some([corner(a)?, corner(b)?, corner(c)?]))
    });
    triangles.collect::<Option<_>>().ok_or_else(|| malformed("a face names a missing vertex"))
}
