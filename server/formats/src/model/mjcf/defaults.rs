//! What a model sets for all its elements: the `<compiler>` settings and the default classes.

use std::collections::HashMap;
use std::f64::consts::PI;
use std::ops::RangeInclusive;

use glam::{DMat3, DQuat, DVec3};

use crate::error::{Result, bail, quote};
use crate::model::xml::Element;

/// The attributes that give a rotation.
const ROTATIONS: [&str; 5] = ["quat", "axisangle", "euler", "xyaxes", "zaxis"];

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
        // The last `<compiler>` that has an attribute sets it. The root has none of them.
        let last_first = || root.children.iter().rev().filter(|it| it.tag == "compiler");
        let setter = |name| last_first().find(|it| it.get(name).is_some()).unwrap_or(root);
        let get = |name| setter(name).get(name);
        let angle = match get("angle") {
            Some("radian") => 1.0,
            Some("degree") | None => PI / 180.0,
            _ => return Err(setter("angle").bad("angle", "; it takes radian or degree")),
        };
        let euler_axes = get("eulerseq").unwrap_or("xyz");
        if euler_axes.len() != 3 || !euler_axes.chars().all(|axis| "xyzXYZ".contains(axis)) {
            bail!("{}: `eulerseq` must be three of x, y, z, X, Y and Z", setter("eulerseq"));
        }
        if get("coordinate") == Some("global") {
            bail!(
                "{} sets global coordinates, which MuJoCo has dropped; load and save the model in \
                 MuJoCo 2.3.3 or older, which converts them",
                setter("coordinate")
            );
        }
        let groups = setter("inertiagrouprange").numbers("inertiagrouprange")?;
        let mesh_folder = last_first().find_map(|it| it.get("meshdir").or(it.get("assetdir")));
        Ok(Self {
            angle,
            euler_axes,
            mass_from_geoms: get("inertiafromgeom").and_then(|rule| rule.parse().ok()),
            mass_groups: groups.map_or(0.0..=5.0, |[first, last]| first..=last),
            mesh_folder: mesh_folder.unwrap_or_default(),
            strips_paths: get("strippath") == Some("true"),
        })
    }

    /// The pose of a body or a frame, which take nothing from classes.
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

    /// Applies `eulerseq`. Lower-case axes turn with the body, and upper-case ones stay with its
    /// parent.
    fn euler(&self, angles: [f64; 3]) -> DQuat {
        self.euler_axes.bytes().zip(angles).fold(DQuat::IDENTITY, |so_far, (letter, angle)| {
            let axis = DVec3::AXES[usize::from(letter.to_ascii_lowercase() - b'x')];
            let turn = DQuat::from_axis_angle(axis, angle * self.angle);
            if letter.is_ascii_lowercase() { so_far * turn } else { turn * so_far }
        })
    }
}

const NO_DIRECTION: &str = ", which has no direction; correct it";

/// Normalises a vector that was read from this attribute.
pub fn direction(element: &Element, attribute: &str, vector: impl Into<DVec3>) -> Result<DVec3> {
    vector.into().try_normalize().ok_or_else(|| element.bad(attribute, NO_DIRECTION))
}

/// Reads an attribute in wxyz order, or the identity if it is absent.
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

pub const MAIN_CLASS: &str = "main";

/// The attributes that are read, and so worth inheriting, besides a geom's `size`.
const INHERITED: [(&str, &str); 4] = [
    ("joint", "type pos axis limited range ref"),
    (
        "geom",
        "type pos rotation fromto mesh material rgba group contype conaffinity mass density \
         shellinertia",
    ),
    ("mesh", "scale"),
    ("material", "rgba"),
];

/// Whether an element sets an attribute. `rotation` stands for all of [`ROTATIONS`], since one in
/// any form replaces an inherited one in any other.
fn sets(element: &Element, attribute: &str) -> bool {
    let forms = if attribute == "rotation" { &ROTATIONS[..] } else { &[attribute] };
    forms.iter().any(|form| element.get(form).is_some())
}

#[derive(Clone, Default)]
struct Class<'a> {
    /// For a tag and an attribute, the default that sets it.
    setters: HashMap<(&'a str, &'a str), &'a Element>,
    geom_size: [f64; 3],
}

pub struct Classes<'a>(HashMap<&'a str, Class<'a>>);

impl<'a> Classes<'a> {
    pub fn of(root: &'a Element) -> Result<Self> {
        let mut classes = Self(HashMap::from([(MAIN_CLASS, Class::default())]));
        for default in root.children_tagged("default") {
            if default.get("class").is_some_and(|name| name != MAIN_CLASS) {
                bail!("{default} is the outermost, so it cannot be named; wrap it in a <default>");
            }
            classes.define(MAIN_CLASS, classes.0[MAIN_CLASS].clone(), default)?;
        }
        Ok(classes)
    }

    fn define(&mut self, name: &'a str, mut class: Class<'a>, element: &'a Element) -> Result<()> {
        for (tag, attributes) in INHERITED {
            for default in element.children_tagged(tag) {
                let given = attributes.split(' ').filter(|attribute| sets(default, attribute));
                class.setters.extend(given.map(|attribute| ((tag, attribute), default)));
            }
        }
        for geom in element.children_tagged("geom") {
            class.geom_size = WithClass { element: geom, class: &class }.geom_size()?;
        }
        self.0.insert(name, class);
        for inner in element.children_tagged("default") {
            match inner.get("class") {
                Some(new) if !self.0.contains_key(new) => {
                    self.define(new, self.0[name].clone(), inner)?;
                }
                _ => bail!("{inner} needs a `class` name that no other has"),
            }
        }
        Ok(())
    }

    /// The class that an attribute names, or else the one in force around the element.
    pub fn named(&self, element: &'a Element, attribute: &str, around: &'a str) -> Result<&'a str> {
        let class = element.get(attribute).unwrap_or(around);
        if !self.0.contains_key(class) {
            bail!("{element} uses class {}, which no <default> defines; add it", quote(class));
        }
        Ok(class)
    }

    pub fn with_class(&self, element: &'a Element, around: &'a str) -> Result<WithClass<'_>> {
        Ok(WithClass { element, class: &self.0[self.named(element, "class", around)?] })
    }
}

/// An element, and the class that supplies the attributes that it leaves out.
pub struct WithClass<'a> {
    pub element: &'a Element,
    class: &'a Class<'a>,
}

impl<'a> WithClass<'a> {
    /// The element that sets an attribute: this one, unless only its class has the attribute.
    pub fn setter(&self, attribute: &'static str) -> &'a Element {
        let inherited = self.class.setters.get(&(self.element.tag.as_str(), attribute));
        inherited.filter(|_| !sets(self.element, attribute)).unwrap_or(&self.element)
    }

    pub fn get(&self, attribute: &'static str) -> Option<&'a str> {
        self.setter(attribute).get(attribute)
    }

    pub fn numbers<const N: usize>(&self, attribute: &'static str) -> Result<Option<[f64; N]>> {
        self.setter(attribute).numbers(attribute)
    }

    pub fn number(&self, attribute: &'static str) -> Result<Option<f64>> {
        Ok(self.numbers(attribute)?.map(|[number]| number))
    }

    /// A geom's size. A short `size` keeps the rest of its class's.
    pub fn geom_size(&self) -> Result<[f64; 3]> {
        let mut size = self.class.geom_size;
        let own = self.element.list("size", 1, 3)?;
        size[..own.len()].copy_from_slice(&own);
        Ok(size)
    }
}
