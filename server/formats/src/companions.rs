//! Clips that are spread over several files.

use std::path::{Path, PathBuf};

/// The file that a SONIC deployment folder is entered through.
const SONIC_ENTRY: &str = "joint_pos.csv";
/// The rest of such a folder that is read.
const SONIC_PARTS: [&str; 6] = [
    "joint_vel.csv",
    "body_pos.csv",
    "body_quat.csv",
    "body_lin_vel.csv",
    "body_ang_vel.csv",
    "metadata.txt",
];
/// What else it may hold.
const SONIC_EXTRAS: [&str; 3] = ["info.txt", "smpl_joint.csv", "smpl_pose.csv"];
/// HDMI keeps a clip's names and frame rate here, beside its npz file.
pub(crate) const HDMI_PART: &str = "meta.json";

/// The other files that are read with this one, so that a change to them changes its clip.
pub fn companions(path: &Path) -> Vec<PathBuf> {
    let names: &[&str] = match path.extension() {
        _ if names_its_folder(path) => &SONIC_PARTS,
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

/// Whether the file belongs to a clip that is read through another file.
pub(crate) fn is_companion(path: &Path) -> bool {
    is_named(path, HDMI_PART) || is_sonic_part(path)
}

pub(crate) fn is_sonic_part(path: &Path) -> bool {
    SONIC_PARTS.iter().chain(&SONIC_EXTRAS).any(|name| is_named(path, name))
        && beside(path, SONIC_ENTRY).is_some()
}

/// The file of this lower-case name in the same folder, also if its name or extension is in capitals.
pub(crate) fn beside(path: &Path, name: &str) -> Option<PathBuf> {
    let (stem, extension) = name.split_once('.')?;
    let spellings =
        [name.into(), format!("{stem}.{}", extension.to_uppercase()), name.to_uppercase()];
    spellings.into_iter().map(|name| path.with_file_name(name)).find(|path| path.is_file())
}

fn is_named(path: &Path, name: &str) -> bool {
    path.file_name().is_some_and(|own| own.eq_ignore_ascii_case(name))
}
