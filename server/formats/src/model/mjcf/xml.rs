//! An MJCF file and its includes as one tree, each element knowing its line.

use std::collections::HashSet;
use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use crate::error::{FormatError, Result, bail, quote};
use crate::text;

/// Of elements and includes together. What walks the tree recurses, so this bounds the stack.
const MAX_DEPTH: usize = 128;
const MAX_FILE_MIB: u64 = 64;

/// Displays as its place, for messages.
#[derive(Debug, Default)]
pub struct Element {
    pub tag: String,
    pub attributes: Vec<(String, String)>,
    pub children: Vec<Element>,
    line: usize,
    included_from: Option<Rc<str>>,
}

impl Element {
    pub fn get(&self, attribute: &str) -> Option<&str> {
        self.attributes.iter().find(|(name, _)| name == attribute).map(|(_, value)| value.as_str())
    }

    pub fn children_tagged(&self, tag: &str) -> impl Iterator<Item = &Self> {
        self.children.iter().filter(move |child| child.tag == tag)
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "<{}> on {}", self.tag, place(self.line, self.included_from.as_deref()))
    }
}

fn place(line: usize, included_from: Option<&str>) -> String {
    match included_from {
        Some(file) => format!("line {line} of {}", quote(file)),
        None => format!("line {line}"),
    }
}

/// The root element, with every `<include>` replaced by what it names.
pub fn load(path: &Path) -> Result<Element> {
    let text = text::read(File::open(path)?, MAX_FILE_MIB)?;
    if !text.trim_start().starts_with('<') {
        bail!("it is not XML; --robot takes an MJCF model");
    }
    let folder = folder_of(path);
    Loader { model_folder: folder, seen: HashSet::new() }.parse(&text, folder, None, 0)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new(""))
}

struct Loader<'a> {
    model_folder: &'a Path,
    seen: HashSet<PathBuf>,
}

impl Loader<'_> {
    fn parse(
        &mut self,
        text: &str,
        folder: &Path,
        included_from: Option<Rc<str>>,
        depth: usize,
    ) -> Result<Element> {
        let mut reader = Reader::from_str(text);
        reader.config_mut().expand_empty_elements = true;
        let mut open: Vec<Element> = Vec::new();
        let (mut line, mut counted) = (1, 0);
        loop {
            let start = reader.buffer_position() as usize;
            line += text.bytes().take(start).skip(counted).filter(|&byte| byte == b'\n').count();
            counted = start;
            let malformed = |cause: &dyn fmt::Display| {
                FormatError::new(format!("the XML is malformed ({cause}); repair it"))
                    .at(place(line, included_from.as_deref()))
            };
            match reader.read_event().map_err(|error| malformed(&error))? {
                Event::Start(start) => {
                    let element = Element {
                        tag: start.name().0.into(),
                        attributes: attributes(&start).map_err(|error| malformed(&error))?,
                        children: Vec::new(),
                        line,
                        included_from: included_from.clone(),
                    };
                    if depth + open.len() >= MAX_DEPTH {
                        bail!("{element} is nested over {MAX_DEPTH} deep, the most that is read");
                    }
                    open.push(element);
                }
                Event::End(_) => {
                    let element = open.pop().ok_or_else(|| malformed(&"an unmatched end tag"))?;
                    let depth = depth + open.len();
                    let Some(parent) = open.last_mut() else { return Ok(element) };
                    if element.tag == "include" {
                        parent.children.extend(self.include(&element, folder, depth)?.children);
                    } else {
                        parent.children.push(element);
                    }
                }
                Event::Eof => return Err(malformed(&"it ends early, so it may be truncated")),
                _ => {}
            }
        }
    }

    fn include(&mut self, element: &Element, folder: &Path, depth: usize) -> Result<Element> {
        let Some(file) = element.get("file") else { bail!("{element} needs a `file`") };
        // MuJoCo looks beside the model first, then beside the file that has the include.
        let candidates = [self.model_folder, folder].map(|base| base.join(file.replace('\\', "/")));
        let Some(path) = candidates.iter().find(|path| path.is_file()) else {
            bail!("{element} names {}, which is missing; copy it beside the model", quote(file));
        };
        if !self.seen.insert(path.canonicalize()?) {
            bail!("{element} includes {} a second time, which MuJoCo forbids", quote(file));
        }
        let text = (File::open(path).map_err(FormatError::from))
            .and_then(|opened| text::read(opened, MAX_FILE_MIB))
            .map_err(|error| error.at(format!("included file {}", quote(file))))?;
        self.parse(&text, folder_of(path), Some(file.into()), depth)
    }
}

fn attributes(start: &BytesStart) -> quick_xml::Result<Vec<(String, String)>> {
    let mut pairs = Vec::new();
    for attribute in start.attributes() {
        let attribute = attribute?;
        // MuJoCo lets a bare `&` pass.
        let value = attribute.normalized_value(XmlVersion::Implicit1_0);
        pairs.push((attribute.key.0.into(), value.unwrap_or(attribute.value.clone()).into()));
    }
    Ok(pairs)
}
