//! `.deck` files, whole and damaged.

use std::fs::{self, File};
use std::path::Path;

use motiondeck_shared::clip::{Layout, encode};
use motiondeck_shared::shape::{Mesh, Visuals};

use super::fixtures::{motion, skeleton};
use crate::deck_file::{VERSION, Writer, open};
use crate::{ClipRecord, Result};

fn visuals() -> Visuals {
    let mesh = Mesh { name: "foot".into(), vertices: vec![[0.5; 3]], triangles: vec![[0; 3]] };
    Visuals { meshes: vec![mesh], ..Visuals::default() }
}

/// Writes two clips, and returns them in id order.
fn write(path: &Path) -> [Vec<u8>; 2] {
    let skeleton = skeleton(4, 0);
    let clip = |frames| encode(&motion(&skeleton, frames, 0), &skeleton, Layout::Joints).unwrap();
    let run = clip(2);
    let walk = clip(3);
    let file = File::create(path).unwrap();
    let mut writer = Writer::new(&file, Layout::Joints).unwrap();
    let visuals = writer.add_visuals(&visuals()).unwrap();
    let id = writer.add_skeleton(&skeleton, visuals);
    let records = [("walk", &walk), ("run", &run)].map(|(name, bytes)| ClipRecord {
        name: name.into(),
        ..writer.add(id, &[], bytes).unwrap()
    });
    writer.finish(records.into(), b"origin".to_vec()).unwrap();
    [run, walk]
}

fn read_all(path: &Path) -> Result<Vec<Vec<u8>>> {
    let (dataset, _) = open(path)?;
    assert_eq!(dataset.visuals(0)?, visuals());
    let read = |id| {
        let mut bytes = vec![0; dataset[id].bytes as usize];
        dataset.read(id, &mut bytes)?;
        Ok(bytes)
    };
    (0..dataset.clips().len() as u32).map(read).collect()
}

#[test]
fn a_deck_gives_back_what_was_written_even_once_deleted() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let clips = write(file.path());
    assert_eq!(read_all(file.path()).unwrap(), clips);

    let (dataset, provenance) = open(file.path()).unwrap();
    file.close().unwrap();
    assert_eq!((dataset.id("walk").unwrap(), &provenance[..]), (1, &b"origin"[..]));
    assert_eq!(dataset.source_order(), [1, 0]);
    assert_eq!(dataset.read(1, &mut vec![0; clips[1].len()]).unwrap().header().frames, 3);
}

#[test]
fn promise_4_any_flipped_bit_or_cut_is_an_error() {
    let file = tempfile::NamedTempFile::new().unwrap();
    write(file.path());
    let whole = fs::read(file.path()).unwrap();
    for at in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[at] ^= 1 << (at % 8);
        for damaged in [&flipped, &whole[..at]] {
            fs::write(file.path(), damaged).unwrap();
            let why = read_all(file.path()).expect_err("damage went unseen").to_string();
            assert!(why.contains(file.path().to_str().unwrap()), "{why}");
        }
    }
}

#[test]
fn a_newer_version_is_refused_by_name() {
    let file = tempfile::NamedTempFile::new().unwrap();
    write(file.path());
    let mut bytes = fs::read(file.path()).unwrap();
    bytes[8..16].copy_from_slice(&(VERSION + 1).to_le_bytes());
    fs::write(file.path(), bytes).unwrap();
    let why = read_all(file.path()).unwrap_err().to_string();
    assert!(why.contains(&format!("a version {} .deck file", VERSION + 1)), "{why}");
}
