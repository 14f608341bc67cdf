//! Writing some of an import's clips as a manifest, which opens to the same clips with no options.

use std::collections::HashMap;
use std::path::Path;

use motiondeck_formats::{OptionKeys, write_manifest};
use motiondeck_shared::clip::Layout;
use motiondeck_shared::error::{Error, Flag, Result};
use motiondeck_shared::options::Velocities;
use serde_json::{Value, json};

use crate::import::Import;
use crate::option_use::FILE_OPTIONS;
use crate::options::OpenOptions;
use crate::provenance::{ClipOrigin, FileResult};
use crate::spec::is_url;

impl Import {
    /// A manifest of the clips with these names. Its paths are absolute, so it can be saved anywhere.
    pub fn manifest<'a>(&self, names: impl Iterator<Item = &'a str>) -> Result<String> {
        if self.spec.paths().any(is_url) {
            let why = "a manifest lists files, and these clips come from a URL";
            return Err(Error::query(format!("{why}; export them to a .deck first")));
        }
        let origins: HashMap<_, _> =
            self.clip_origins().map(|(id, result, origin)| (id, (result, origin))).collect();
        let layout = Some(self.dataset.layout()).filter(|&layout| layout != Layout::default());
        let entry = |name: &str| {
            let why = "is in no file, so no manifest can list it; leave it out";
            let id =
                self.dataset.id(name).map_err(|_| Error::query(format!("clip `{name}` {why}")))?;
            let mut entry = match origins.get(&id) {
                Some(&(result, origin)) => self.entry(result, origin)?,
                None => {
                    let in_place = self.spec.paths().next().expect("a `.deck` has a path");
                    json!({"file": spell(in_place)?, "clip": name})
                }
            };
            entry["name"] = name.into();
            entry["weight"] = Some(self.dataset[id].weight).filter(|&weight| weight != 1.0).into();
            entry["layout"] = json!(layout);
            Ok(entry)
        };
        Ok(write_manifest(names.map(entry).collect::<Result<_>>()?))
    }

    /// The keys that make an entry read a clip as this import did.
    fn entry(&self, result: FileResult, origin: &ClipOrigin) -> Result<Value> {
        let FileResult { file, report, .. } = result;
        let settings = &file.settings;
        let edit = &file.selectors[origin.selector].edit;
        let robot = origin.robot.map(|robot| {
            let why = "a manifest cannot name a robot that has no file; pass its model";
            let path = &self.report.plan.robots.paths[settings.robots.start + robot];
            spell(path.as_ref().ok_or_else(|| Error::query(why))?)
        });
        let mut keys: OptionKeys = OpenOptions {
            // An entry's `fps` overrides the file's and `--fps` does not, so this is the rate in use.
            fps: edit.fps.or(settings.options.fps.and(Some(origin.fps))),
            resample: edit.resample,
            repair: edit.repairs.clone(),
            contacts: edit.contacts,
            velocities: edit.drops_velocities.then_some(Velocities::Central),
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
        Ok(entry)
    }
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
