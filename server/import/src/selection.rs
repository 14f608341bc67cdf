//! Writing some of an import's clips as a manifest, which opens to the same clips with no options.

use std::collections::HashMap;
use std::fmt::{Display, Write};
use std::path::{Path, PathBuf};

use motiondeck_cache::ClipRecord;
use motiondeck_shared::clip::Layout;
use motiondeck_shared::error::{Error, Flag, Result};

use super::Import;
use super::outcome::{Findings, Taken};
use super::plan::{Plan, SourceFile};

/// A clip's file, what was taken from it, and what was found in it.
type Place<'a> = (&'a SourceFile, &'a Taken, &'a Findings);

impl Import {
    /// `sources` are those that were imported. Paths are absolute, so it can be saved anywhere.
    pub fn manifest<'a>(
        &self,
        sources: &[PathBuf],
        names: impl Iterator<Item = &'a str>,
    ) -> Result<String> {
        if sources.iter().any(|source| is_url(source)) {
            let why = "a manifest lists files, and these clips come from a URL; export them to a .deck first";
            return Err(Error::query(why));
        }
        let places = self.places();
        let mut text = String::from("version: 1\nmotions:\n");
        for name in names {
            let id = self.dataset.id(name).map_err(|_| {
                Error::query(format!(
                    "clip `{name}` is in no file, so no manifest can list it; leave it out"
                ))
            })?;
            let mut entry = Entry::default();
            let clip = &self.dataset[id];
            entry.set("name", quoted(name));
            match (&self.making, places.get(&id)) {
                (Some((plan, _)), Some(place)) => entry.describe(plan, place)?,
                // A `.deck` that was opened in place.
                _ => {
                    entry.set("file", quoted_path(&sources[0])?);
                    entry.set("clip", quoted(name));
                }
            }
            entry.finish(clip, self.dataset.layout(), &mut text);
        }
        Ok(text)
    }

    fn places(&self) -> HashMap<u32, Place<'_>> {
        let Some((plan, provenance)) = &self.making else { return HashMap::new() };
        let clips = plan.files.iter().zip(&provenance.outcomes).flat_map(|(file, outcome)| {
            let findings = provenance.findings_of(outcome);
            let id = |place: &usize| self.dataset.source_order()[*place];
            outcome.clips.iter().map(move |(taken, place)| (id(place), (file, taken, findings)))
        });
        clips.collect()
    }
}

#[derive(Default)]
struct Entry(Vec<String>);

impl Entry {
    fn set(&mut self, key: &str, value: impl Display) {
        self.0.push(format!("{key}: {value}"));
    }

    fn set_any(&mut self, key: &str, value: Option<impl Display>) {
        value.into_iter().for_each(|value| self.set(key, value));
    }

    fn describe(&mut self, plan: &Plan, &(file, taken, findings): &Place) -> Result<()> {
        let dialect = &file.dialect;
        let edit = &file.picks[taken.pick].edit;
        let robot = taken.robot.map(|robot| &plan.robots.paths()[dialect.robots.start + robot]);
        self.set("file", quoted_path(&file.path)?);
        self.set_any("clip", findings.has_several.then(|| quoted(&taken.key)));
        self.set_any("start_s", edit.start_s);
        self.set_any("end_s", edit.end_s);
        self.set_any("robot", robot.map(|path| quoted_path(path)).transpose()?);
        // An entry's overrides the file's, which `--fps` does not, so it gives the rate that was used.
        self.set_any("fps", edit.fps.or(dialect.fps.and(Some(taken.fps))));
        self.set_any("resample", edit.resample);
        self.set_any("velocities", edit.forgets_velocities.then_some("central"));
        let obeyed = |option| dialect.given(option).filter(|_| findings.obeys(option));
        self.set_any("scale", obeyed(Flag::Scale));
        self.set_any("source_quat", obeyed(Flag::SourceQuat));
        self.set_any("source_joint_order", obeyed(Flag::SourceJointOrder));
        self.set_any("up", obeyed(Flag::Up).as_deref().map(quoted));
        self.set_any("keys", obeyed(Flag::Keys).as_deref().map(quoted));
        self.set_any("as_is", dialect.as_is.then_some(true));
        self.set_any("match_joints", obeyed(Flag::MatchJoints).map(|_| true));
        Ok(())
    }

    fn finish(mut self, clip: &ClipRecord, layout: Layout, text: &mut String) {
        self.set_any("weight", (clip.weight != 1.0).then_some(clip.weight));
        self.set_any("layout", (layout == Layout::Bodies).then_some("bodies"));
        let _ = writeln!(text, "  - {{{}}}", self.0.join(", "));
    }
}

pub fn is_url(source: &Path) -> bool {
    source.to_string_lossy().contains("://")
}

/// In double quotes, where YAML takes nothing for a number, a tag or markup.
fn quoted(text: &str) -> String {
    let escaped = text.chars().map(|symbol| match symbol {
        '"' | '\\' => format!("\\{symbol}"),
        '\0'..' '
        | '\u{7f}'..='\u{9f}'
        | '\u{2028}'
        | '\u{2029}'
        | '\u{feff}'
        | '\u{fffe}'
        | '\u{ffff}' => {
            format!("\\u{:04x}", u32::from(symbol))
        }
        _ => symbol.into(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

fn quoted_path(path: &Path) -> Result<String> {
    let absolute = std::path::absolute(path).ok();
    // Manifests take a backslash for a separator.
    let text = absolute.as_deref().and_then(Path::to_str).filter(|text| !text.contains('\\'));
    text.map(quoted).ok_or_else(|| {
        Error::query(format!("a manifest cannot spell the path {}; rename it", path.display()))
    })
}
