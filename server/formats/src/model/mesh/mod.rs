//! Mesh files, read only when a model's looks are wanted.

mod collada;
mod decode;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use glam::{Quat, Vec3};
use motiondeck_shared::shape::Mesh;

use crate::error::{Result, bail, quote, unreadable};

const MAX_FILE_MIB: u64 = 256;
const MAX_TRIANGLES: usize = 5_000_000;
/// For all of a model's meshes together.
const MAX_MESHES: usize = 8192;
const MAX_TOTAL_MIB: u64 = 1024;
const MAX_TOTAL_TRIANGLES: usize = 20_000_000;

type Triangle = [Vec3; 3];

/// A mesh as a model describes it.
pub struct MeshSource {
    pub name: String,
    /// Where it may be, the likeliest first.
    pub candidates: Vec<PathBuf>,
    /// The frame, within the file, that the model measures the mesh from.
    pub origin: Vec3,
    pub axes: Quat,
}

impl MeshSource {
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), candidates: Vec::new(), origin: Vec3::ZERO, axes: Quat::IDENTITY }
    }

    /// Its name as a path, even if that was written on Windows.
    pub fn written_path(&self) -> PathBuf {
        self.name.trim().replace('\\', "/").into()
    }

    pub fn locate(&self) -> MeshFile {
        let candidates = || self.candidates.iter();
        let path = (candidates().find(|path| path.is_file()).cloned())
            .or_else(|| candidates().find_map(|path| in_another_case(path)))
            .or_else(|| candidates().next().cloned())
            .unwrap_or_default();
        MeshFile { name: self.name.clone(), path, origin: self.origin, axes: self.axes }
    }
}

/// Models made on Windows or macOS often say `.stl` for `.STL`.
fn in_another_case(path: &Path) -> Option<PathBuf> {
    let name = path.file_name()?;
    let entries = fs::read_dir(path.parent()?.join(".")).ok()?.flatten();
    let names = entries.map(|entry| entry.file_name());
    names.filter(|other| other.eq_ignore_ascii_case(name)).min().map(|it| path.with_file_name(it))
}

/// A [`MeshSource`] with its path settled.
#[derive(Clone, Debug, PartialEq)]
pub struct MeshFile {
    name: String,
    /// Where it is or should be. Empty if the model gives it no file.
    pub path: PathBuf,
    origin: Vec3,
    axes: Quat,
}

impl MeshFile {
    pub fn is_same(&self, other: &Self) -> bool {
        (&self.path, self.origin, self.axes) == (&other.path, other.origin, other.axes)
            && (self.has_path() || self.name == other.name)
    }

    fn has_path(&self) -> bool {
        !self.path.as_os_str().is_empty()
    }

    fn read(&self, used: &mut Used) -> Result<Mesh> {
        if !self.has_path() {
            bail!("the model names no file for it");
        }
        if !self.path.is_file() {
            bail!("it is missing from {}", self.path.parent().unwrap_or(&self.path).display());
        }
        let size = self.path.metadata().map_err(unreadable)?.len();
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
        let triangles = decode::triangles(&self.path)?;
        used.triangles += triangles.len();
        self.merge(&triangles)
    }

    /// Gives each distinct corner one index, and drops triangles that this leaves flat.
    fn merge(&self, triangles: &[Triangle]) -> Result<Mesh> {
        let mut mesh = self.empty();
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

    fn empty(&self) -> Mesh {
        Mesh { name: self.name.clone(), ..Mesh::default() }
    }
}

#[derive(Default)]
struct Used {
    bytes: u64,
    triangles: usize,
}

/// A mesh for each file, empty where it cannot be read, and one warning for all of those.
pub fn read_all(files: &[MeshFile]) -> (Vec<Mesh>, Option<String>) {
    let mut used = Used::default();
    let mut faults = Vec::new();
    let read = |file: &MeshFile| {
        file.read(&mut used).unwrap_or_else(|error| {
            faults.push(error.at(quote(&file.name)));
            file.empty()
        })
    };
    let meshes = files.iter().map(read).collect();
    let warning = faults.first().map(|first| {
        let unread = faults.len();
        let all = files.len();
        format!("left out {unread} of {all} meshes, which motion does not depend on; {first}")
    });
    (meshes, warning)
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
