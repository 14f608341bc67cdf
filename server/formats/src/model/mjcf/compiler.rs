//! The `<compiler>` settings, and the poses whose meaning they decide.

use std::f64::consts::PI;
use std::ops::RangeInclusive;

use glam::{DMat3, DQuat, DVec3};

use crate::error::{Result, bail};
use crate::model::xml::Element;

/// The attributes that give a rotation.
pub const ROTATIONS: [&str; 5] = ["quat", "axisangle", "euler", "xyaxes", "zaxis"];

/// A frame within another.
#[derive(Clone, Copy, Default)]
pub struct Pose {
    pub pos: DVec3,
    pub rot: DQuat,
}

impl Pose {
    pub fn point(self, inner: DVec3) -> DVec3 {
        self.pos + self.rot * inner
    }

    pub fn then(self, inner: Self) -> Self {
        Self { pos: self.point(inner.pos), rot: self.rot * inner.rot }
    }
}

pub struct Compiler<'a> {
    /// Radians in the model's unit of angle.
    pub angle: f64,
    euler_axes: &'a str,
    /// Whether geoms give a body its mass, or `None` if they do where it has no `<inertial>`.
    pub mass_from_geoms: Option<bool>,
    pub mass_groups: RangeInclusive<f64>,
    pub mesh_folder: &'a str,
    pub strips_paths: bool,
}

impl<'a> Compiler<'a> {
    pub fn of(root: &'a Element) -> Result<Self> {
        let mut compiler = Self {
            angle: PI / 180.0,
            euler_axes: "xyz",
            mass_from_geoms: None,
            mass_groups: 0.0..=5.0,
            mesh_folder: "",
            strips_paths: false,
        };
        root.children_tagged("compiler").try_for_each(|element| compiler.apply(element))?;
        Ok(compiler)
    }

    fn apply(&mut self, element: &'a Element) -> Result<()> {
        let is_axis = |letter| "xyzXYZ".contains(letter);
        for (name, value) in &element.attributes {
            match (name.as_str(), value.as_str()) {
                ("angle", "radian") => self.angle = 1.0,
                ("angle", "degree") => self.angle = PI / 180.0,
                ("angle", _) => return Err(element.bad(name, "; it takes radian or degree")),
                ("eulerseq", axes) if axes.len() == 3 && axes.chars().all(is_axis) => {
                    self.euler_axes = axes;
                }
                ("eulerseq", _) => {
                    bail!("{element}: `eulerseq` must be three of x, y, z, X, Y and Z")
                }
                ("coordinate", "global") => bail!(
                    "{element} sets global coordinates, which MuJoCo has dropped; load and save \
                     the model in MuJoCo 2.3.3 or older, which converts them"
                ),
                ("inertiafromgeom", rule) => self.mass_from_geoms = rule.parse().ok(),
                ("strippath", flag) => self.strips_paths = flag == "true",
                _ => {}
            }
        }
        if let Some([first, last]) = element.numbers("inertiagrouprange")? {
            self.mass_groups = first..=last;
        }
        if let Some(folder) = element.get("meshdir").or(element.get("assetdir")) {
            self.mesh_folder = folder;
        }
        Ok(())
    }

    /// Of a body or a frame, which take nothing from classes.
    pub fn pose(&self, element: &Element) -> Result<Pose> {
        let pos = element.numbers("pos")?.unwrap_or_default().into();
        Ok(Pose { pos, rot: self.rotation(element)? })
    }

    pub fn rotation(&self, element: &Element) -> Result<DQuat> {
        if ROTATIONS.iter().filter(|name| element.get(name).is_some()).count() > 1 {
            bail!("{element} gives its rotation twice; keep one");
        }
        Ok(if let Some([x, y, z, angle]) = element.numbers("axisangle")? {
            DQuat::from_axis_angle(direction(element, "axisangle", [x, y, z])?, angle * self.angle)
        } else if let Some(angles) = element.numbers("euler")? {
            self.euler(angles)
        } else if let Some([a, b, c, d, e, f]) = element.numbers("xyaxes")? {
            let x = direction(element, "xyaxes", [a, b, c])?;
            let y = direction(element, "xyaxes", DVec3::new(d, e, f).reject_from_normalized(x))?;
            DQuat::from_mat3(&DMat3::from_cols(x, y, x.cross(y)))
        } else if let Some(z) = element.numbers("zaxis")? {
            z_towards(direction(element, "zaxis", z)?)
        } else {
            quaternion(element, "quat")?
        })
    }

    /// Lower-case axes turn with the body, and upper-case ones stay with its parent.
    fn euler(&self, angles: [f64; 3]) -> DQuat {
        self.euler_axes.bytes().zip(angles).fold(DQuat::IDENTITY, |so_far, (letter, angle)| {
            let axis = DVec3::AXES[usize::from(letter.to_ascii_lowercase() - b'x')];
            let turn = DQuat::from_axis_angle(axis, angle * self.angle);
            if letter.is_ascii_lowercase() { so_far * turn } else { turn * so_far }
        })
    }
}

const NO_DIRECTION: &str = ", which has no direction; correct it";

/// A vector from this attribute, at unit length.
pub fn direction(element: &Element, attribute: &str, vector: impl Into<DVec3>) -> Result<DVec3> {
    vector.into().try_normalize().ok_or_else(|| element.bad(attribute, NO_DIRECTION))
}

/// An attribute in wxyz order, or no rotation.
pub fn quaternion(element: &Element, attribute: &str) -> Result<DQuat> {
    let Some([w, x, y, z]) = element.numbers(attribute)? else { return Ok(DQuat::IDENTITY) };
    let unit = glam::dvec4(x, y, z, w).try_normalize();
    unit.map(DQuat::from_vec4).ok_or_else(|| element.bad(attribute, NO_DIRECTION))
}

/// The least rotation that takes Z to a unit vector. To face down, MuJoCo turns about X.
pub fn z_towards(target: DVec3) -> DQuat {
    let axis = DVec3::Z.cross(target);
    let sine = axis.length();
    DQuat::from_axis_angle(if sine < 1e-7 { DVec3::X } else { axis / sine }, sine.atan2(target.z))
}
