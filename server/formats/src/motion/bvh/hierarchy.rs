//! The `HIERARCHY` section, in the file's own units and axes.

use std::ops::Range;

use glam::Vec3;
use motiondeck_shared::skeleton::MAX_BODIES;

use super::words::Words;
use crate::error::Result;

/// Position, rotation and scale, on three axes.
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
    /// No other has it.
    pub name: String,
    pub parent: Option<usize>,
    pub offset: Vec3,
    pub columns: Range<usize>,
    /// The offset of its `End Site`, or zero.
    pub tip: Vec3,
}

/// Joints in the file's order, which is depth first.
#[derive(Default)]
pub struct Tree {
    pub nodes: Vec<Node>,
    pub channels: Vec<Channel>,
}

impl Tree {
    pub fn read(words: &mut Words) -> Result<Self> {
        let mut tree = Self::default();
        words.expect("ROOT")?;
        let mut open = Some(tree.add_node(words, None)?);
        while let Some(node) = open {
            if words.take("OFFSET") {
                tree.nodes[node].offset = vector(words)?;
            } else if tree.nodes[node].columns.is_empty() && words.take("CHANNELS") {
                tree.nodes[node].columns = tree.add_channels(words)?;
            } else if words.take("JOINT") {
                open = Some(tree.add_node(words, open)?);
            } else if words.take("End") || words.take("EndSite") {
                tree.nodes[node].tip = end_site(words)?;
            } else if words.take("}") {
                open = tree.nodes[node].parent;
            } else {
                return Err(words.unexpected("`OFFSET`, `CHANNELS`, `JOINT`, `End Site` or `}`"));
            }
        }
        if words.take("ROOT") {
            return Err(words.error("a second skeleton starts; export each to a file of its own"));
        }
        if tree.channels.is_empty() {
            return Err(words.error("no joint has `CHANNELS`; export it again with its motion"));
        }
        Ok(tree)
    }

    /// A joint's columns of one kind, each with its axis.
    pub fn columns(&self, node: &Node, kind: Kind) -> impl Iterator<Item = (usize, usize)> {
        let columns = node.columns.clone().filter(move |&at| self.channels[at].kind == kind);
        columns.map(|column| (column, self.channels[column].axis))
    }

    fn add_node(&mut self, words: &mut Words, parent: Option<usize>) -> Result<usize> {
        if self.nodes.len() == MAX_BODIES {
            return Err(words.error(&format!(
                "it has over {MAX_BODIES} joints; export it without the face or other extras"
            )));
        }
        let written = Some(words.name()).filter(|name| !name.is_empty()).unwrap_or("joint");
        words.expect("{")?;
        let mut name = written.to_owned();
        let mut repeat = 1;
        while self.nodes.iter().any(|node| node.name == name) {
            repeat += 1;
            name = format!("{written}_{repeat}");
        }
        self.nodes.push(Node { name, parent, ..Node::default() });
        Ok(self.nodes.len() - 1)
    }

    fn add_channels(&mut self, words: &mut Words) -> Result<Range<usize>> {
        let start = self.channels.len();
        let before = *words;
        let Some(count) = words.next().parse().ok().filter(|&count| count <= MAX_CHANNELS) else {
            return Err(before.unexpected(&format!("a count of channels up to {MAX_CHANNELS}")));
        };
        for _ in 0..count {
            let before = *words;
            let unknown = || before.unexpected("a channel, such as `Xposition` or `Zrotation`");
            self.channels.push(channel(words.next()).ok_or_else(unknown)?);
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

fn end_site(words: &mut Words) -> Result<Vec3> {
    words.name();
    words.expect("{")?;
    let offset = if words.take("OFFSET") { vector(words)? } else { Vec3::ZERO };
    words.expect("}")?;
    Ok(offset)
}

fn vector(words: &mut Words) -> Result<Vec3> {
    Ok(Vec3::new(words.number()? as f32, words.number()? as f32, words.number()? as f32))
}
