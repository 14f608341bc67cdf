//! The form that a dataset's clips would take if it were imported another way.
//!
//! Importing it again could take minutes and a hundred gigabytes. A clip's size follows from its
//! length, skeleton and channels, so one clip of each kind goes through the profile, and no more.

use std::collections::BTreeMap;

use motiondeck_cache::{Dataset, Footprint};
use motiondeck_import::Variant;
use motiondeck_shared::channel::ChannelSpec;
use motiondeck_shared::clip::Form;
use motiondeck_shared::error::Result;

/// `None` if some of the clips cannot be imported that way.
pub fn footprint<'a>(
    dataset: &'a Dataset,
    ids: &[u32],
    variant: &Variant,
) -> Result<Option<Footprint<'a>>> {
    let kind = |id: u32| (dataset[id].skeleton, dataset[id].channels);
    let specimens = BTreeMap::from_iter(ids.iter().map(|&id| (kind(id), id)));
    let mut channels = BTreeMap::new();
    for (kind, id) in specimens {
        let Some(specs) = channels_after(variant, dataset, id)? else { return Ok(None) };
        channels.insert(kind, specs);
    }
    let layout = variant.layout;
    let form = |id| Form { layout, channels: &channels[&kind(id)], ..dataset.form(id) };
    Ok(Some(Footprint::new(dataset, ids.iter().copied(), form)))
}

fn channels_after(
    variant: &Variant,
    dataset: &Dataset,
    id: u32,
) -> Result<Option<Vec<ChannelSpec>>> {
    let Form { skeleton, channels, .. } = dataset.form(id);
    if !variant.layout.supports(skeleton) {
        return Ok(None);
    }
    if variant.profile.is_none() {
        return Ok(Some(channels.to_vec()));
    }
    let mut bytes = vec![0; dataset[id].bytes as usize];
    let mut motion = dataset.read(id, &mut bytes)?.decode().cropped(0..1);
    Ok(variant.apply(&mut motion, skeleton, None).ok().map(|_| motion.channel_specs()))
}
