//! A BVH file's text, a word at a time.

use crate::error::{Error, Result, quote};

/// Room for a title or some comments.
const MAX_LINES_BEFORE: usize = 64;

#[derive(Clone, Copy)]
pub struct Words<'a> {
    text: &'a str,
    rest: &'a str,
    decimal_commas: bool,
}

impl<'a> Words<'a> {
    /// What follows `HIERARCHY`, if the text is BVH.
    pub fn after_keyword(text: &'a str) -> Option<Self> {
        let mut words = Self { text, rest: text, decimal_commas: false };
        for _ in 0..MAX_LINES_BEFORE {
            if words.take("HIERARCHY") && (words.is_at("ROOT") || text.starts_with("HIERARCHY")) {
                // Names may hold points, but a frame time and the rows would if any number did.
                let numbers = words.rest.rsplit('}').next().unwrap_or_default();
                let has_point = |line: &str| !is_comment(line) && line.contains('.');
                return Some(Self { decimal_commas: !numbers.lines().any(has_point), ..words });
            }
            words.rest = words.rest.split_once('\n')?.1;
        }
        None
    }

    /// The next word, which a brace is on its own. It is empty at the end.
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

    /// Passes the next word if it is this one.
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

    /// A name, which runs to a brace or the line's end and may hold spaces.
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

    /// A number that is finite in float32.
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
