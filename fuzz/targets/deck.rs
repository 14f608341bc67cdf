//! `.deck` files: the index, the clips and the visuals.
#![no_main]

use std::fs::File;
use std::path::PathBuf;

use motiondeck_cache::deck_file::{self, Writer};
use motiondeck_formats::{ReadOptions, read_motions};
use motiondeck_fuzz::{file_of, robots};
use motiondeck_shared::clip::{self, Clip, Layout};
use xxhash_rust::xxh3::xxh3_64;

libfuzzer_sys::fuzz_target!(init: write_seeds(), |bytes: &[u8]| {
    let Some(bytes) = with_index_checksum(bytes) else { return };
    let Ok((dataset, _)) = deck_file::open(&file_of("input.deck", &bytes)) else { return };
    for skeleton in 0..dataset.skeletons().len() as u32 {
        _ = dataset.visuals(skeleton);
    }
    for (record, id) in dataset.clips().iter().zip(0..).take(8) {
        let mut encoded = vec![0; record.bytes as usize];
        // A wrong checksum leaves the bytes read, and a forger would have made it right.
        _ = dataset.read(id, &mut encoded);
        let form = dataset.form(id);
        if let Ok(clip) = Clip::parse(&encoded, form) {
            _ = clip::encode(&clip.decode(), form.skeleton, form.layout);
        }
    }
});

/// Makes the header's checksum that of the index, which would otherwise never be reached.
fn with_index_checksum(bytes: &[u8]) -> Option<Vec<u8>> {
    let offset = u64::from_le_bytes(*bytes.get(16..32)?.first_chunk()?);
    let checksum = xxh3_64(bytes.get(offset as usize..)?);
    Some([&bytes[..24], &checksum.to_le_bytes(), &bytes[32..]].concat())
}

/// Writes a deck of each layout into the corpus, so that seeds are of today's version.
fn write_seeds() {
    let Some(corpus) = std::env::var_os("MOTIONDECK_FUZZ_CORPUS") else { return };
    let csv = file_of("seed.csv", b"0,0,1,0,0,0,1,1,2,3\n1,0,1,0,0,0,1,3,2,1\n");
    let robots = &robots()[..1];
    for layout in Layout::ALL {
        let file = File::create(PathBuf::from(&corpus).join(format!("{layout:?}"))).unwrap();
        let mut writer = Writer::new(&file, layout).unwrap();
        let visuals = writer.add_visuals(&robots[0].visuals().0).unwrap();
        let mut records = Vec::new();
        let options = ReadOptions { robots, fps: Some(30.0), ..Default::default() };
        read_motions(&csv, &options, &mut |_, clip| {
            let clip = clip.unwrap();
            let skeleton = writer.add_skeleton(&clip.skeleton, visuals);
            let encoded = clip::encode(&clip.motion, &clip.skeleton, layout).unwrap();
            writer.add(skeleton, &[], &encoded).map(|record| records.push(record))
        })
        .unwrap();
        writer.finish(records, Vec::new()).unwrap();
    }
}
