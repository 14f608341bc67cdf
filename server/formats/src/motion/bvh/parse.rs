//! The syntax of BVH: a `HIERARCHY` section, then a `MOTION` section.

use glam::{Quat, Vec3};
use motiondeck_shared::skeleton::MAX_BODIES;

use crate::error::{Error, Notes, Result, bail, invalid, quote};

/// The most channels of a joint: position, rotation and scale on three axes.
const MAX_CHANNELS: usize = 9;

/// A joint, in the file's own units and axes.
#[derive(Default)]
pub struct Node {
    /// The joint's name, made unique.
    pub name: String,
    pub parent: Option<usize>,
    pub offset: Vec3,
    /// The offset of its `End Site`, or zero.
    pub tip: Vec3,
    /// Its channels of each kind, as a column of the rows and an axis.
    pub positions: Vec<(usize, usize)>,
    pub rotations: Vec<(usize, usize)>,
    pub scales: Vec<(usize, usize)>,
    /// Its position in its parent at rest, and whether it leaves that. [`Bvh::rig`] sets them.
    pub rest: Vec3,
    pub slides: bool,
}

impl Node {
    /// The joint's position in its parent.
    pub fn position(&self, row: &[f32]) -> Vec3 {
        let mut position = self.offset;
        self.positions.iter().for_each(|&(column, axis)| position[axis] = row[column]);
        position
    }

    /// The joint's rotation in its parent: the product of its channels as they are listed.
    pub fn rotation(&self, row: &[f32]) -> Quat {
        let turn = |&(column, axis): &(usize, usize)| {
            Quat::from_axis_angle(Vec3::AXES[axis], (row[column] % 360.0).to_radians())
        };
        self.rotations.iter().map(turn).product()
    }
}

/// A file's joints, depth first, and at least one frame of at least one channel.
#[derive(Default)]
pub struct Bvh {
    pub nodes: Vec<Node>,
    /// The node that is the skeleton's root. Those before it stand still above it.
    pub root: usize,
    /// Seconds a frame, unless the file gives none or zero.
    pub frame_time: Option<f64>,
    /// How many channels there are, and their values frame after frame.
    pub width: usize,
    pub values: Vec<f32>,
}

impl Bvh {
    /// Returns `None` if the text is not BVH.
    pub fn parse(text: &str, notes: &mut Notes) -> Result<Option<Self>> {
        let Some(mut tokens) = Tokens::after_keyword(text) else { return Ok(None) };
        let mut bvh = Self::default();
        bvh.read_hierarchy(&mut tokens)?;

        tokens.expect("MOTION")?;
        let declared = tokens.take("Frames").then(|| tokens.number()).transpose()?;
        let has_time = tokens.take("FrameTime") || tokens.take("Frame") && tokens.take("Time");
        bvh.frame_time = has_time.then(|| tokens.number()).transpose()?.filter(|&time| time != 0.0);
        bvh.values = values(tokens, bvh.width, declared, notes)?;
        if bvh.values.is_empty() {
            bail!("it has a skeleton but no whole frame; export it again with its motion");
        }
        if declared.is_some_and(|declared| declared != bvh.rows().len() as f64) {
            notes.add("`Frames` disagrees with the number of rows; read the rows that are there");
        }
        Ok(Some(bvh))
    }

    pub fn row(&self, frame: usize) -> &[f32] {
        &self.values[frame * self.width..][..self.width]
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = &[f32]> {
        self.values.chunks_exact(self.width)
    }

    fn read_hierarchy(&mut self, tokens: &mut Tokens) -> Result<()> {
        tokens.expect("ROOT")?;
        let mut open = Some(self.add_node(tokens, None)?);
        while let Some(node) = open.map(|index| &mut self.nodes[index]) {
            let has_channels = node.positions.len() + node.rotations.len() + node.scales.len() > 0;
            if tokens.take("OFFSET") {
                node.offset = vector(tokens)?;
            } else if !has_channels && tokens.take("CHANNELS") {
                self.width += read_channels(tokens, node, self.width)?;
            } else if tokens.take("JOINT") {
                open = Some(self.add_node(tokens, open)?);
            } else if tokens.take("End") || tokens.take("EndSite") {
                node.tip = end_site(tokens)?;
            } else if tokens.take("}") {
                open = node.parent;
            } else {
                return Err(tokens.unexpected("`OFFSET`, `CHANNELS`, `JOINT`, `End Site` or `}`"));
            }
        }
        if tokens.take("ROOT") {
            return Err(tokens.error("a second skeleton starts; export each to a file of its own"));
        }
        if self.width == 0 {
            return Err(tokens.error("no joint has `CHANNELS`; export it again with its motion"));
        }
        Ok(())
    }

    fn add_node(&mut self, tokens: &mut Tokens, parent: Option<usize>) -> Result<usize> {
        if self.nodes.len() == MAX_BODIES {
            let fix = "export it without the face or other extras";
            return Err(tokens.error(&format!("it has over {MAX_BODIES} joints; {fix}")));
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
}

/// Reads a joint's channels, which start at the column `first`, and returns how many there are.
fn read_channels(tokens: &mut Tokens, node: &mut Node, first: usize) -> Result<usize> {
    let before = *tokens;
    let Some(count) = tokens.next().parse().ok().filter(|&count| count <= MAX_CHANNELS) else {
        return Err(before.unexpected(&format!("a count of channels up to {MAX_CHANNELS}")));
    };
    for column in first..first + count {
        let before = *tokens;
        let (axis, channels) = match tokens.next().to_ascii_lowercase().as_bytes() {
            [axis @ b'x'..=b'z', kind @ ..] if kind == b"position" => (*axis, &mut node.positions),
            [axis @ b'x'..=b'z', kind @ ..] if kind == b"rotation" => (*axis, &mut node.rotations),
            [axis @ b'x'..=b'z', kind @ ..] if kind == b"scale" => (*axis, &mut node.scales),
            _ => return Err(before.unexpected("a channel, such as `Xposition` or `Zrotation`")),
        };
        channels.push((column, usize::from(axis - b'x')));
    }
    Ok(count)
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

fn values(
    tokens: Tokens,
    width: usize,
    frames: Option<f64>,
    notes: &mut Notes,
) -> Result<Vec<f32>> {
    let mut values = Vec::new();
    let mut first_uneven = None;
    let is_cut_number = |cell| format!("{cell}0").parse().is_ok_and(f64::is_finite);
    let is_blank = |line: &str| is_comment(line) || tokens.cells(line).next().is_none();
    let numbered = (tokens.line()..).zip(tokens.rest.lines());
    let mut lines = numbered.filter(|(_, line)| !is_blank(line)).peekable();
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

/// How many lines of title or comments may come before `HIERARCHY`.
const MAX_LINES_BEFORE: usize = 64;

/// A BVH file's text, read a word at a time.
#[derive(Clone, Copy)]
struct Tokens<'a> {
    text: &'a str,
    rest: &'a str,
    decimal_commas: bool,
}

impl<'a> Tokens<'a> {
    /// Starts after `HIERARCHY`, or returns `None` if the text is not BVH.
    fn after_keyword(text: &'a str) -> Option<Self> {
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
    fn next(&mut self) -> &'a str {
        self.rest = self.rest.trim_start_matches(|c| self.is_gap(c));
        while is_comment(self.rest) {
            let (_, below) = self.rest.split_once('\n').unwrap_or_default();
            self.rest = below.trim_start_matches(|c| self.is_gap(c));
        }
        let is_brace = |c| c == '{' || c == '}';
        let end = self.rest.find(|c| self.is_gap(c) || is_brace(c)).unwrap_or(self.rest.len());
        let word;
        (word, self.rest) = self.rest.split_at(end.max(self.rest.starts_with(is_brace).into()));
        word
    }

    fn is_at(mut self, keyword: &str) -> bool {
        self.next().eq_ignore_ascii_case(keyword)
    }

    /// Consumes the next word if it is this one.
    fn take(&mut self, keyword: &str) -> bool {
        self.is_at(keyword) && !self.next().is_empty()
    }

    fn expect(&mut self, keyword: &str) -> Result<()> {
        if self.take(keyword) { Ok(()) } else { Err(self.unexpected(&format!("`{keyword}`"))) }
    }

    fn number(&mut self) -> Result<f64> {
        let before = *self;
        let word = self.next();
        self.parse(word).ok_or_else(|| before.unexpected("a number"))
    }

    /// Consumes a name, which runs to a brace or the line's end and may hold spaces.
    fn name(&mut self) -> &'a str {
        let name;
        (name, self.rest) =
            self.rest.split_at(self.rest.find(['{', '\n']).unwrap_or(self.rest.len()));
        name.trim_matches(|c| self.is_gap(c))
    }

    fn cells(self, line: &'a str) -> impl Iterator<Item = &'a str> {
        line.split(move |c| self.is_gap(c)).filter(|cell| !cell.is_empty())
    }

    /// Parses a number that is finite in float32.
    fn parse(&self, word: &str) -> Option<f64> {
        let number = word.parse().or_else(|_| word.replace(',', ".").parse::<f64>());
        number.ok().filter(|&number| (number as f32).is_finite())
    }

    /// The error for a next word that should have been `wanted`.
    fn unexpected(mut self, wanted: &str) -> Error {
        match self.next() {
            "" => invalid!("it ends where BVH has {wanted}; copy it again"),
            word => self.error(&format!("{} stands where BVH has {wanted}; mend it", quote(word))),
        }
    }

    fn error(&self, message: &str) -> Error {
        Error::format(message).at(format_args!("line {}", self.line()))
    }

    fn line(&self) -> usize {
        1 + self.text[..self.text.len() - self.rest.len()].matches('\n').count()
    }

    fn is_gap(&self, c: char) -> bool {
        c.is_whitespace() || matches!(c, ':' | ';' | '"' | '\0') || c == ',' && !self.decimal_commas
    }
}

fn is_comment(line: &str) -> bool {
    let line = line.trim_start();
    line.starts_with('#') || line.starts_with("//")
}
