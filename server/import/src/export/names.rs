//! From clips' names, which may be anything that a pickle held, to paths inside a folder.

use std::collections::HashSet;
use std::path::PathBuf;

/// Leaves room for a number and an extension in the 255 bytes that file systems allow.
const MAX_PART_BYTES: usize = 230;

/// The paths given out so far, in lower case, since some file systems ignore case.
#[derive(Default)]
pub struct Paths {
    files: HashSet<String>,
    folders: HashSet<String>,
}

impl Paths {
    /// Gives a relative path that no earlier clip has, as a file or as a folder.
    pub fn claim(&mut self, name: &str, ending: &str) -> PathBuf {
        let parts = name.split('/').filter(|part| !["", "."].contains(part));
        let mut parts: Vec<String> = parts.map(plain).collect();
        let stem = parts.pop().unwrap_or_else(|| "clip".into());
        let mut path = String::new();
        for folder in parts {
            path = first_free(&(path + &folder), "", |path| !self.files.contains(path));
            self.folders.insert(path.to_lowercase());
            path.push('/');
        }
        let is_free = |path: &str| !self.files.contains(path) && !self.folders.contains(path);
        let path = first_free(&(path + &stem), ending, is_free);
        self.files.insert(path.to_lowercase());
        path.into()
    }
}

/// Makes one part of a path that is neither hidden, nor `..`, nor too long.
fn plain(part: &str) -> String {
    let visible = part.trim_start_matches('.');
    let mut plain = "_".repeat(part.len() - visible.len());
    plain += &visible.replace(|it: char| it.is_control() || it == '\\', "_");
    plain.truncate(plain.floor_char_boundary(MAX_PART_BYTES));
    plain
}

fn first_free(stem: &str, ending: &str, is_free: impl Fn(&str) -> bool) -> String {
    let mut path = format!("{stem}{ending}");
    let mut number = 1;
    while !is_free(&path.to_lowercase()) {
        number += 1;
        path = format!("{stem}-{number}{ending}");
    }
    path
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_stay_inside_and_apart() {
        let mut paths = Paths::default();
        let long = "é".repeat(200);
        let shortened = "é".repeat(115) + ".npz";
        for (name, path) in [
            ("dance/waltz v1.2", "dance/waltz v1.2.npz"),
            ("pack//home/me/walk", "pack/home/me/walk.npz"),
            ("/pack/./home/me/Walk/", "pack/home/me/Walk-2.npz"),
            ("../../.up\\\0", "__/__/_up__.npz"),
            ("/", "clip.npz"),
            ("clip.npz/inner", "clip.npz-2/inner.npz"),
            ("run.npz/inner", "run.npz/inner.npz"),
            ("run", "run-2.npz"),
            (&long, &shortened),
        ] {
            assert_eq!(paths.claim(name, ".npz"), PathBuf::from(path));
        }
    }
}
