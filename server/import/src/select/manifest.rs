//! Writing some of an import's clips as a manifest, which opens to the same clips with no options.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use motiondeck_formats::{OptionKeys, write_manifest};
use motiondeck_shared::clip::Layout;
use motiondeck_shared::error::{Error, Flag, Result};
use motiondeck_shared::options::Velocities;
use serde_json::{Value, json};

use super::Selected;
use crate::import::Import;
use crate::option_use::FILE_OPTIONS;
use crate::options::{Mirror, OpenOptions};
use crate::provenance::{ClipOrigin, FileResult};
use crate::spec::{ImportSpec, is_url};

impl ImportSpec {
    /// Fails if no manifest can list the clips of these sources.
    pub fn check_listable(&self) -> Result<()> {
        if self.paths().any(is_url) {
            let why = "a manifest lists files, and these clips come from a URL";
            return Err(Error::query(format!("{why}; export them to a .deck first")));
        }
        Ok(())
    }
}

impl Import {
    /// A manifest of the clips with these names. Its paths are absolute, so it can be saved anywhere.
    pub fn manifest<'a>(&self, names: impl Iterator<Item = &'a str>) -> Result<String> {
        let whole = |name: &str| {
            let why = "is in no file, so no manifest can list it; leave it out";
            let id =
                self.dataset.id(name).map_err(|_| Error::query(format!("clip `{name}` {why}")))?;
            Ok(Selected::whole(&self.dataset, id))
        };
        self.manifest_of(&names.map(whole).collect::<Result<Vec<_>>>()?)
    }

    /// The same for clips and parts that were selected from this import.
    pub fn manifest_of(&self, clips: &[Selected]) -> Result<String> {
        self.spec.check_listable()?;
        let origins = Origins::new(self);
        write_manifest(clips.iter().map(|clip| origins.entry(clip)).collect::<Result<_>>()?)
    }
}

/// Where each of an import's clips came from. Those of a `.deck` that was opened in place have no
/// origin.
pub struct Origins<'a> {
    pub import: &'a Import,
    by_id: HashMap<u32, (FileResult<'a>, &'a ClipOrigin)>,
}

impl<'a> Origins<'a> {
    pub fn new(import: &'a Import) -> Self {
        let by_id = import.clip_origins().map(|(id, result, origin)| (id, (result, origin)));
        Self { import, by_id: by_id.collect() }
    }

    /// A clip's file, less its extension, and its key in that file.
    pub fn place(&self, id: u32) -> Option<String> {
        let (result, origin) = self.by_id.get(&id)?;
        Some(format!("{}/{}", result.file.path.with_extension("").display(), origin.key))
    }

    /// A clip's frame rate before it was resampled.
    pub fn fps(&self, id: u32) -> f64 {
        self.by_id.get(&id).map_or(self.import.dataset[id].fps, |(result, origin)| {
            result.file.selectors[origin.selector].edit.fps.unwrap_or(origin.fps)
        })
    }

    fn entry(&self, clip: &Selected) -> Result<OptionKeys> {
        let Import { dataset, spec, .. } = self.import;
        let record = &dataset[clip.part.id];
        let mut entry = match self.by_id.get(&clip.part.id) {
            Some(&(result, origin)) => self.reading(result, origin)?,
            None => {
                let in_place = spec.paths().next().expect("a `.deck` has a path");
                let labels = spell_all(&spec.options.labels)?;
                json!({"file": spell(in_place)?, "clip": record.name, "labels": labels})
            }
        };
        if let Some([start, end]) = clip.range {
            let fps = self.fps(clip.part.id);
            // The clip may be a part already, which starts at the frame nearest to its own start.
            let offset = (entry["start_s"].as_f64().unwrap_or(0.0) * fps).round() / fps;
            let time = |time: f64| json!(((offset + time) * 1e6).round() / 1e6);
            entry["start_s"] = time(start);
            // The last frame of a resampled clip may lie past the end of its file.
            if fps == record.fps || clip.part.frames.end < record.frames {
                entry["end_s"] = time(end);
            }
        }
        entry["name"] = clip.name.as_str().into();
        entry["weight"] = Some(clip.weight).filter(|&weight| weight != 1.0).into();
        entry["layout"] = json!(Some(dataset.layout()).filter(|&it| it != Layout::default()));
        let Value::Object(keys) = entry else { unreachable!("an entry is a map") };
        Ok(keys)
    }

    /// The keys that make an entry read a clip as this import did.
    fn reading(&self, result: FileResult, origin: &ClipOrigin) -> Result<Value> {
        let FileResult { file, report, .. } = result;
        let settings = &file.settings;
        let selector = &file.selectors[origin.selector];
        let edit = &selector.edit;
        let robot = origin.robot.map(|robot| {
            let why = "a manifest cannot name a robot that has no file; pass its model";
            let path = &self.import.report.plan.robots.paths[settings.robots.start + robot];
            spell(path.as_ref().ok_or_else(|| Error::query(why))?)
        });
        let mut keys: OptionKeys = OpenOptions {
            // An entry's `fps` overrides the file's and `--fps` does not, so this is the rate in use.
            fps: edit.fps.or(settings.options.fps.and(Some(origin.fps))),
            resample: edit.resample,
            velocities: edit.drops_velocities.then_some(Velocities::Central),
            repair: edit.repairs.clone(),
            contacts: edit.contacts,
            mirror: if selector.is_mirror { Mirror::Only } else { Mirror::No },
            ..settings.options.clone()
        }
        .to_keys();
        let obeys =
            |option| report.option_use.applies(option) && !report.declined.contains(&option);
        for option in FILE_OPTIONS.into_iter().filter(|&it| it != Flag::Fps && !obeys(it)) {
            keys.remove(&option.key());
        }
        let mut entry = Value::Object(keys);
        entry["file"] = spell(&file.path)?.into();
        entry["clip"] = report.has_several.then(|| origin.key.clone()).into();
        entry["start_s"] = edit.start_s.into();
        entry["end_s"] = edit.end_s.into();
        entry["robot"] = robot.transpose()?.into();
        entry["labels"] = spell_all(&selector.labels)?;
        Ok(entry)
    }
}

/// A list of paths as a manifest holds it, or null for none.
fn spell_all(paths: &[PathBuf]) -> Result<Value> {
    let paths = paths.iter().map(|path| spell(path)).collect::<Result<Vec<_>>>()?;
    Ok(Some(paths).filter(|paths| !paths.is_empty()).into())
}

/// A path as a manifest holds it.
fn spell(path: &Path) -> Result<String> {
    let absolute = std::path::absolute(path).ok();
    // Manifests take a backslash for a separator.
    let text = absolute.as_deref().and_then(Path::to_str).filter(|text| !text.contains('\\'));
    text.map(Into::into).ok_or_else(|| {
        Error::query(format!("a manifest cannot spell the path {}; rename it", path.display()))
    })
}
