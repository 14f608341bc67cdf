//! An XML file as a tree of bounded size, in which each element knows its line.
//!
//! roxmltree 0.21 would not do: it refuses what MuJoCo and ROS accept, such as a bare `&`, `--` in
//! a comment, a comment before the declaration, and a prefix with no namespace.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use super::MAX_FILE_MIB;
use crate::error::{Error, Result, bail, invalid, quote, unreadable};
use crate::text;

/// The deepest nesting, through includes too. Code that walks the tree recurses, so this bounds the
/// stack.
const MAX_DEPTH: usize = 128;
const MAX_ELEMENTS: usize = 200_000;
/// Limits on one element. A default class is searched for every other element, which must stay
/// quick.
const MAX_ATTRIBUTES: usize = 100;
const MAX_VALUE_BYTES: usize = 1024;

/// An XML element. It displays as its tag and line, for messages.
#[derive(Debug, Default)]
pub struct Element {
    pub tag: String,
    pub attributes: Vec<(String, String)>,
    pub children: Vec<Element>,
    pub text: String,
    line: usize,
    included_from: Option<Rc<Included>>,
}

#[derive(Debug)]
struct Included {
    name: String,
    folder: PathBuf,
}

impl Element {
    /// An attribute's value. As in MuJoCo, a blank one counts as absent, except that a blank
    /// `material` or `mesh` cancels the one of the element's class.
    pub fn get(&self, attribute: &str) -> Option<&str> {
        let (_, value) = self.attributes.iter().find(|(name, _)| name == attribute)?;
        (!value.trim().is_empty() || matches!(attribute, "material" | "mesh")).then_some(value)
    }

    pub fn children_tagged(&self, tag: &str) -> impl Iterator<Item = &Self> {
        self.children.iter().filter(move |child| child.tag == tag)
    }

    pub fn child(&self, tag: &str) -> Option<&Self> {
        self.children_tagged(tag).next()
    }

    pub fn required(&self, attribute: &str) -> Result<&str> {
        self.get(attribute).ok_or_else(|| self.lacks(attribute))
    }

    pub fn required_numbers<const N: usize>(&self, attribute: &str) -> Result<[f64; N]> {
        self.numbers(attribute)?.ok_or_else(|| self.lacks(attribute))
    }

    pub fn required_child(&self, tag: &str) -> Result<&Self> {
        self.child(tag).ok_or_else(|| invalid!("{self} needs a <{tag}>"))
    }

    /// The folder of the element's file, if that file was included by another.
    pub fn included_folder(&self) -> Option<&Path> {
        self.included_from.as_ref().map(|file| file.folder.as_path())
    }

    /// An attribute of exactly `N` finite numbers, if it is there.
    pub fn numbers<const N: usize>(&self, attribute: &str) -> Result<Option<[f64; N]>> {
        Ok(self.list(attribute, N, N)?.first_chunk().copied())
    }

    /// An attribute of `least` to `most` finite numbers, or none if it is absent.
    pub fn list(&self, attribute: &str, least: usize, most: usize) -> Result<Vec<f64>> {
        let Some(value) = self.get(attribute) else { return Ok(Vec::new()) };
        let finite = |word: &str| word.parse().ok().filter(|number: &f64| number.is_finite());
        match value.split_whitespace().map(finite).collect::<Option<Vec<_>>>() {
            Some(numbers) if (least..=most).contains(&numbers.len()) => Ok(numbers),
            _ if most == 1 => Err(self.bad(attribute, "; it takes a finite number")),
            _ => Err(self.bad(attribute, &format!("; it takes {most} finite numbers"))),
        }
    }

    /// The error for an attribute's value. `fault` ends the sentence that quotes the value.
    pub fn bad(&self, attribute: &str, fault: &str) -> Error {
        let value = quote(self.get(attribute).unwrap_or_default());
        invalid!("{self}: `{attribute}` is {value}{fault}")
    }

    fn lacks(&self, attribute: &str) -> Error {
        invalid!("{self} needs the attribute `{attribute}`")
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "<{}> on {}", self.tag, location(self.line, self.included_from.as_deref()))
    }
}

fn location(line: usize, included_from: Option<&Included>) -> String {
    match included_from {
        Some(file) => format!("line {line} of {}", quote(&file.name)),
        None => format!("line {line}"),
    }
}

/// Parses XML, and replaces each `<include>` of an MJCF model in this folder by what it names.
/// Returns the root element and the included files.
pub fn parse(text: &str, folder: &Path) -> Result<(Element, Vec<PathBuf>)> {
    let mut loader = Loader { folder, seen: BTreeSet::new(), elements: 0 };
    let root = loader.parse(text, None, 0)?;
    Ok((root, loader.seen.into_iter().collect()))
}

struct Loader<'a> {
    folder: &'a Path,
    seen: BTreeSet<PathBuf>,
    elements: usize,
}

impl Loader<'_> {
    fn parse(&mut self, text: &str, file: Option<Rc<Included>>, depth: usize) -> Result<Element> {
        let mut reader = Reader::from_str(text);
        reader.config_mut().expand_empty_elements = true;
        let mut open: Vec<Element> = Vec::new();
        let mut line = 1;
        let mut counted = 0;
        loop {
            let start = reader.buffer_position() as usize;
            line += text.bytes().take(start).skip(counted).filter(|&byte| byte == b'\n').count();
            counted = start;
            let malformed = |cause: &dyn fmt::Display| {
                invalid!("the XML is malformed ({cause}); repair it")
                    .at(location(line, file.as_deref()))
            };
            match reader.read_event().map_err(|error| malformed(&error))? {
                Event::Start(start) => {
                    let element = Element {
                        tag: start.name().0.into(),
                        attributes: attributes(&start).map_err(|error| malformed(&error))?,
                        line,
                        included_from: file.clone(),
                        ..Element::default()
                    };
                    if depth + open.len() >= MAX_DEPTH {
                        bail!("{element} is nested over {MAX_DEPTH} deep, the most that is read");
                    }
                    if element.attributes.len() > MAX_ATTRIBUTES {
                        bail!("{element} has over {MAX_ATTRIBUTES} attributes, the most allowed");
                    }
                    self.elements += 1;
                    if self.elements > MAX_ELEMENTS {
                        bail!("it has over {MAX_ELEMENTS} elements, the most that are read");
                    }
                    open.push(element);
                }
                Event::Text(words) => {
                    if let Some(element) = open.last_mut() {
                        element.text.push_str(&words);
                    }
                }
                Event::End(_) => {
                    let element = open.pop().ok_or_else(|| malformed(&"an unmatched end tag"))?;
                    let depth = depth + open.len();
                    let Some(root) = open.first() else { return Ok(element) };
                    let is_mjcf = root.tag == "mujoco" || file.is_some();
                    let siblings = &mut open.last_mut().expect("the root is open").children;
                    if is_mjcf && element.tag == "include" {
                        siblings.extend(self.include(&element, depth)?.children);
                    } else {
                        siblings.push(element);
                    }
                }
                Event::Eof => return Err(malformed(&"it ends early, so it may be truncated")),
                _ => {}
            }
        }
    }

    fn include(&mut self, element: &Element, depth: usize) -> Result<Element> {
        let file = element.required("file")?;
        // MuJoCo looks beside the model first, then beside the file that has the include.
        let folders = [Some(self.folder), element.included_folder()].into_iter().flatten();
        let mut candidates = folders.map(|base| base.join(file.replace('\\', "/")));
        let Some(path) = candidates.find(|path| path.is_file()) else {
            bail!("{element} names {}, which is missing; copy it beside the model", quote(file));
        };
        if !self.seen.insert(path.canonicalize().map_err(unreadable)?) {
            bail!("{element} includes {} a second time, which MuJoCo forbids", quote(file));
        }
        let text = text::read(&path, MAX_FILE_MIB)
            .map_err(|error| error.at(format!("included file {}", quote(file))))?;
        let folder = path.parent().unwrap_or(self.folder).into();
        self.parse(&text, Some(Rc::new(Included { name: file.into(), folder })), depth)
    }
}

fn attributes(start: &BytesStart) -> quick_xml::Result<Vec<(String, String)>> {
    let mut pairs = Vec::new();
    for attribute in start.attributes().take(MAX_ATTRIBUTES + 1) {
        let attribute = attribute?;
        // MuJoCo lets a bare `&` pass.
        let value = attribute.normalized_value(XmlVersion::Implicit1_0);
        let mut value = String::from(value.unwrap_or(attribute.value.clone()));
        // Only what is not read, such as a keyframe, is this long. The dots make it no number.
        if value.len() > MAX_VALUE_BYTES {
            value = format!("{}...", &value[..value.floor_char_boundary(MAX_VALUE_BYTES)]);
        }
        pairs.push((attribute.key.0.into(), value));
    }
    Ok(pairs)
}
