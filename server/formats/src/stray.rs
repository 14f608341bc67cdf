//! Files that lie beside motions and are plainly not motions.

use std::ffi::OsStr;
use std::path::Path;

use crate::companions::is_companion;

/// Names that are stray with no extension, or as `.txt`.
const NAMES: &str = "authors changelog citation copying dockerfile licence license makefile \
                     notice readme requirements";
const EXTENSIONS: &str = "md rst pdf html htm doc docx log cff bib \
                          xml mjcf urdf xacro sdf usd usda usdc usdz \
                          stl obj mtl dae ply msh blend \
                          png jpg jpeg gif bmp svg webp ico mp4 mov avi mkv webm wav mp3 \
                          py pyc ipynb sh bat ps1 toml ini cfg lock \
                          db lnk bak tmp swp part crdownload";

/// Whether a folder scan passes over this file in silence. Only its own name counts.
///
/// What may be motion in a format that is not read (`.npz`, `.bvh`, `.txt`) is not stray, so the
/// user hears of it.
pub fn is_stray(path: &Path) -> bool {
    let lower = |part: Option<&OsStr>| part.unwrap_or_default().to_string_lossy().to_lowercase();
    let (name, extension) = (lower(path.file_name()), lower(path.extension()));
    let listed = |list: &str, word: &str| list.split(' ').any(|entry| entry == word);
    let first_word = name.split(['.', '-', '_', ' ']).next().unwrap_or_default();

    let hidden_or_backup = name.starts_with(['.', '~']) || name.ends_with('~');
    let prose = listed(NAMES, first_word) && matches!(extension.as_str(), "" | "txt");
    hidden_or_backup || prose || listed(EXTENSIONS, &extension) || is_companion(path)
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
