//! The syntax of BVH: a `HIERARCHY` section, then a `MOTION` section.

use std::ops::Range;

use glam::Vec3;
use motiondeck_shared::skeleton::MAX_BODIES;

use crate::error::{Error, Notes, Result, bail, quote};

/// The most channels of a joint: position, rotation and scale on three axes.
const MAX_CHANNELS: usize = 9;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Position,
    Rotation,
    Scale,
}

/// What a column of the rows holds.
#[derive(Clone, Copy)]
pub struct Channel {
    pub kind: Kind,
    pub axis: usize,
}

#[derive(Default)]
pub struct Node {
    /// The joint's name, made unique.
    pub name: String,
    pub parent: Option<usize>,
    pub offset: Vec3,
    pub columns: Range<usize>,
    /// The offset of its `End Site`, or zero.
    pub tip: Vec3,
}

/// The `HIERARCHY` section in the file's own units and axes. Its joints are depth first.
#[derive(Default)]
pub struct Tree {
    pub nodes: Vec<Node>,
    pub channels: Vec<Channel>,
}

impl Tree {
    pub fn read(tokens: &mut Tokens) -> Result<Self> {
        let mut tree = Self::default();
        tokens.expect("ROOT")?;
        let mut open = Some(tree.add_node(tokens, None)?);
        while let Some(node) = open {
            if tokens.take("OFFSET") {
                tree.nodes[node].offset = vector(tokens)?;
            } else if tree.nodes[node].columns.is_empty() && tokens.take("CHANNELS") {
                tree.nodes[node].columns = tree.add_channels(tokens)?;
            } else if tokens.take("JOINT") {
                open = Some(tree.add_node(tokens, open)?);
            } else if tokens.take("End") || tokens.take("EndSite") {
                tree.nodes[node].tip = end_site(tokens)?;
            } else if tokens.take("}") {
                open = tree.nodes[node].parent;
            } else {
                return Err(tokens.unexpected("`OFFSET`, `CHANNELS`, `JOINT`, `End Site` or `}`"));
            }
        }
        if tokens.take("ROOT") {
            return Err(tokens.error("a second skeleton starts; export each to a file of its own"));
        }
        if tree.channels.is_empty() {
            return Err(tokens.error("no joint has `CHANNELS`; export it again with its motion"));
        }
        Ok(tree)
    }

    /// A joint's columns of one kind, each with its axis.
    pub fn columns(&self, node: &Node, kind: Kind) -> impl Iterator<Item = (usize, usize)> {
        let columns = node.columns.clone().filter(move |&at| self.channels[at].kind == kind);
        columns.map(|column| (column, self.channels[column].axis))
    }

    fn add_node(&mut self, tokens: &mut Tokens, parent: Option<usize>) -> Result<usize> {
        if self.nodes.len() == MAX_BODIES {
            return Err(tokens.error(&format!(
                "it has over {MAX_BODIES} joints; export it without the face or other extras"
            )));
        }
        let written = Some(tokens.name()).filter(|name| !name.is_empty()).unwrap_or("joint");
        tokens.expect("{")?;
        let mut name = written.to_owned();
        let mut repeat = 1;
        while self.nodes.iter().any(|node| node.name == name) {
            repeat += 1;
            name = format!("{written}_{repeat}");
        }
        self.nodes.push(Node { name, parent, ..Node::default() });
        Ok(self.nodes.len() - 1)
    }

    fn add_channels(&mut self, tokens: &mut Tokens) -> Result<Range<usize>> {
        let start = self.channels.len();
        let before = *tokens;
        let Some(count) = tokens.next().parse().ok().filter(|&count| count <= MAX_CHANNELS) else {
            return Err(before.unexpected(&format!("a count of channels up to {MAX_CHANNELS}")));
        };
        for _ in 0..count {
            let before = *tokens;
            let unknown = || before.unexpected("a channel, such as `Xposition` or `Zrotation`");
            self.channels.push(channel(tokens.next()).ok_or_else(unknown)?);
        }
        Ok(start..self.channels.len())
    }
}

fn channel(word: &str) -> Option<Channel> {
    let word = word.to_ascii_lowercase();
    let (axis, kind) = word.split_at_checked(1)?;
    let kind = match kind {
        "position" => Kind::Position,
        "rotation" => Kind::Rotation,
        "scale" => Kind::Scale,
        _ => return None,
    };
    Some(Channel { kind, axis: "xyz".find(axis)? })
}

fn end_site(tokens: &mut Tokens) -> Result<Vec3> {
    tokens.name();
    tokens.expect("{")?;
    let offset = if tokens.take("OFFSET") { vector(tokens)? } else { Vec3::ZERO };
    tokens.expect("}")?;
    Ok(offset)
}

fn vector(tokens: &mut Tokens) -> Result<Vec3> {
    Ok(Vec3::new(tokens.number()? as f32, tokens.number()? as f32, tokens.number()? as f32))
}

/// The `MOTION` section: at least one frame of at least one channel.
pub struct Rows {
    /// Seconds a frame, unless the file gives none or zero.
    pub frame_time: Option<f64>,
    width: usize,
    values: Vec<f32>,
}

impl Rows {
    pub fn read(tokens: &mut Tokens, width: usize, notes: &mut Notes) -> Result<Self> {
        tokens.expect("MOTION")?;
        let declared = tokens.take("Frames").then(|| tokens.number()).transpose()?;
        let has_time = tokens.take("FrameTime") || tokens.take("Frame") && tokens.take("Time");
        let frame_time = has_time.then(|| tokens.number()).transpose()?.filter(|&time| time != 0.0);

        let values = values(*tokens, width, declared, notes)?;
        let rows = Self { frame_time, width, values };
        if rows.len() == 0 {
            bail!("it has a skeleton but no whole frame; export it again with its motion");
        }
        if declared.is_some_and(|declared| declared != rows.len() as f64) {
            notes.add("`Frames` disagrees with the number of rows; read the rows that are there");
        }
        Ok(rows)
    }

    pub fn len(&self) -> usize {
        self.values.len() / self.width
    }

    pub fn row(&self, frame: usize) -> &[f32] {
        &self.values[frame * self.width..][..self.width]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[f32]> {
        self.values.chunks_exact(self.width)
    }
}

fn values(
    tokens: Tokens,
    width: usize,
    frames: Option<f64>,
    notes: &mut Notes,
) -> Result<Vec<f32>> {
    let mut values = Vec::new();
    let mut first_uneven = None;
    let mut lines = tokens.lines().peekable();
    while let Some((line, text)) = lines.next() {
        let start = values.len();
        let is_last = lines.peek().is_none();
        let mut cells = tokens.cells(text).peekable();
        while let Some(cell) = cells.next() {
            match tokens.parse(cell) {
                Some(value) => values.push(value as f32),
                None if is_last && cells.peek().is_none() && is_cut_number(cell) => {}
                None => bail!(
                    "line {line}: {} is not a finite number; repair or remove that frame",
                    quote(cell)
                ),
            }
        }
        let count = values.len() - start;
        if count < width && is_last && first_uneven.is_none() {
            notes.add("its last row is cut short, and was left out; the file may be incomplete");
            values.truncate(start);
        } else if count != width {
            first_uneven.get_or_insert((line, count));
        }
    }
    // Some exporters break lines anywhere, which only the header's count can vouch for.
    let adds_up = frames.is_some_and(|frames| frames * width as f64 == values.len() as f64);
    match first_uneven {
        Some((line, count)) if !adds_up => bail!(
            "line {line}: it has {count} numbers, but the joints have {width} channels; repair or \
             remove that frame"
        ),
        _ => Ok(values),
    }
}

fn is_cut_number(cell: &str) -> bool {
    format!("{cell}0").parse::<f64>().is_ok_and(f64::is_finite)
}

/// How many lines of title or comments may come before `HIERARCHY`.
const MAX_LINES_BEFORE: usize = 64;

/// A BVH file's text, read a word at a time.
#[derive(Clone, Copy)]
pub struct Tokens<'a> {
    text: &'a str,
    rest: &'a str,
    decimal_commas: bool,
}

impl<'a> Tokens<'a> {
    /// Starts after `HIERARCHY`, or returns `None` if the text is not BVH.
    pub fn after_keyword(text: &'a str) -> Option<Self> {
        let mut tokens = Self { text, rest: text, decimal_commas: false };
        for _ in 0..MAX_LINES_BEFORE {
            if tokens.take("HIERARCHY") && (tokens.is_at("ROOT") || text.starts_with("HIERARCHY")) {
                // Names may hold points, but a frame time and the rows would if any number did.
                let numbers = tokens.rest.rsplit('}').next().unwrap_or_default();
                let has_point = |line: &str| !is_comment(line) && line.contains('.');
                return Some(Self { decimal_commas: !numbers.lines().any(has_point), ..tokens });
            }
            tokens.rest = tokens.rest.split_once('\n')?.1;
        }
        None
    }

    /// Returns the next word, or nothing at the end. A brace is a word of its own.
    pub fn next(&mut self) -> &'a str {
        self.skip_gaps();
        let is_brace = |c| c == '{' || c == '}';
        let end = self.rest.find(|c| self.is_gap(c) || is_brace(c)).unwrap_or(self.rest.len());
        let word;
        (word, self.rest) = self.rest.split_at(end.max(self.rest.starts_with(is_brace).into()));
        word
    }

    pub fn is_at(mut self, keyword: &str) -> bool {
        self.next().eq_ignore_ascii_case(keyword)
    }

    /// Consumes the next word if it is this one.
    pub fn take(&mut self, keyword: &str) -> bool {
        self.is_at(keyword) && !self.next().is_empty()
    }

    pub fn expect(&mut self, keyword: &str) -> Result<()> {
        if self.take(keyword) { Ok(()) } else { Err(self.unexpected(&format!("`{keyword}`"))) }
    }

    pub fn number(&mut self) -> Result<f64> {
        let before = *self;
        let word = self.next();
        self.parse(word).ok_or_else(|| before.unexpected("a number"))
    }

    /// Consumes a name, which runs to a brace or the line's end and may hold spaces.
    pub fn name(&mut self) -> &'a str {
        let name;
        (name, self.rest) =
            self.rest.split_at(self.rest.find(['{', '\n']).unwrap_or(self.rest.len()));
        name.trim_matches(|c| self.is_gap(c))
    }

    /// The remaining lines that hold anything, each with its number.
    pub fn lines(self) -> impl Iterator<Item = (usize, &'a str)> {
        let is_blank = move |line: &str| is_comment(line) || self.cells(line).next().is_none();
        (self.line()..).zip(self.rest.lines()).filter(move |(_, line)| !is_blank(line))
    }

    pub fn cells(self, line: &'a str) -> impl Iterator<Item = &'a str> {
        line.split(move |c| self.is_gap(c)).filter(|cell| !cell.is_empty())
    }

    /// Parses a number that is finite in float32.
    pub fn parse(&self, word: &str) -> Option<f64> {
        let number = word.parse().or_else(|_| word.replace(',', ".").parse::<f64>());
        number.ok().filter(|&number| (number as f32).is_finite())
    }

    /// The error for a next word that should have been `wanted`.
    pub fn unexpected(mut self, wanted: &str) -> Error {
        match self.next() {
            "" => Error::format(format!("it ends where BVH has {wanted}; copy it again")),
            word => self.error(&format!("{} stands where BVH has {wanted}; mend it", quote(word))),
        }
    }

    pub fn error(&self, message: &str) -> Error {
        Error::format(message).at(format_args!("line {}", self.line()))
    }

    fn line(&self) -> usize {
        1 + self.text[..self.text.len() - self.rest.len()].matches('\n').count()
    }

    fn is_gap(&self, c: char) -> bool {
        c.is_whitespace() || matches!(c, ':' | ';' | '"' | '\0') || c == ',' && !self.decimal_commas
    }

    fn skip_gaps(&mut self) {
        loop {
            self.rest = self.rest.trim_start_matches(|c| self.is_gap(c));
            if !is_comment(self.rest) {
                return;
            }
            self.rest = self.rest.split_once('\n').map_or("", |(_, after)| after);
        }
    }
}

fn is_comment(line: &str) -> bool {
    let line = line.trim_start();
    line.starts_with('#') || line.starts_with("//")
}
