//! A folder of HumanML3D's texts: `NAME.txt` has a caption a line, as `text#tagged text#start#end`.

use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use motiondeck_shared::error::{Error, Result};

use super::{Records, Span, unreadable, with_text};

pub fn read(folder: &Path, records: &mut Records) -> Result<()> {
    for file in files(folder)? {
        records.push("name", &file.file_stem().unwrap_or_default().to_string_lossy(), None)?;
        let read = with_text(&file, |text| {
            let mut captions = text.split(['\r', '\n']).map(caption);
            captions.try_for_each(|(text, span)| records.push("caption", text, span))
        });
        read.map_err(|why| why.at(file.file_name().unwrap_or_default().display()))?;
        records.end_row()?;
    }
    Ok(())
}

/// The texts in a folder, or in its `texts` if it is HumanML3D's own.
pub fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let texts = folder.join("texts");
    let entries = fs::read_dir(if texts.is_dir() { &texts } else { folder }).map_err(unreadable)?;
    let mut files: Vec<PathBuf> =
        entries.map_ok(|it| it.path()).try_collect().map_err(unreadable)?;
    files.retain(|file| {
        let is_hidden = file.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."));
        !is_hidden && file.extension().is_some_and(|it| it.eq_ignore_ascii_case("txt"))
    });
    if files.is_empty() {
        let fix = "name a folder of HumanML3D's texts, or a label file itself";
        return Err(Error::format(format!("it has no .txt file; {fix}")));
    }
    files.sort_unstable();
    Ok(files)
}

/// A line's text and span. A line that does not end in two times is all text.
fn caption(line: &str) -> (&str, Span) {
    // HumanML3D's own loader takes NaN for zero, and two zeros for the whole clip.
    let seconds = |text: &str| text.trim().parse::<f64>().ok().map(|it| it.max(0.0));
    let parts = line.rsplitn(4, '#').collect_array();
    let parsed =
        parts.and_then(|[end, start, _, text]| Some((text, [seconds(start)?, seconds(end)?])));
    parsed.map_or((line, None), |(text, span)| (text, Some(span).filter(|&span| span != [0.0; 2])))
}
