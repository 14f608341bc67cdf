//! Default classes, which supply the attributes that an element leaves out.

use std::collections::HashMap;

use super::compiler::ROTATIONS;
use crate::error::{Result, bail, quote};
use crate::model::xml::Element;

pub const MAIN_CLASS: &str = "main";

/// The attributes that are read, and so worth inheriting, besides rotations.
const INHERITED: [(&str, &str); 4] = [
    ("joint", "type pos axis limited range ref"),
    (
        "geom",
        "type pos fromto mesh material rgba group contype conaffinity mass density shellinertia",
    ),
    ("mesh", "scale"),
    ("material", "rgba"),
];

#[derive(Clone, Default)]
struct Class<'a> {
    /// For a tag and an attribute, the default that sets it.
    setters: HashMap<(&'a str, &'a str), &'a Element>,
    geom_rotation: Option<&'a Element>,
    geom_size: [f64; 3],
}

impl<'a> Class<'a> {
    fn add(&mut self, default: &'a Element) -> Result<()> {
        for (tag, names) in INHERITED.into_iter().filter(|(tag, _)| *tag == default.tag) {
            let given = names.split(' ').filter(|name| default.get(name).is_some());
            self.setters.extend(given.map(|name| ((tag, name), default)));
        }
        if default.tag == "geom" {
            self.geom_rotation = Some(rotation_setter(default, self.geom_rotation));
            default.overwrite("size", &mut self.geom_size)?;
        }
        Ok(())
    }
}

/// A rotation in one form replaces an inherited one in any other.
fn rotation_setter<'a>(own: &'a Element, inherited: Option<&'a Element>) -> &'a Element {
    inherited.filter(|_| ROTATIONS.iter().all(|name| own.get(name).is_none())).unwrap_or(own)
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
        element.children.iter().try_for_each(|default| class.add(default))?;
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

    pub fn style(&self, element: &'a Element, around: &'a str) -> Result<Styled<'_>> {
        Ok(Styled { element, class: &self.0[self.named(element, "class", around)?] })
    }
}

/// An element, with its class behind it.
pub struct Styled<'a> {
    pub element: &'a Element,
    class: &'a Class<'a>,
}

impl<'a> Styled<'a> {
    /// The element itself, unless only its class has this attribute.
    pub fn setter(&self, attribute: &'static str) -> &'a Element {
        let inherited = self.class.setters.get(&(self.element.tag.as_str(), attribute));
        inherited.filter(|_| self.element.get(attribute).is_none()).unwrap_or(&self.element)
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

    pub fn geom_rotation(&self) -> &'a Element {
        rotation_setter(self.element, self.class.geom_rotation)
    }

    /// A short `size` keeps the rest of its class's.
    pub fn geom_size(&self) -> Result<[f64; 3]> {
        let mut size = self.class.geom_size;
        self.element.overwrite("size", &mut size)?;
        Ok(size)
    }
}
