//! The `MOTION` section.

use super::words::Words;
use crate::error::{Notes, Result, bail, quote};

/// At least one frame of at least one channel.
pub struct Rows {
    /// Seconds a frame, unless the file gives none or zero.
    pub frame_time: Option<f64>,
    width: usize,
    values: Vec<f32>,
}

impl Rows {
    pub fn read(words: &mut Words, width: usize, notes: &mut Notes) -> Result<Self> {
        words.expect("MOTION")?;
        let declared = words.take("Frames").then(|| words.number()).transpose()?;
        let has_time = words.take("FrameTime") || words.take("Frame") && words.take("Time");
        let frame_time = has_time.then(|| words.number()).transpose()?.filter(|&time| time != 0.0);

        let values = values(*words, width, declared, notes)?;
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

fn values(words: Words, width: usize, frames: Option<f64>, notes: &mut Notes) -> Result<Vec<f32>> {
    let mut values = Vec::new();
    let mut first_misfit = None;
    let mut lines = words.lines().peekable();
    while let Some((line, text)) = lines.next() {
        let start = values.len();
        let is_last = lines.peek().is_none();
        let mut cells = words.cells(text).peekable();
        while let Some(cell) = cells.next() {
            match words.parse(cell) {
                Some(value) => values.push(value as f32),
                None if is_last && cells.peek().is_none() && is_cut_number(cell) => {}
                None => bail!(
                    "line {line}: {} is not a finite number; repair or remove that frame",
                    quote(cell)
                ),
            }
        }
        let count = values.len() - start;
        if count < width && is_last && first_misfit.is_none() {
            notes.add("its last row is cut short, and was left out; the file may be incomplete");
            values.truncate(start);
        } else if count != width {
            first_misfit.get_or_insert((line, count));
        }
    }
    // Some exporters break lines anywhere, which only the header's count can vouch for.
    let adds_up = frames.is_some_and(|frames| frames * width as f64 == values.len() as f64);
    match first_misfit {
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
