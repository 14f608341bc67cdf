//! Reads the declarations of a PTX file. Its instructions are left to `scripts/ptx.py --check`.

use std::ops::Range;

pub struct Ptx {
    pub version: (u32, u32),
    /// The least compute capability, as in `sm_70`.
    pub target: u32,
    pub entries: Vec<Entry>,
}

#[derive(Clone)]
pub struct Entry {
    pub name: String,
    /// Where each parameter lies in the buffer of arguments.
    pub parameters: Vec<Range<usize>>,
    /// From `__launch_bounds__`.
    pub max_block_size: Option<u32>,
}

impl Entry {
    pub fn argument_size(&self) -> usize {
        self.parameters.last().map_or(0, |last| last.end)
    }
}

impl Ptx {
    pub fn parse(text: &str) -> Option<Self> {
        let lines = text.lines().map(|line| line.split_once("//").map_or(line, |(code, _)| code));
        let text = lines.collect::<Vec<_>>().join("\n");
        let (major, minor) = word_after(&text, ".version")?.split_once('.')?;
        Some(Self {
            version: (major.parse().ok()?, minor.parse().ok()?),
            target: word_after(&text, ".target")?.strip_prefix("sm_")?.parse().ok()?,
            entries: text.split(".entry").skip(1).map(parse_entry).collect::<Option<_>>()?,
        })
    }
}

/// The newest PTX that a driver accepts, by the release history in NVIDIA's PTX manual.
pub fn newest_version(driver_version: i32) -> (u32, u32) {
    match (driver_version as u32 / 1000, driver_version as u32 % 1000 / 10) {
        (12, minor @ 6..) => (8, minor - 1),
        (major, minor) => (major.saturating_sub(4), minor),
    }
}

fn word_after<'a>(text: &'a str, directive: &str) -> Option<&'a str> {
    let (_, rest) = text.split_once(directive)?;
    rest.split(|c: char| c.is_whitespace() || c == ',').find(|word| !word.is_empty())
}

fn parse_entry(text: &str) -> Option<Entry> {
    let (name, rest) = text.split_once('(')?;
    let (declarations, rest) = rest.split_once(')')?;
    let (directives, _) = rest.split_once('{')?;
    let mut parameters: Vec<Range<usize>> = Vec::new();
    for declaration in declarations.split(',').filter(|text| !text.trim().is_empty()) {
        let (size, alignment) = parse_parameter(declaration)?;
        let start =
            parameters.last().map_or(0, |last| last.end).checked_next_multiple_of(alignment)?;
        parameters.push(start..start + size);
    }
    let max_block_size = word_after(directives, ".maxntid").and_then(|word| word.parse().ok());
    Some(Entry { name: name.trim().to_owned(), parameters, max_block_size })
}

/// The size and alignment of `.param .u32 count` or `.param .align 8 .b8 launch[96]`.
fn parse_parameter(declaration: &str) -> Option<(usize, usize)> {
    let words: Vec<&str> = declaration.split_whitespace().collect();
    let (alignment, kind, name) = match words[..] {
        [".param", ".align", alignment, kind, name] => (Some(alignment.parse().ok()?), kind, name),
        [".param", kind, name] => (None, kind, name),
        _ => return None,
    };
    let element = kind.get(2..)?.parse::<usize>().ok()? / 8;
    let count: usize = match name.split_once('[') {
        Some((_, count)) => count.strip_suffix(']')?.parse().ok()?,
        None => 1,
    };
    Some((element * count, alignment.unwrap_or(element)))
}
