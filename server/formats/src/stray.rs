//! Files that lie beside motions and are plainly not motions.

use std::ffi::OsStr;
use std::path::Path;

use crate::companions::is_companion;

/// First words of names that are stray with no extension, or as `.txt`.
const NAMES: &str = "authors changelog citation copying dockerfile licence license makefile \
                     notice readme requirements";
/// Whole names of files that may well be empty, which is otherwise a sign of damage.
const NOTES: &str = "info.txt metadata.txt notes notes.txt todo todo.txt icon\r";
const EXTENSIONS: &str = "md rst pdf html htm doc docx rtf odt ppt pptx log cff bib tex \
                          xml mjcf urdf xacro sdf usd usda usdc usdz mjb \
                          stl obj mtl dae ply msh blend \
                          png jpg jpeg gif bmp svg webp ico tif tiff heic \
                          mp4 mov avi mkv webm wav mp3 \
                          py pyc ipynb sh bat ps1 toml ini cfg lock onnx so dll exe \
                          db lnk url bak tmp swp part crdownload md5 sha256";
/// A file with one of these was meant to be motion, so it is reported whatever it turns out to be.
const MOTION_EXTENSIONS: &str = "bvh csv deck gz joblib motion npy npz pickle pkl pt pth tsv";
/// Enough to tell a table from prose or settings.
const SAMPLED_LINES: usize = 200;

/// Whether a folder scan passes over this file without opening it.
///
/// What may be motion is not stray, even in a format that is not read, so the user hears of it.
pub fn is_stray(path: &Path) -> bool {
    let name = lower(path.file_name());
    let extension = lower(path.extension());
    let first_word = name.split(['.', '-', '_', ' ']).next().unwrap_or_default();

    let hidden_or_backup = name.starts_with(['.', '~']) || name.ends_with('~');
    let prose = listed(NAMES, first_word) && matches!(extension.as_str(), "" | "txt");
    let empty_notes = listed(NOTES, &name) && path.metadata().is_ok_and(|file| file.len() <= 2);
    hidden_or_backup || prose || empty_notes || listed(EXTENSIONS, &extension) || is_companion(path)
}

/// Whether text that no reader takes is prose or settings, as opposed to a damaged motion.
pub(crate) fn is_stray_text(path: &Path, text: &str) -> bool {
    // What is left of a BVH or DeepMimic file that was cut short.
    let began_as_motion = "HIERARCHY".starts_with(text.trim()) || text.contains("\"Frames\"");
    !(has_motion_extension(path) || is_mostly_rows(text) || began_as_motion)
}

/// Whether text is worth parsing as a table. A line of numbers in prose or settings is none.
pub(crate) fn may_be_table(path: &Path, text: &str) -> bool {
    let is_structured = text.trim_start().starts_with(['<', '{']) || text.starts_with("HIERARCHY");
    !is_structured && (has_motion_extension(path) || is_mostly_rows(text))
}

/// A short table is mostly title and header, but ends with a row.
fn is_mostly_rows(text: &str) -> bool {
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let lines = lines.filter(|line| !line.starts_with(['#', '%', '/', '`']));
    // What a cut leaves of a row counts neither way.
    let is_stump = |line: &str| !line.contains(|c: char| !"0123456789+-.,;e\"".contains(c));
    let lines = lines.take(SAMPLED_LINES).filter(|line| is_row(line) || !is_stump(line));
    let rows: Vec<bool> = lines.map(is_row).collect();
    let count = rows.iter().filter(|&&is_row| is_row).count();
    2 * count > rows.len() || rows.last() == Some(&true) && rows.len() - count <= 3
}

fn is_row(line: &str) -> bool {
    let cells = line.split([',', ';', '|', '"', ' ', '\t']).filter(|cell| !cell.is_empty());
    let (numbers, others) = cells.fold((0, 0), |(numbers, others), cell| {
        match cell.trim_start_matches('\u{2212}').parse::<f32>() {
            Ok(_) => (numbers + 1, others),
            Err(_) => (numbers, others + 1),
        }
    });
    numbers >= 2 && numbers > 4 * others && !line.contains(['[', ']', ':', '='])
}

fn has_motion_extension(path: &Path) -> bool {
    listed(MOTION_EXTENSIONS, &lower(path.extension()))
}

fn listed(list: &str, word: &str) -> bool {
    // Searching is much quicker than splitting, and nearly always settles it.
    list.contains(word) && list.split(' ').any(|entry| entry == word)
}

fn lower(part: Option<&OsStr>) -> String {
    part.unwrap_or_default().to_string_lossy().to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_cannot_be_motion_is_stray() {
        let stray = ".DS_Store ._walk.csv README LICENSE-MIT LICENSE.ASAP.txt a/hip.STL g1.urdf \
                     Thumbs.db ~$walk.csv walk.csv~ convert.py";
        for name in stray.split(' ') {
            assert!(is_stray(Path::new(name)), "{name}");
        }
        for name in "walk.CSV walk run.txt a.npz notice_left.csv .data/walk.pkl".split(' ') {
            assert!(!is_stray(Path::new(name)), "{name}");
        }
    }
}
