//! A body's geoms, as shapes and as mass, and the assets that they name.

use std::collections::{HashMap, HashSet};
use std::f64::consts::PI;
use std::path::{Path, PathBuf};

use glam::{DVec3, DVec4, Vec3};
use motiondeck_shared::shape::{Shape, Solid};

use super::defaults::{Classes, Compiler, MAIN_CLASS, Pose, WithClass, quaternion, z_towards};
use crate::error::Result;
use crate::model::mesh::{MeshFile, check_mesh_count};
use crate::model::scene::{GREY, colour};
use crate::model::xml::Element;

const DEFAULT_DENSITY: f64 = 1000.0;
/// MuJoCo's viewer starts with this group and those above it hidden.
const FIRST_HIDDEN_GROUP: f64 = 3.0;

pub struct Geom {
    /// The geom's shape, or `None` for a plane or a height field.
    shape: Option<Shape>,
    /// The centre times the mass, then the mass. `None` if a mesh or hollow solid decides that.
    moment: Option<DVec4>,
}

impl Geom {
    pub fn read(
        geom: &WithClass,
        frame: Pose,
        compiler: &Compiler,
        assets: &mut Assets,
    ) -> Result<Self> {
        let kind = geom.get("type").unwrap_or("sphere");
        let (pose, size) = placement(geom, kind, compiler)?;
        let pose = frame.then(pose);
        let (solid, volume) = match geom.get("mesh").filter(|name| !name.is_empty()) {
            // MuJoCo fits a primitive that names a mesh around it. The mesh stands for that too.
            Some(name) => (Some(assets.mesh(name)), None),
            None => primitive(kind, size).unzip(),
        };

        let group = geom.number("group")?.unwrap_or(0.0);
        let density = geom.number("density")?.unwrap_or(DEFAULT_DENSITY);
        let stated_mass = geom.number("mass")?;
        let is_hollow = geom.get("shellinertia") == Some("true");
        let mass = match stated_mass {
            _ if solid.is_none() || !compiler.mass_groups.contains(&group) => Some(0.0),
            _ if stated_mass.unwrap_or(density) == 0.0 => Some(0.0),
            Some(mass) => volume.map(|_| mass),
            None => volume.filter(|_| !is_hollow).map(|volume| density * volume),
        };

        let own_colour = geom.numbers("rgba")?.map(colour).filter(|rgba| *rgba != GREY);
        let material = geom.get("material").and_then(|name| assets.colours.get(name).copied());
        let rgba = own_colour.or(material).unwrap_or(GREY);
        let collides = geom.number("contype")? != Some(0.0)
            || geom.number("conaffinity")? != Some(0.0)
            || geom.get("name").is_some_and(|name| assets.paired.contains(name));
        let shape = solid.map(|solid| Shape {
            body: 0,
            pos: pose.pos.as_vec3(),
            rot: pose.rot.as_quat(),
            solid,
            rgba,
            visible: group < FIRST_HIDDEN_GROUP && rgba[3] > 0.0,
            collides,
        });
        Ok(Self { shape, moment: mass.map(|mass| mass * pose.pos.extend(1.0)) })
    }
}

/// A geom's pose and `size`, both of which `fromto` overrides.
fn placement(geom: &WithClass, kind: &str, compiler: &Compiler) -> Result<(Pose, DVec3)> {
    let size = DVec3::from(geom.geom_size()?);
    let Some(ends) = geom.numbers::<6>("fromto")? else {
        let pos = geom.numbers("pos")?.unwrap_or_default().into();
        return Ok((Pose { pos, rot: compiler.rotation(geom.setter("rotation"))? }, size));
    };
    let from = DVec3::from_slice(&ends);
    let to = DVec3::from_slice(&ends[3..]);
    let pose = Pose { pos: from.midpoint(to), rot: z_towards((from - to).normalize_or(DVec3::Z)) };
    let half_length = from.distance(to) / 2.0;
    Ok(match kind {
        "capsule" | "cylinder" => (pose, size.with_y(half_length)),
        _ => (pose, DVec3::new(size.x, size.x, half_length)),
    })
}

/// A solid and its volume.
fn primitive(kind: &str, size: DVec3) -> Option<(Solid, f64)> {
    let radius = size.x as f32;
    let half_length = size.y as f32;
    let unit_ball = 4.0 / 3.0 * PI;
    let ball = unit_ball * size.x.powi(3);
    let tube = 2.0 * PI * size.x.powi(2) * size.y;
    Some(match kind {
        "sphere" => (Solid::Sphere { radius }, ball),
        "capsule" => (Solid::Capsule { radius, half_length }, ball + tube),
        "cylinder" => (Solid::Cylinder { radius, half_length }, tube),
        "box" => (Solid::Box { half_sizes: size.as_vec3() }, 8.0 * size.element_product()),
        "ellipsoid" => {
            (Solid::Ellipsoid { radii: size.as_vec3() }, unit_ball * size.element_product())
        }
        _ => return None,
    })
}

/// The geoms' centre of mass, or `otherwise` if they weigh nothing.
pub fn centre_of_mass(geoms: &[Geom], otherwise: DVec3) -> Option<DVec3> {
    let sum: DVec4 = geoms.iter().map(|geom| geom.moment).sum::<Option<_>>()?;
    Some(if sum.w > 0.0 { sum.truncate() / sum.w } else { otherwise })
}

/// One body's shapes. If it has a mesh that is only for show, the shapes that collide are hidden.
pub fn shapes(geoms: Vec<Geom>) -> Vec<Shape> {
    let mut shapes: Vec<_> = geoms.into_iter().filter_map(|geom| geom.shape).collect();
    let is_skin = |shape: &Shape| {
        shape.visible && !shape.collides && matches!(shape.solid, Solid::Mesh { .. })
    };
    if shapes.iter().any(is_skin) {
        shapes.iter_mut().for_each(|shape| shape.visible &= !shape.collides);
    }
    shapes
}

/// What geoms refer to by name. A name that nothing defines is no error.
#[derive(Default)]
pub struct Assets<'a> {
    pub colours: HashMap<&'a str, [f32; 4]>,
    /// Geoms in a `<pair>`, which collide whatever their `contype`.
    pub paired: HashSet<&'a str>,
    pub files: Vec<MeshFile>,
    meshes: HashMap<String, Solid>,
}

impl<'a> Assets<'a> {
    pub fn of(
        root: &'a Element,
        folder: &Path,
        compiler: &Compiler,
        classes: &Classes<'a>,
    ) -> Result<Self> {
        let within = |section| root.children_tagged(section).flat_map(|section| &section.children);
        let mut assets = Self::default();
        for asset in within("asset") {
            match (asset.tag.as_str(), asset.get("name")) {
                ("mesh", _) => {
                    assets.add_mesh(&classes.with_class(asset, MAIN_CLASS)?, folder, compiler)?;
                }
                ("material", Some(name)) => {
                    let rgba = classes.with_class(asset, MAIN_CLASS)?.numbers("rgba")?;
                    assets.colours.insert(name, colour(rgba.unwrap_or([1.0; 4])));
                }
                _ => {}
            }
        }
        for pair in within("contact") {
            assets.paired.extend(["geom1", "geom2"].into_iter().filter_map(|end| pair.get(end)));
        }
        Ok(assets)
    }

    fn add_mesh(&mut self, mesh: &WithClass, folder: &Path, compiler: &Compiler) -> Result<()> {
        let Some(file) = mesh.get("file") else { return Ok(()) };
        let written = PathBuf::from(file.trim().replace('\\', "/"));
        let name = Path::new(written.file_name().unwrap_or_default());
        let path = if compiler.strips_paths { name } else { &written };
        let mesh_folder = compiler.mesh_folder.replace('\\', "/");
        let mut paths = vec![folder.join(&mesh_folder).join(path)];
        if let Some(included) = mesh.element.included_folder() {
            paths.extend([included.join(path), included.join(mesh_folder).join(path)]);
        }
        let origin = DVec3::from(mesh.numbers("refpos")?.unwrap_or_default()).as_vec3();
        let axes = quaternion(mesh.element, "refquat")?.as_quat();
        let file = MeshFile { name: file.into(), paths, origin, axes };

        let scale = DVec3::from(mesh.numbers("scale")?.unwrap_or([1.0; 3])).as_vec3();
        let stem = name.file_stem().unwrap_or_default().to_string_lossy();
        self.add(mesh.get("name").unwrap_or(&stem), file, scale);
        check_mesh_count(self.files.len())
    }

    fn add(&mut self, name: &str, file: MeshFile, scale: Vec3) {
        self.meshes.insert(name.into(), Solid::Mesh { index: self.files.len() as u32, scale });
        self.files.push(file);
    }

    pub fn mesh(&mut self, name: &str) -> Solid {
        if !self.meshes.contains_key(name) {
            self.add(name, MeshFile { name: name.into(), ..MeshFile::default() }, Vec3::ONE);
        }
        self.meshes[name]
    }
}
