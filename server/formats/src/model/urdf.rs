//! URDF models, with bodies and dofs in the order that MuJoCo gives them.
//!
//! Only kinematics, mass, speed limits and visuals are read. urdf-rs 0.10 would not do: it names no
//! line in its errors, takes NaN for a number, and refuses a file that lacks a speed limit or an
//! inertia.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use glam::{DQuat, DVec3, DVec4, EulerRot, Quat, Vec3};
use itertools::Itertools;
use motiondeck_shared::shape::{Shape, Solid};
use motiondeck_shared::skeleton::{Body, Dof, Joint};

use super::mesh::MeshFile;
use super::mjcf::z_towards;
use super::scene::{GREY, Part, Scene, colour, range};
use super::xml::Element;
use crate::error::{Result, bail, invalid, quote};

/// The link that stands for the world, and is no part of the robot.
const WORLD: &str = "world";
const JOINT_TYPES: &str = "revolute, continuous, prismatic, fixed, floating, planar, spherical";
/// How many folders above the model are searched for a ROS package.
const PACKAGE_DEPTH: usize = 6;

pub fn read(root: &Element, folder: &Path) -> Result<Scene> {
    refuse_xacro(root)?;
    let mut reader = Reader::new(root, folder);
    let mut scene = Scene::default();
    for Node { link, joint, parent } in depth_first(root)? {
        let name = link.required("name")?;
        let inertial = link.child("inertial");
        let (pos, rot) = reader.origin(joint)?;
        let com = Some(reader.origin(inertial)?.0);
        let joints = joint.map(|joint| reader.joints(joint)).transpose()?.unwrap_or_default();
        scene.parts.push(Part {
            body: Body { name: name.into(), parent, pos, rot, com, joints },
            free: joint.and_then(|joint| joint.get("type")) == Some("floating"),
            shapes: reader.shapes(link),
        });
        // Kinematics need no mass, so one that cannot be read is zero.
        let mass = inertial.and_then(|it| it.child("mass")?.numbers("value").ok()?);
        let mass = mass.map(|[mass]| mass as f32).filter(|mass| (0.0..1e9).contains(mass));
        scene.masses.insert(name.into(), mass.unwrap_or(0.0));
    }
    scene.physics.speed_limits = root.children_tagged("joint").filter_map(speed_limit).collect();
    let mimics = |joint: &&Element| {
        joint.child("mimic").is_some() && !matches!(joint.get("type"), Some("fixed" | "floating"))
    };
    if let Some(joint) = root.children_tagged("joint").find(mimics) {
        scene.notes.push(format!(
            "mimic joints, such as {}, are dofs of their own, as in MuJoCo; a motion must give \
             their values",
            quote(joint.required("name")?)
        ));
    }
    // A URDF seldom says that its root floats: that is an option of the simulator.
    scene.floats = root.children_tagged("link").all(|link| link.get("name") != Some(WORLD));
    Ok(Scene { name: root.get("name").unwrap_or_default().into(), meshes: reader.meshes, ..scene })
}

/// A joint's name and highest speed. Exporters write a speed of zero where nobody gave one.
fn speed_limit(joint: &Element) -> Option<(String, f32)> {
    let [speed] = joint.child("limit")?.numbers("velocity").ok()??;
    let speed = speed as f32;
    (speed > 0.0).then_some((joint.get("name")?.into(), speed))
}

fn refuse_xacro(element: &Element) -> Result<()> {
    // Simulators' own sections may keep formulas after xacro has run.
    if element.tag == "gazebo" || element.tag == "ros2_control" {
        return Ok(());
    }
    let has_formula = element.attributes.iter().any(|(_, value)| value.contains("${"));
    if element.tag.starts_with("xacro:") || has_formula {
        bail!(
            "it is a xacro template ({element}), not yet a URDF; run `xacro FILE > robot.urdf` \
             and pass that"
        );
    }
    element.children.iter().try_for_each(refuse_xacro)
}

/// A link, and how it hangs in the tree.
struct Node<'a> {
    link: &'a Element,
    /// The joint above the link.
    joint: Option<&'a Element>,
    /// An index into the list of nodes.
    parent: Option<usize>,
}

/// Lists every link but the world. A link's children come in the order of their joints in the file.
fn depth_first(root: &Element) -> Result<Vec<Node<'_>>> {
    let links: Vec<&Element> = root.children_tagged("link").collect();
    let names = links.iter().map(|link| link.required("name")).collect::<Result<Vec<_>>>()?;
    if let Some(name) = names.iter().duplicates().next() {
        bail!("two links are named {}; rename one", quote(name));
    }
    let numbers: HashMap<&str, usize> = names.iter().copied().zip(0..).collect();
    let mut above = vec![None; links.len()];
    let mut below = vec![Vec::new(); links.len()];
    for joint in root.children_tagged("joint") {
        let name = quote(joint.required("name")?);
        let number = |end| {
            let link = joint.required_child(end)?.required("link")?;
            let missing = || invalid!("joint {name} names link {}; add that link", quote(link));
            numbers.get(link).copied().ok_or_else(missing)
        };
        let child = number("child")?;
        if above[child].replace(joint).is_some() {
            bail!("link {} has two parents; remove one of its joints", quote(names[child]));
        }
        below[number("parent")?].push(child);
    }

    let tops = (0..links.len()).rev().filter(|&number| above[number].is_none());
    let mut waiting: Vec<_> = tops.map(|number| (number, None)).collect();
    let mut nodes = Vec::new();
    let mut reached = vec![false; links.len()];
    while let Some((number, parent)) = waiting.pop() {
        reached[number] = true;
        let joint = above[number];
        let index = (names[number] != WORLD || joint.is_some()).then_some(nodes.len());
        nodes.extend(index.map(|_| Node { link: links[number], joint, parent }));
        waiting.extend(below[number].iter().rev().map(|&child| (child, index)));
    }
    if let Some(number) = reached.iter().position(|reached| !reached) {
        bail!("the joints above link {} form a loop; remove one of them", quote(names[number]));
    }
    Ok(nodes)
}

struct Reader<'a> {
    /// URDF 1.1 added `quat_xyzw`, and 1.2 made an absent limit infinite.
    version: (u32, u32),
    /// The colours of the named materials.
    colours: HashMap<&'a str, [f32; 4]>,
    meshes: Vec<MeshFile>,
    /// The model's folder, as an absolute path so that it has the folders above it.
    folder: PathBuf,
    /// The `meshdir` of the section that a URDF may have for MuJoCo.
    mesh_folder: Option<&'a str>,
}

impl<'a> Reader<'a> {
    fn new(root: &'a Element, folder: &Path) -> Self {
        let version = root.get("version").and_then(|version| {
            let (major, minor) = version.trim().split_once('.')?;
            major.parse().ok().zip(minor.parse().ok())
        });
        // A material that one link defines may be used by another. The first definition holds.
        let visuals = root.children_tagged("link").flat_map(|link| link.children_tagged("visual"));
        let inline = visuals.filter_map(|visual| visual.child("material"));
        let materials: Vec<_> = root.children_tagged("material").chain(inline).collect();
        let named = |material: &'a Element| material.get("name").zip(own_colour(material));
        Self {
            version: version.unwrap_or((1, 0)),
            colours: materials.into_iter().rev().filter_map(named).collect(),
            meshes: Vec::new(),
            folder: folder.join(".").canonicalize().unwrap_or_else(|_| folder.into()),
            mesh_folder: root.child("mujoco").and_then(|it| it.child("compiler")?.get("meshdir")),
        }
    }

    /// The pose in an element's `<origin>`, or the identity if either is absent.
    fn origin(&self, owner: Option<&Element>) -> Result<(Vec3, Quat)> {
        let Some(origin) = owner.and_then(|owner| owner.child("origin")) else {
            return Ok(Default::default());
        };
        let quat = origin.numbers("quat_xyzw")?.filter(|_| self.version >= (1, 1));
        let rot = match (origin.numbers("rpy")?, quat) {
            (Some(_), Some(_)) => bail!("{origin} gives its rotation twice; keep one"),
            (None, Some(xyzw)) => DQuat::from_vec4(DVec4::from(xyzw).normalize_or(DVec4::W)),
            (angles, None) => {
                let [roll, pitch, yaw] = angles.unwrap_or_default();
                DQuat::from_euler(EulerRot::ZYX, yaw, pitch, roll)
            }
        };
        Ok((DVec3::from(origin.numbers("xyz")?.unwrap_or_default()).as_vec3(), rot.as_quat()))
    }

    fn joints(&self, joint: &Element) -> Result<Vec<Joint>> {
        let name = joint.required("name")?;
        let stated_axis = joint.child("axis").map(|it| it.required_numbers("xyz")).transpose()?;
        let no_axis = || invalid!("the axis of joint {} has no direction; correct it", quote(name));
        let axis = || stated_axis.map_or(DVec3::X, DVec3::from).try_normalize().ok_or_else(no_axis);
        let hinge = |dof, axis| Joint::Hinge { dof, axis, anchor: Vec3::ZERO, reference: 0.0 };
        let slide = |dof, axis| Joint::Slide { dof, axis, reference: 0.0 };
        let range = joint.child("limit").map(|limit| self.limits(limit)).transpose()?.flatten();
        let limited = Dof { name: name.into(), range };
        Ok(match joint.required("type")? {
            "fixed" | "floating" => Vec::new(),
            "revolute" => vec![hinge(limited, axis()?.as_vec3())],
            "continuous" => vec![hinge(Dof::free(name), axis()?.as_vec3())],
            "prismatic" => vec![slide(limited, axis()?.as_vec3())],
            "spherical" => vec![Joint::ball(name)],
            "planar" => {
                let plane = z_towards(axis()?);
                let dof = |part| Dof::free(format!("{name}_{part}"));
                vec![
                    slide(dof("TX"), (plane * DVec3::X).as_vec3()),
                    slide(dof("TY"), (plane * DVec3::Y).as_vec3()),
                    hinge(dof("RZ"), axis()?.as_vec3()),
                ]
            }
            _ => return Err(joint.bad("type", &format!("; it takes {JOINT_TYPES}"))),
        })
    }

    fn limits(&self, limit: &Element) -> Result<Option<[f32; 2]>> {
        let end = |name| match limit.get(name).map(|value| value.trim().parse::<f64>()) {
            None => Ok(if self.version >= (1, 2) { f64::INFINITY } else { 0.0 }),
            // Some exporters write no limit as an infinite one.
            Some(Ok(end)) if !end.is_nan() => Ok(end),
            Some(_) => Err(limit.bad(name, "; it takes a finite number")),
        };
        Ok(range(end("lower")?, end("upper")?))
    }

    /// A link's visuals, then its collisions. One with a fault is left out, since it is no reason
    /// to refuse the skeleton.
    fn shapes(&mut self, link: &Element) -> Vec<Shape> {
        let mut shapes = Vec::new();
        for visual in link.children_tagged("visual") {
            let rgba = visual.child("material").and_then(|material| {
                own_colour(material).or_else(|| self.colours.get(material.get("name")?).copied())
            });
            shapes.extend(self.shape(visual, rgba.unwrap_or(GREY)));
        }
        let rgba = shapes.last().map_or(GREY, |visual| visual.rgba);
        shapes.extend(link.children_tagged("collision").flat_map(|it| self.shape(it, rgba)));
        shapes
    }

    fn shape(&mut self, element: &Element, rgba: [f32; 4]) -> Result<Shape> {
        let (pos, rot) = self.origin(Some(element))?;
        let mut solids = element.required_child("geometry")?.children.iter();
        let Some(solid) = solids.find_map(|it| self.solid(it).transpose()).transpose()? else {
            bail!("{element} needs a solid");
        };
        let collides = element.tag == "collision";
        Ok(Shape { body: 0, pos, rot, solid, rgba, visible: !collides && rgba[3] > 0.0, collides })
    }

    /// Returns `None` for an element that is no solid.
    fn solid(&mut self, solid: &Element) -> Result<Option<Solid>> {
        let radius = || solid.required_numbers("radius").map(|[radius]| radius as f32);
        let half_length = || solid.required_numbers("length").map(|[length]| length as f32 / 2.0);
        let size = || solid.required_numbers("size").map(|size| DVec3::from(size).as_vec3());
        Ok(Some(match solid.tag.as_str() {
            "sphere" => Solid::Sphere { radius: radius()? },
            "box" => Solid::Box { half_sizes: size()? / 2.0 },
            "cylinder" => Solid::Cylinder { radius: radius()?, half_length: half_length()? },
            "capsule" => Solid::Capsule { radius: radius()?, half_length: half_length()? },
            "mesh" => Solid::Mesh {
                scale: solid.numbers("scale")?.map_or(DVec3::ONE, DVec3::from).as_vec3(),
                index: self.mesh(solid.required("filename")?),
            },
            _ => return Ok(None),
        }))
    }

    /// Adds a mesh, and returns its index. Without ROS, a package is a folder near the model,
    /// perhaps renamed.
    fn mesh(&mut self, name: &str) -> u32 {
        let file = name.trim().replace('\\', "/");
        let file = file.strip_prefix("file://").unwrap_or(&file);
        let in_package = match file.split_once("://") {
            Some((_, rest)) => rest.trim_start_matches('/').split_once('/'),
            None => file.strip_prefix("$(find ").and_then(|rest| rest.split_once(")/")),
        };
        let above = self.folder.ancestors().take(PACKAGE_DEPTH);
        let mut paths: Vec<_> = match in_package {
            Some((package, rest)) => {
                let rest = rest.trim_start_matches('/');
                let by_name = above.clone().map(|folder| folder.join(package).join(rest));
                by_name.chain(above.map(|folder| folder.join(rest))).collect()
            }
            None => vec![self.folder.join(file)],
        };
        let file_name = Path::new(file).file_name().unwrap_or_default();
        paths.extend(self.mesh_folder.map(|folder| self.folder.join(folder).join(file_name)));
        self.meshes.push(MeshFile { name: name.into(), paths, ..MeshFile::default() });
        self.meshes.len() as u32 - 1
    }
}

fn own_colour(material: &Element) -> Option<[f32; 4]> {
    material.child("color")?.numbers("rgba").ok()?.map(colour)
}
