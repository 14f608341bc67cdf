//! Reduces a model to the kinematics and masses, in the forms that mjcf-rs reads as MuJoCo does.
//!
//! mjcf-rs 0.36 silently drops an `<include>` in a body and a joint or inertial in a `<frame>`,
//! takes unknown classes, lets a geom's rotation or short `size` erase its class's position or
//! size, and turns `zaxis="0 0 -1"` about another axis. It also names no line in its errors, and
//! fails on attributes that a skeleton does not need. So it sees only what this module writes.

use std::collections::HashMap;

use quick_xml::escape::escape;

use super::xml::Element;
use crate::error::{Result, bail, quote};

/// The name of the site that stands for a body's `<inertial>`. Every other site marks the frame
/// of the body's joint of the same index.
pub const INERTIAL: &str = "inertial";

const ROTATIONS: [&str; 5] = ["quat", "axisangle", "euler", "xyaxes", "zaxis"];
const JOINT: [&str; 7] = ["name", "type", "pos", "axis", "limited", "range", "ref"];
const GEOM: [&str; 7] = ["type", "pos", "fromto", "mass", "density", "group", "mesh"];
const MAIN_CLASS: &str = "main";

/// A reduced model, and what bears on mass that mjcf-rs does not read.
#[derive(Default)]
pub struct Reduced {
    pub xml: String,
    /// The first and last group of the geoms that have mass, if the model sets them.
    pub mass_groups: Option<[f64; 2]>,
    /// Whether any geom is hollow.
    pub has_shells: bool,
    /// Every class, with its geom size.
    classes: HashMap<String, [f64; 3]>,
}

pub fn reduce(root: &Element) -> Result<Reduced> {
    let mut reduced = Reduced::default();
    reduced.classes.insert(MAIN_CLASS.into(), [0.0; 3]);
    reduced.xml.push_str("<mujoco>");
    for compiler in root.children_tagged("compiler") {
        reduced.compiler(compiler)?;
    }
    for default in root.children_tagged("default") {
        reduced.default_class(default, MAIN_CLASS)?;
    }
    reduced.xml.push_str("<worldbody>");
    for world in root.children_tagged("worldbody") {
        reduced.contents(world, MAIN_CLASS, &mut String::new())?;
    }
    reduced.xml.push_str("</worldbody></mujoco>");
    Ok(reduced)
}

impl Reduced {
    fn compiler(&mut self, element: &Element) -> Result<()> {
        let is_axis = |letter| "xyzXYZ".contains(letter);
        if element.get("eulerseq").is_some_and(|axes| axes.len() != 3 || !axes.chars().all(is_axis))
        {
            bail!("{element}: `eulerseq` must be three of x, y, z, X, Y and Z");
        }
        if let Some(&[first, last]) = numbers(element, "inertiagrouprange")?.as_deref() {
            self.mass_groups = Some([first, last]);
        }
        let kept = keep(element, &["angle", "eulerseq", "coordinate", "inertiafromgeom"])?;
        self.xml += &format!("<compiler{kept}/>");
        Ok(())
    }

    fn default_class(&mut self, element: &Element, class: &str) -> Result<()> {
        if element.get("class").is_some_and(|name| name != class) {
            bail!("{element} is the outermost, so it cannot be named; wrap it in a <default>");
        }
        self.xml += &format!("<default class=\"{}\">", escape(class));
        for joint in element.children_tagged("joint") {
            self.xml += &format!("<joint{}/>", keep(joint, &JOINT)?);
        }
        for geom in element.children_tagged("geom") {
            let size = self.geom(geom, class)?;
            self.classes.insert(class.into(), size);
        }
        for inner in element.children_tagged("default") {
            let name = inner.get("class").unwrap_or(class);
            if self.classes.insert(name.into(), self.classes[class]).is_some() {
                bail!("{inner} needs a `class` name that no other has");
            }
            self.default_class(inner, name)?;
        }
        self.xml += "</default>";
        Ok(())
    }

    /// Writes what is in a body or frame, but for the joints, which it adds to `joints`.
    fn contents(&mut self, parent: &Element, ambient: &str, joints: &mut String) -> Result<()> {
        for element in &parent.children {
            match element.tag.as_str() {
                "body" => {
                    let class = self.class(element, "childclass", ambient)?;
                    let (name, pose) = (keep(element, &["name"])?, pose(element)?);
                    let mut own_joints = String::new();
                    self.xml += &format!("<body{name}{pose}>");
                    self.contents(element, class, &mut own_joints)?;
                    self.xml += &format!("{own_joints}</body>");
                }
                "frame" => {
                    let class = self.class(element, "childclass", ambient)?;
                    self.xml += &format!("<frame{}>", pose(element)?);
                    self.contents(element, class, joints)?;
                    self.xml += "</frame>";
                }
                "joint" => {
                    let class = escape(self.class(element, "class", ambient)?);
                    *joints += &format!("<joint class=\"{class}\"{}/>", keep(element, &JOINT)?);
                    self.xml += "<site/>";
                }
                "freejoint" => {
                    *joints += "<freejoint/>";
                    self.xml += "<site/>";
                }
                "inertial" => {
                    self.xml += &format!("<site name=\"{INERTIAL}\"{}/>", keep(element, &["pos"])?);
                }
                "geom" if parent.tag == "worldbody" => {}
                "geom" => _ = self.geom(element, self.class(element, "class", ambient)?)?,
                "attach" | "replicate" | "composite" | "flexcomp" => bail!(
                    "{element} makes bodies in a way that is not read; load the model in MuJoCo \
                     and save it with mj_saveLastXML, which writes them out"
                ),
                "site" | "camera" | "light" | "plugin" => {}
                _ => bail!("{element} is not an MJCF element of a body; correct or remove it"),
            }
        }
        Ok(())
    }

    /// Writes a geom and gives its size. Its rotation is left out: it does not move the centre.
    fn geom(&mut self, element: &Element, class: &str) -> Result<[f64; 3]> {
        let mut size = self.classes[class];
        for (part, given) in size.iter_mut().zip(numbers(element, "size")?.unwrap_or_default()) {
            *part = given;
        }
        self.has_shells |= element.get("shellinertia") == Some("true");
        let ([x, y, z], kept) = (size, keep(element, &GEOM)?);
        self.xml += &format!("<geom class=\"{}\" size=\"{x} {y} {z}\"{kept}/>", escape(class));
        Ok(size)
    }

    fn class<'a>(
        &self,
        element: &'a Element,
        attribute: &str,
        ambient: &'a str,
    ) -> Result<&'a str> {
        let class = element.get(attribute).unwrap_or(ambient);
        if !self.classes.contains_key(class) {
            bail!("{element} uses class {}, which no <default> defines; add it", quote(class));
        }
        Ok(class)
    }
}

/// The attributes that place a body or frame.
fn pose(element: &Element) -> Result<String> {
    if ROTATIONS.iter().filter(|name| element.get(name).is_some()).count() > 1 {
        bail!("{element} gives its rotation twice; keep one");
    }
    let rotation = match numbers(element, "zaxis")?.as_deref() {
        Some(&[x, y, z]) if x.hypot(y) < -z * 1e-7 => " quat=\"0 1 0 0\"".into(),
        _ => keep(element, &ROTATIONS)?,
    };
    Ok(keep(element, &["pos"])? + &rotation)
}

/// Those of the named attributes that the element has, checked, as XML.
fn keep(element: &Element, names: &[&str]) -> Result<String> {
    let mut kept = String::new();
    for name in names {
        if let Some(value) = element.get(name) {
            numbers(element, name)?;
            kept += &format!(" {name}=\"{}\"", escape(value));
        }
    }
    Ok(kept)
}

/// An attribute's numbers, if the element has it and it is numeric.
fn numbers(element: &Element, name: &str) -> Result<Option<Vec<f64>>> {
    let counts = match name {
        "ref" | "mass" | "density" | "group" => 1..=1,
        "range" | "inertiagrouprange" => 2..=2,
        "size" => 0..=3,
        "pos" | "axis" | "euler" | "zaxis" => 3..=3,
        "quat" | "axisangle" => 4..=4,
        "fromto" | "xyaxes" => 6..=6,
        _ => return Ok(None),
    };
    let Some(value) = element.get(name) else { return Ok(None) };
    let finite = |word: &str| word.parse().ok().filter(|number: &f64| number.is_finite());
    let parsed: Option<Vec<f64>> = value.split_ascii_whitespace().map(finite).collect();
    let Some(parsed) = parsed.filter(|parsed| counts.contains(&parsed.len())) else {
        bail!("{element}: `{name}` is {}; it takes {} finite numbers", quote(value), counts.end());
    };
    let direction = match name {
        "axisangle" | "xyaxes" => &parsed[..3],
        "axis" | "zaxis" | "quat" => &parsed[..],
        _ => return Ok(Some(parsed)),
    };
    if direction.iter().all(|&part| part == 0.0) {
        bail!("{element}: `{name}` is {}, which has no direction; correct it", quote(value));
    }
    Ok(Some(parsed))
}
