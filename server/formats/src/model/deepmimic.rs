//! DeepMimic's characters: JSON with Y up, which (x, -z, y) turns to Z up.

use glam::{DQuat, DVec3, EulerRot, Quat, Vec3};
use motiondeck_shared::shape::{Shape, Solid};
use motiondeck_shared::skeleton::{Body, Dof, Joint};
use serde_json::Value;

use super::scene::{Part, Scene, colour, range};
use super::what_is_read;
use crate::axes::{rotation_z_up, z_up};
use crate::error::{Error, Result, bail, invalid, quote};
use crate::{UpAxis, text};

pub fn read(text: &str) -> Result<Scene> {
    let file: Value = text::parse_json(text)
        .map_err(|error| invalid!("the JSON is malformed ({error}); repair it"))?;
    if !file["Skeleton"]["Joints"].is_array() {
        bail!("it is JSON with no list `Skeleton.Joints`; {}", what_is_read());
    }
    let mut scene = Scene::default();
    for joint in Entry::all(&file["Skeleton"], "Joints") {
        let body = joint.body()?;
        if body.parent.is_none() && body.rot != Quat::IDENTITY {
            scene.notes.push("ignored the root's `AttachTheta`: the motion places the root".into());
        }
        scene.parts.push(Part { free: body.parent.is_none(), body, shapes: Vec::new() });
    }
    for (solid, part) in Entry::all(&file, "BodyDefs").zip(&mut scene.parts) {
        part.body.com = Some(solid.attachment()?.0);
        let collides = solid.number_or("ColGroup", -1.0)? != 0.0;
        part.shapes.extend(solid.shape()?.map(|shape| Shape { visible: false, collides, ..shape }));
    }
    for drawn in Entry::all(&file, "DrawShapeDefs") {
        if let Some(part) = drawn.index("ParentJoint").and_then(|at| scene.parts.get_mut(at)) {
            part.shapes.extend(drawn.shape()?);
        }
    }
    Ok(scene)
}

/// One of a list's objects.
struct Entry<'a> {
    list: &'a str,
    position: usize,
    fields: &'a Value,
}

impl<'a> Entry<'a> {
    fn all(owner: &'a Value, list: &'a str) -> impl Iterator<Item = Self> {
        let objects = owner[list].as_array().into_iter().flatten();
        objects.enumerate().map(move |(position, fields)| Self { list, position, fields })
    }

    fn fault(&self, what: String) -> Error {
        Error::format(what).at(format!("entry {} of `{}`", self.position, self.list))
    }

    fn number_or(&self, key: &str, default: f64) -> Result<f64> {
        match &self.fields[key] {
            Value::Null => Ok(default),
            value => value.as_f64().ok_or_else(|| self.fault(format!("`{key}` must be a number"))),
        }
    }

    fn index(&self, key: &str) -> Option<usize> {
        let is_index = |number: &f64| *number >= 0.0 && number.fract() == 0.0;
        self.fields[key].as_f64().filter(is_index).map(|number| number as usize)
    }

    fn vector(&self, stem: &str, endings: [&str; 3], default: f64) -> Result<DVec3> {
        let [x, y, z] = endings.map(|ending| self.number_or(&format!("{stem}{ending}"), default));
        Ok(DVec3::new(x?, y?, z?))
    }

    /// The entry's pose in its parent, with Z up.
    fn attachment(&self) -> Result<(Vec3, Quat)> {
        let angles = self.vector("AttachTheta", ["X", "Y", "Z"], 0.0)?;
        let rot = DQuat::from_euler(EulerRot::ZYX, angles.z, angles.y, angles.x);
        let pos = self.vector("Attach", ["X", "Y", "Z"], 0.0)?;
        Ok((z_up(UpAxis::Y, pos.as_vec3()), rotation_z_up(UpAxis::Y, rot.as_quat())))
    }

    fn body(&self) -> Result<Body> {
        let unnamed = || format!("body_{}", self.position);
        let name = self.fields["Name"].as_str().map_or_else(unnamed, String::from);
        let parent = self.index("Parent");
        if parent.map_or(self.position > 0, |parent| parent >= self.position) {
            let rule = "`Parent` must be an earlier joint's number, or -1 for the first joint";
            return Err(self.fault(rule.into()));
        }
        let joints = if parent.is_some() { Vec::from_iter(self.joint(&name)?) } else { Vec::new() };
        let (pos, rot) = self.attachment()?;
        Ok(Body { name, parent, pos, rot, com: None, joints })
    }

    fn joint(&self, name: &str) -> Result<Option<Joint>> {
        let low = self.vector("LimLow", ["0", "1", "2"], 1.0)?;
        let high = self.vector("LimHigh", ["0", "1", "2"], 0.0)?;
        let dof = Dof { name: name.into(), range: range(low.x, high.x) };
        Ok(match self.fields["Type"].as_str().unwrap_or_default() {
            "fixed" => None,
            // About the file's Z, so that a motion's angles keep their signs.
            "revolute" => {
                Some(Joint::Hinge { dof, axis: Vec3::NEG_Y, anchor: Vec3::ZERO, reference: 0.0 })
            }
            "spherical" => {
                let ranges = [dof.range, range(-high.z, -low.z), range(low.y, high.y)];
                let mut ball = Joint::ball(name);
                if let Joint::Ball { dofs, .. } = &mut ball {
                    dofs.iter_mut().zip(ranges).for_each(|(dof, range)| dof.range = range);
                }
                Some(ball)
            }
            other => {
                let kinds = "below the root, only spherical, revolute and fixed joints are read";
                return Err(self.fault(format!("`Type` is {}; {kinds}", quote(other))));
            }
        })
    }

    /// The entry's shape. The file gives whole lengths and diameters, and lays round solids along
    /// its Y.
    fn shape(&self) -> Result<Option<Shape>> {
        let half = self.vector("Param", ["0", "1", "2"], 0.0)?.as_vec3() / 2.0;
        let solid = match self.fields["Shape"].as_str() {
            Some("sphere") => Solid::Sphere { radius: half.x },
            Some("capsule") => Solid::Capsule { radius: half.x, half_length: half.y },
            Some("cylinder") => Solid::Cylinder { radius: half.x, half_length: half.y },
            Some("box") => Solid::Box { half_sizes: Vec3::new(half.x, half.z, half.y) },
            _ => return Ok(None),
        };
        let (pos, rot) = self.attachment()?;
        let rgb = self.vector("Color", ["R", "G", "B"], 0.5)?;
        let rgba = colour(rgb.extend(self.number_or("ColorA", 1.0)?).to_array());
        Ok(Some(Shape { body: 0, pos, rot, solid, rgba, visible: true, collides: false }))
    }
}
