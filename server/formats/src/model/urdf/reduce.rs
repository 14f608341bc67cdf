//! Reduces a URDF to its kinematics and looks, checked, for urdf-rs to read.
//!
//! urdf-rs names no line in its errors, takes NaN for a number, recurses without limit, and
//! refuses a file for want of a speed limit or an inertia, as simulators do not. So it sees only
//! what this module writes.

use quick_xml::escape::escape;

use crate::error::{Result, bail};
use crate::model::xml::Element;

const UNUSED_MASS: &str =
    r#"<mass value="0"/><inertia ixx="0" ixy="0" ixz="0" iyy="0" iyz="0" izz="0"/>"#;
const JOINT_TYPES: [&str; 7] =
    ["revolute", "continuous", "prismatic", "fixed", "floating", "planar", "spherical"];
const SOLIDS: &str = "box cylinder capsule sphere mesh";

/// What is kept of an element. A `!` marks what it cannot do without.
struct Rule {
    attributes: &'static str,
    children: &'static str,
}

fn rule(tag: &str) -> Rule {
    let (attributes, children) = match tag {
        "robot" => ("name version", "link joint material"),
        "link" => ("name!", "inertial visual collision"),
        "joint" => ("name! type!", "origin parent! child! axis limit mimic"),
        "parent" | "child" => ("link!", ""),
        "origin" => ("xyz rpy quat_xyzw", ""),
        "axis" => ("xyz!", ""),
        "limit" => ("lower upper", ""),
        "mimic" => ("joint!", ""),
        "inertial" => ("", "origin"),
        "visual" => ("", "origin geometry! material"),
        "collision" => ("", "origin geometry!"),
        "geometry" => ("", SOLIDS),
        "box" => ("size!", ""),
        "cylinder" | "capsule" => ("radius! length!", ""),
        "sphere" => ("radius!", ""),
        "mesh" => ("filename! scale", ""),
        "material" => ("name", "color"),
        "color" => ("rgba!", ""),
        _ => ("", ""),
    };
    Rule { attributes, children }
}

/// Each name in a rule's list, and whether it is required.
fn entries(list: &str) -> impl Iterator<Item = (&str, bool)> {
    list.split_whitespace().map(|name| (name.trim_end_matches('!'), name.ends_with('!')))
}

pub fn reduce(root: &Element) -> Result<String> {
    refuse_xacro(root)?;
    write(root)
}

fn refuse_xacro(element: &Element) -> Result<()> {
    let has_formula = element.attributes.iter().any(|(_, value)| value.contains("${"));
    // Simulators' own sections may keep such text after xacro has run.
    if element.tag == "gazebo" || element.tag == "ros2_control" {
        return Ok(());
    }
    if element.tag.starts_with("xacro:") || has_formula {
        bail!(
            "it is a xacro template ({element}), not yet a URDF; run `xacro FILE > robot.urdf` \
             and pass that"
        );
    }
    element.children.iter().try_for_each(refuse_xacro)
}

fn write(element: &Element) -> Result<String> {
    let tag = element.tag.as_str();
    let rule = rule(&element.tag);
    let mut xml = format!("<{tag}");
    for (name, required) in entries(rule.attributes) {
        match attribute(element, name)? {
            Some(value) => xml += &format!(" {name}=\"{}\"", escape(value)),
            None if required => bail!("{element} needs the attribute `{name}`"),
            None => {}
        }
    }
    xml += match tag {
        "limit" => r#" velocity="0">"#,
        "material" if element.get("name").is_none() => r#" name="">"#,
        _ => ">",
    };
    let children = children(element, &rule)?;
    if tag == "geometry" && children.len() != 1 {
        bail!("{element} needs one solid");
    }
    xml += &children.concat();
    if tag == "inertial" {
        xml += UNUSED_MASS;
    }
    Ok(format!("{xml}</{tag}>"))
}

fn children(element: &Element, rule: &Rule) -> Result<Vec<String>> {
    let mut written = Vec::new();
    for (tag, required) in entries(rule.children) {
        if required && element.child(tag).is_none() {
            bail!("{element} needs a <{tag}>");
        }
        let repeats = element.tag == "robot" || tag == "visual" || tag == "collision";
        for child in element.children_tagged(tag).take(if repeats { usize::MAX } else { 1 }) {
            match write(child) {
                Ok(xml) => written.push(xml),
                // A fault in the looks is no reason to refuse the skeleton.
                Err(_) if matches!(tag, "visual" | "collision" | "material") => {}
                Err(error) => return Err(error),
            }
        }
    }
    Ok(written)
}

fn attribute<'a>(element: &'a Element, name: &str) -> Result<Option<&'a str>> {
    let Some(value) = element.get(name) else { return Ok(None) };
    match name {
        // Some exporters write no limit as an infinite one.
        "lower" | "upper" if value.trim().parse().is_ok_and(f64::is_infinite) => {}
        "lower" | "upper" | "radius" | "length" => _ = element.numbers::<1>(name)?,
        "xyz" | "rpy" | "size" | "scale" => _ = element.numbers::<3>(name)?,
        "rgba" | "quat_xyzw" => _ = element.numbers::<4>(name)?,
        "type" if !JOINT_TYPES.contains(&value) => {
            return Err(element.bad(name, &format!("; it takes {}", JOINT_TYPES.join(", "))));
        }
        _ => {}
    }
    Ok(Some(value))
}
