//! Manifests, in YAML and JSON.
#![no_main]

use motiondeck_fuzz::{checked, file_of};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let path = file_of("manifest", bytes);
    if let Some(Some(manifest)) =
        checked(motiondeck_formats::read_manifest(&path, &["fps".into(), "up".into()]))
    {
        for entry in manifest.entries.iter().take(4) {
            checked(manifest.locate(entry, None));
        }
    }
});
