//! MuJoCo's XML models.
//!
//! Only kinematics, mass, shapes and excluded contacts are read, so a fault elsewhere does not
//! matter. mjcf-rs 0.36 would not do: it drops an `<include>` in a body and a joint in a `<frame>`,
//! and lets a geom's rotation or short `size` erase what its class gives.

mod defaults;
mod geom;

use std::path::Path;

use glam::DVec3;
use motiondeck_shared::skeleton::{Body, Dof, Joint};

pub use self::defaults::z_towards;
use self::defaults::{Classes, Compiler, MAIN_CLASS, Pose, direction};
use self::geom::{Assets, Geom};
use super::scene::{Part, Scene, range};
use super::xml::Element;
use crate::error::{Result, bail, invalid};

pub fn read(root: &Element, folder: &Path) -> Result<Scene> {
    let compiler = Compiler::of(root)?;
    let classes = Classes::of(root)?;
    let assets = Assets::of(root, folder, &compiler, &classes)?;
    let mut reader = Reader { compiler, classes, assets, scene: Scene::default(), joints: 0 };
    let mut contents = Contents::default();
    for element in root.children_tagged("worldbody") {
        let world = Child { element, frame: Pose::default(), class: MAIN_CLASS };
        reader.gather(world, &mut contents)?;
    }
    contents.bodies.into_iter().try_for_each(|body| reader.add_body(body, None))?;
    let contacts = root.children_tagged("contact");
    let excluded = contacts.flat_map(|contact| contact.children_tagged("exclude"));
    let names = |pair: &Element| Some([pair.get("body1")?.into(), pair.get("body2")?.into()]);
    reader.scene.physics.excluded_pairs = excluded.filter_map(names).collect();
    let name = root.get("model").unwrap_or_default().into();
    Ok(Scene { name, meshes: reader.assets.files, ..reader.scene })
}

/// What is in a body or in the world, seen through its `<frame>`s.
#[derive(Default)]
struct Contents<'a> {
    /// The body's index among the scene's parts, or `None` for the world.
    part: Option<usize>,
    joints: Vec<Joint>,
    free: bool,
    geoms: Vec<Geom>,
    inertial: Option<DVec3>,
    bodies: Vec<Child<'a>>,
}

/// An element of a body, with what the `<frame>`s and bodies around it impose.
struct Child<'a> {
    element: &'a Element,
    frame: Pose,
    class: &'a str,
}

struct Reader<'a> {
    compiler: Compiler<'a>,
    classes: Classes<'a>,
    assets: Assets<'a>,
    scene: Scene,
    /// How many joints were read so far. A joint with no name takes its number.
    joints: usize,
}

impl<'a> Reader<'a> {
    fn gather(&mut self, owner: Child<'a>, contents: &mut Contents<'a>) -> Result<()> {
        let frame = owner.frame;
        let class = self.classes.named(owner.element, "childclass", owner.class)?;
        for element in &owner.element.children {
            let child = Child { element, frame, class };
            match element.tag.as_str() {
                "body" => contents.bodies.push(child),
                "frame" => {
                    let frame = frame.then(self.compiler.pose(element)?);
                    self.gather(Child { frame, ..child }, contents)?;
                }
                "site" | "camera" | "light" | "plugin" => {}
                "joint" | "freejoint" | "inertial" | "geom" if contents.part.is_none() => {}
                "joint" | "freejoint" => match self.joint(child)? {
                    Some(joint) => contents.joints.push(joint),
                    None => contents.free = true,
                },
                "geom" => {
                    let geom = self.classes.with_class(element, class)?;
                    let geom = Geom::read(&geom, frame, &self.compiler, &mut self.assets)?;
                    contents.geoms.push(geom);
                }
                "inertial" => {
                    let pos = element.numbers("pos")?.unwrap_or_default();
                    contents.inertial = Some(frame.point(pos.into()));
                }
                "attach" | "replicate" | "composite" | "flexcomp" => {
                    let error = invalid!(
                        "{element} makes bodies in a way that is not read; load the model in \
                         MuJoCo and save it with mj_saveLastXML, which writes them out"
                    );
                    self.scene.unread.push((contents.part, error));
                }
                _ => bail!("{element} is not an MJCF element of a body; correct or remove it"),
            }
        }
        Ok(())
    }

    fn add_body(&mut self, body: Child<'a>, parent: Option<usize>) -> Result<()> {
        let index = self.scene.parts.len();
        let mut contents = Contents { part: Some(index), ..Contents::default() };
        self.gather(Child { frame: Pose::default(), ..body }, &mut contents)?;
        let Contents { joints, free, geoms, inertial, bodies, .. } = contents;
        let pose = body.frame.then(self.compiler.pose(body.element)?);
        // For a body with no mass at all, MuJoCo copies the body's position in its parent.
        let stated = inertial.unwrap_or(pose.pos);
        let from_geoms = self.compiler.mass_from_geoms.unwrap_or(inertial.is_none());
        let com = if from_geoms { geom::centre_of_mass(&geoms, stated) } else { Some(stated) };
        let body = Body {
            name: name_or(body.element, "body", index + 1),
            parent,
            pos: pose.pos.as_vec3(),
            rot: pose.rot.as_quat(),
            com: com.map(|com| com.as_vec3()),
            joints,
        };
        self.scene.parts.push(Part { body, free, shapes: geom::shapes(geoms) });
        bodies.into_iter().try_for_each(|body| self.add_body(body, Some(index)))
    }

    /// Reads a joint, or returns `None` for a free joint.
    fn joint(&mut self, Child { element, frame, class }: Child<'a>) -> Result<Option<Joint>> {
        let name = name_or(element, "joint", self.joints);
        self.joints += 1;
        let joint = self.classes.with_class(element, class)?;
        let kind = joint.get("type").unwrap_or("hinge");
        if element.tag == "freejoint" || kind == "free" {
            return Ok(None);
        }
        let unit = if kind == "slide" { 1.0 } else { self.compiler.angle };
        let limits = joint.numbers("range")?.filter(|_| joint.get("limited") != Some("false"));
        let [low, high] = limits.unwrap_or_default().map(|end: f64| end * unit);
        let anchor = frame.point(joint.numbers("pos")?.unwrap_or_default().into()).as_vec3();
        if kind == "ball" {
            // The limit is on the whole angle, which no component can exceed.
            let dof = |axis| Dof { name: format!("{name}_{axis}"), range: range(-high, high) };
            return Ok(Some(Joint::Ball { dofs: ["x", "y", "z"].map(dof), anchor }));
        }
        let axis = joint.numbers("axis")?.map_or(DVec3::Z, DVec3::from);
        let axis = (frame.rot * direction(joint.setter("axis"), "axis", axis)?).as_vec3();
        let reference = (joint.number("ref")?.unwrap_or(0.0) * unit) as f32;
        let dof = Dof { name, range: range(low, high) };
        match kind {
            "hinge" => Ok(Some(Joint::Hinge { dof, axis, anchor, reference })),
            "slide" => Ok(Some(Joint::Slide { dof, axis, reference })),
            _ => Err(joint.setter("type").bad("type", "; it takes hinge, slide, ball or free")),
        }
    }
}

fn name_or(element: &Element, kind: &str, number: usize) -> String {
    let name = element.get("name").filter(|name| !name.is_empty());
    name.map_or_else(|| format!("{kind}_{number}"), String::from)
}
