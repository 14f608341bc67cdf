//! What a folder scan needs to know of a file: whether it is stray, and which files go with it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// A file whose name starts with one of these words is stray, if it has no extension or is `.txt`.
const NAMES: &str = "authors changelog citation copying dockerfile licence license makefile \
                     notice readme requirements";
/// Whole names of files that may well be empty, which is otherwise a sign of damage.
const NOTES: &str = "info.txt metadata.txt notes notes.txt todo todo.txt icon\r";
/// A file with one of these extensions is always stray.
const EXTENSIONS: &str = "md rst pdf html htm doc docx rtf odt ppt pptx log cff bib tex \
                          xml mjcf urdf xacro sdf usd usda usdc usdz mjb \
                          stl obj mtl dae ply msh blend \
                          png jpg jpeg gif bmp svg webp ico tif tiff heic \
                          mp4 mov avi mkv webm wav mp3 \
                          py pyc ipynb sh bat ps1 toml ini cfg lock onnx so dll exe \
                          db lnk url bak tmp swp part crdownload md5 sha256";
/// A file with one of these extensions was meant to be motion, so it is reported whatever it turns
/// out to be.
const MOTION_EXTENSIONS: &str = "bvh csv deck gz joblib motion npy npz pickle pkl pt pth tsv";
/// How many lines are enough to tell a table from prose or settings.
const SAMPLED_LINES: usize = 200;

/// Whether a folder scan passes over this file without opening it.
///
/// A file that may be motion is not stray, even in a format that is not read, so that it is
/// reported.
pub fn is_stray(path: &Path) -> bool {
    let name = lower(path.file_name());
    let extension = lower(path.extension());
    let first_word = name.split(['.', '-', '_', ' ']).next().unwrap_or_default();

    let hidden_or_backup = name.starts_with(['.', '~']) || name.ends_with('~');
    let prose = listed(NAMES, first_word) && matches!(extension.as_str(), "" | "txt");
    let empty_notes = listed(NOTES, &name) && path.metadata().is_ok_and(|file| file.len() <= 2);
    let companion = is_named(path, HDMI_PART) || is_sonic_part(path);
    hidden_or_backup || prose || empty_notes || companion || listed(EXTENSIONS, &extension)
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

/// Whether most lines are rows of numbers, or the last one is, below at most three other lines.
fn is_mostly_rows(text: &str) -> bool {
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let lines = lines.filter(|line| !line.starts_with(['#', '%', '/', '`']));
    // A truncated row counts neither for nor against.
    let is_stump = |line: &str| !line.contains(|c: char| !"0123456789+-.,;e\"".contains(c));
    let lines = lines.take(SAMPLED_LINES).filter(|line| is_row(line) || !is_stump(line));
    let rows: Vec<bool> = lines.map(is_row).collect();
    let count = rows.iter().filter(|&&is_row| is_row).count();
    2 * count > rows.len() || rows.last() == Some(&true) && rows.len() - count <= 3
}

fn is_row(line: &str) -> bool {
    let cells = line.split([',', ';', '|', '"', ' ', '\t']).filter(|cell| !cell.is_empty());
    let is_number = |cell: &&str| cell.trim_start_matches('\u{2212}').parse::<f32>().is_ok();
    let numbers = cells.clone().filter(is_number).count();
    let others = cells.count() - numbers;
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

/// The files of a SONIC deployment folder that are read and written.
pub(crate) const SONIC_FILES: [&str; 7] = [
    "joint_pos.csv",
    "joint_vel.csv",
    "body_pos.csv",
    "body_quat.csv",
    "body_lin_vel.csv",
    "body_ang_vel.csv",
    "metadata.txt",
];
/// The rate at which SONIC's deployment program plays rows. Its folder cannot state another.
pub(crate) const SONIC_FPS: f64 = 50.0;
/// The file that stands for such a folder, and the files that are read with it.
const SONIC_ENTRY: &str = SONIC_FILES[0];
const SONIC_PARTS: &[&str] = SONIC_FILES.split_at(1).1;
/// What else such a folder may hold.
const SONIC_EXTRAS: [&str; 3] = ["info.txt", "smpl_joint.csv", "smpl_pose.csv"];
/// HDMI keeps a clip's names and frame rate here, beside its npz file.
pub(crate) const HDMI_PART: &str = "meta.json";

/// The other files that are read with this one, so that a change to them changes its clip.
pub fn companions(path: &Path) -> Vec<PathBuf> {
    let names: &[&str] = match path.extension() {
        _ if names_its_folder(path) => SONIC_PARTS,
        Some(extension) if extension.eq_ignore_ascii_case("npz") => &[HDMI_PART],
        _ => &[],
    };
    names.iter().filter_map(|name| beside(path, name)).collect()
}

/// Whether the file stands for its whole folder, which then gives the clip its name.
pub fn names_its_folder(path: &Path) -> bool {
    let mut tables = SONIC_PARTS.iter().filter(|name| name.ends_with(".csv"));
    is_named(path, SONIC_ENTRY) && tables.any(|name| beside(path, name).is_some())
}

pub(crate) fn is_sonic_part(path: &Path) -> bool {
    SONIC_PARTS.iter().chain(&SONIC_EXTRAS).any(|name| is_named(path, name))
        && beside(path, SONIC_ENTRY).is_some()
}

/// The file of this lower-case name in the same folder, also if its name or extension is in
/// capitals.
pub(crate) fn beside(path: &Path, name: &str) -> Option<PathBuf> {
    let (stem, extension) = name.split_once('.')?;
    let spellings =
        [name.into(), format!("{stem}.{}", extension.to_uppercase()), name.to_uppercase()];
    spellings.into_iter().map(|name| path.with_file_name(name)).find(|path| path.is_file())
}

fn is_named(path: &Path, name: &str) -> bool {
    path.file_name().is_some_and(|own| own.eq_ignore_ascii_case(name))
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
