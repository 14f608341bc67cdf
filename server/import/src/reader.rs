//! Reading one file, and handing over the clips that its selectors ask for.
//!
//! Clips go to a sink one at a time, because a single file may hold more than fits in memory.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use indexmap::IndexSet;
use itertools::Itertools;
use motiondeck_cache::{Dataset, deck_file};
use motiondeck_formats::{ReadOptions, SourceClip, Summary, read_manifest, read_motions};
use motiondeck_shared::clip::{Clip, Form};
use motiondeck_shared::error::{Error, Flag, Result};
use motiondeck_shared::message;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::shape::Visuals;
use motiondeck_shared::skeleton::Skeleton;

use crate::diagnostic::Diagnostic;
use crate::edit::short;
use crate::floor::Hull;
use crate::mirror::{self, Symmetry};
use crate::option_use;
use crate::plan::{Naming, Origin, Plan, SourceFile};
use crate::profile::{Profile, Skin};
use crate::provenance::{ClipOrigin, FileReport};

pub const DECK_FORMAT: &str = "deck";

/// A clip as a selector wants it.
pub struct ImportedClip<'a> {
    pub origin: ClipOrigin,
    pub skeleton: &'a Skeleton,
    pub frames: Frames<'a>,
    /// For a clip from a `.deck`: that dataset, and the id of the clip's skeleton there.
    pub deck: Option<(&'a Dataset, u32)>,
}

pub enum Frames<'a> {
    Decoded(&'a Motion),
    /// A clip of a `.deck` that needs no change.
    Encoded(&'a [u8], Form<'a>),
}

impl<'a> ImportedClip<'a> {
    /// A clip that stays as a dataset has it.
    pub fn stored(origin: ClipOrigin, dataset: &'a Dataset, id: u32, bytes: &'a [u8]) -> Self {
        let form = dataset.form(id);
        let deck = Some((dataset, dataset[id].skeleton));
        Self { origin, skeleton: form.skeleton, frames: Frames::Encoded(bytes, form), deck }
    }
}

pub fn decode(bytes: &[u8], form: Form) -> Motion {
    Clip::parse(bytes, form).expect("their dataset has parsed these bytes").decode()
}

/// Why a sink did not accept a clip.
pub enum Refusal {
    /// The clip is at fault, and is skipped.
    Clip(Diagnostic),
    /// The sink has failed, and has kept its error. The reading ends.
    Stop,
}

impl<T: Into<Diagnostic>> From<T> for Refusal {
    fn from(why: T) -> Self {
        Self::Clip(why.into())
    }
}

pub type Sink<'a> = &'a mut dyn FnMut(ImportedClip) -> Result<(), Refusal>;

/// Gives a file's clips to `sink`. `declinable` is [`ReadOptions::declinable`].
///
/// After an error, the clips that `sink` was given do not count. [`Error::NoMotion`] is for a file
/// to pass over in silence, and [`Error::Io`] for one that is worth another try.
pub fn read(plan: &Plan, file: &SourceFile, declinable: &[Flag], sink: Sink) -> Result<FileReport> {
    let options = ReadOptions { declinable, ..plan.read_options(&file.settings) };
    let keys = file.selectors.iter().map(|selector| selector.clip.clone());
    let state = State { wanted: keys.zip(0..).into_group_map(), ..State::default() };
    let mut reader = Reader { plan, file, sink, state };
    let read = catch_unwind(AssertUnwindSafe(|| {
        if deck_file::is_deck(&file.path) {
            reader.read_deck(&options)
        } else {
            reader.read_motions(&options)
        }
    }));
    let bug = |_| Err(Error::format("motiondeck failed on it, which is a bug; please report it"));
    read.unwrap_or_else(bug).map(|()| reader.finish())
}

struct Reader<'a> {
    plan: &'a Plan,
    file: &'a SourceFile,
    sink: Sink<'a>,
    state: State,
}

#[derive(Default)]
struct State {
    /// The selectors by the key that they want, until that clip comes. `None` wants every clip.
    wanted: HashMap<Option<String>, Vec<usize>>,
    clips_seen: usize,
    first_key: String,
    report: FileReport,
    /// Notes with their clips' keys, which are shown only if the file holds several clips.
    clip_notes: Vec<(String, Diagnostic)>,
    clip_problems: Vec<(String, Diagnostic)>,
    /// Notes on entries whose `fps` is not the rate that the file was read at.
    rate_notes: BTreeSet<String>,
    mirror_notes: IndexSet<Diagnostic>,
    /// For a `.deck`: the meshes of its skeletons, once they are needed.
    skins: HashMap<u32, Result<Skin, Diagnostic>>,
    /// For a `.deck`: the surfaces of its skeletons, once they are needed.
    hulls: HashMap<u32, Hull>,
    /// The present clip as the last selector with repairs had it, for its other parts and mirror.
    repaired: Option<(usize, Rc<Motion>)>,
}

impl Reader<'_> {
    fn read_motions(&mut self, options: &ReadOptions) -> Result<()> {
        let path = &self.file.path;
        let read = read_motions(path, options, &mut |key, clip| self.add_motion(key, clip));
        let is_manifest = || !matches!(read_manifest(path, &[]), Ok(None));
        let Summary { format, notes, option_use } = match (read, self.file.origin) {
            (Ok(summary), _) => summary,
            (Err(error @ Error::Io(_)), _) | (Err(error @ Error::NoMotion(_)), Origin::Found) => {
                return Err(error);
            }
            (Err(error), Origin::Found) if is_manifest() => {
                return Err(Error::NoMotion(error.into()));
            }
            (Err(_), Origin::Listed) if is_manifest() => {
                let why = "it is a manifest, which another cannot list; give both as sources";
                return Err(Error::format(why));
            }
            (Err(error), _) => return Err(Error::format(error)),
        };
        let report = &mut self.state.report;
        report.format = format.into();
        report.notes.splice(..0, notes.into_iter().map(Diagnostic::new));
        let disputed = option_use.disputed.iter().copied();
        report.declined = disputed.filter(|option| options.declinable.contains(option)).collect();
        report.option_use = option_use;
        Ok(())
    }

    fn add_motion(&mut self, key: &str, clip: Result<SourceClip>) -> io::Result<()> {
        let origins = self.select(key);
        let SourceClip { skeleton, robot, motion, weight } = match clip {
            _ if origins.is_empty() => return Ok(()),
            Ok(clip) => clip,
            Err(error) => return self.record(key, Err(error.into())),
        };
        // A file in centimetres looks like this.
        if !motion.root_pos.is_empty() && motion.root_pos.iter().all(|pos| pos.z > 10.0) {
            let why = "the root never comes within 10 m of the floor; positions must be in metres";
            let note = Diagnostic::new(message!("{why}, or else pass {}", Flag::Scale));
            self.state.report.notes = vec![note];
        }
        let validity = LazyCell::new(|| motion.check(&skeleton));
        for origin in origins {
            let origin =
                ClipOrigin { robot, weight: weight.unwrap_or(1.0), fps: motion.fps, ..origin };
            // A motion that needs no change is checked as it is encoded.
            let validity = if self.is_unchanged(&origin) { Ok(()) } else { validity.clone() };
            let give = |()| self.give_edited(origin, &skeleton, &motion, None);
            let given = validity.map_err(Refusal::from).and_then(give);
            self.record(key, given)?;
        }
        Ok(())
    }

    fn read_deck(&mut self, options: &ReadOptions) -> Result<()> {
        let (deck, _) = deck_file::open(&self.file.path).map_err(|error| {
            let own_path = format!("cannot open {}: ", self.file.path.display());
            Error::format(error.to_string().trim_start_matches(&own_path))
        })?;
        self.state.report.format = DECK_FORMAT.into();
        self.state.report.option_use = option_use::of_deck(&deck, options);
        let read = deck.source_order().iter().try_for_each(|&id| self.add_encoded(&deck, id));
        read.map_err(|error| Error::format(error.to_string()))
    }

    fn add_encoded(&mut self, dataset: &Dataset, id: u32) -> io::Result<()> {
        let record = &dataset[id];
        let origins = self.select(&record.name);
        if origins.is_empty() {
            return Ok(());
        }
        let bytes = match dataset.read_joined(&[id]) {
            Ok(bytes) => bytes,
            Err(error) => {
                self.state.report.problems.push(error.into());
                return Ok(());
            }
        };
        let form = dataset.form(id);
        let decoded = LazyCell::new(|| {
            let motion = decode(&bytes, form);
            motion.check(form.skeleton).map(|()| motion)
        });
        for origin in origins {
            let origin = ClipOrigin { weight: record.weight, fps: record.fps, ..origin };
            let given = if self.is_unchanged(&origin) && form.layout == self.plan.variant.layout {
                (self.sink)(ImportedClip::stored(origin, dataset, id, &bytes))
            } else {
                let deck = Some((dataset, record.skeleton));
                let decoded = decoded.as_ref().map_err(|why| why.clone().into());
                decoded.and_then(|motion| self.give_edited(origin, form.skeleton, motion, deck))
            };
            self.record(&record.name, given)?;
        }
        Ok(())
    }

    /// Counts the file's next clip, and gives an origin for each selector that wants it.
    fn select(&mut self, key: &str) -> Vec<ClipOrigin> {
        let state = &mut self.state;
        let position = state.clips_seen;
        if position == 0 {
            state.first_key = key.into();
        }
        state.clips_seen += 1;
        state.repaired = None;
        let by_key = state.wanted.remove(&Some(key.into())).unwrap_or_default();
        let origin =
            |&selector| ClipOrigin { selector, position, key: key.into(), ..Default::default() };
        state.wanted.get(&None).into_iter().flatten().chain(&by_key).map(origin).collect()
    }

    /// Whether a clip goes to the store just as its file has it.
    fn is_unchanged(&self, origin: &ClipOrigin) -> bool {
        let selector = &self.file.selectors[origin.selector];
        self.plan.variant.is_plain() && selector.edit.is_identity(origin.fps) && !selector.is_mirror
    }

    /// Applies the selector's edit and mirror and then the plan's variant, and gives the clip to the sink.
    fn give_edited(
        &mut self,
        origin: ClipOrigin,
        skeleton: &Skeleton,
        motion: &Motion,
        deck: Option<(&Dataset, u32)>,
    ) -> Result<(), Refusal> {
        let edit = &self.file.selectors[origin.selector].edit;
        if let Some(fps) = edit.fps.filter(|fps| (fps / motion.fps - 1.0).abs() > 1e-4) {
            self.state.rate_notes.insert(format!(
                "it has {} frames a second, and plays at its entry's `fps` of {fps}; `resample` \
                 changes a rate and keeps the speed",
                short(motion.fps)
            ));
        }
        let origin = ClipOrigin { range: edit.range(motion), ..origin };
        let repair = || self.repair(&origin, skeleton, motion, deck);
        let repaired = edit.has_repairs().then(repair).transpose()?;
        let (mut motion, note) = edit.apply(repaired.as_deref().unwrap_or(motion), skeleton)?;
        self.state.clip_notes.extend(note.map(|note| (origin.key.clone(), note)));
        let is_mirror = self.file.selectors[origin.selector].is_mirror;
        if is_mirror {
            motion = Cow::Owned(self.reflect(&motion, skeleton)?);
        }
        let variant = &self.plan.variant;
        let skeleton = if variant.is_plain() {
            skeleton
        } else {
            &variant.apply(motion.to_mut(), skeleton, self.skin(origin.robot, deck)?)?
        };
        for files in &self.plan.pair_files {
            let key = pair_key(self.file, &origin);
            let added = files.add_to(motion.to_mut(), key, is_mirror, &self.plan.store_folder);
            self.state.report.is_transient |= matches!(added, Err(Error::Io(_)));
            added?;
        }
        (self.sink)(ImportedClip { origin, skeleton, frames: Frames::Decoded(&motion), deck })
    }

    /// A whole clip with its selector's repairs and contacts. What they change is noted.
    fn repair(
        &mut self,
        origin: &ClipOrigin,
        skeleton: &Skeleton,
        motion: &Motion,
        deck: Option<(&Dataset, u32)>,
    ) -> Result<Rc<Motion>, Diagnostic> {
        let edit = &self.file.selectors[origin.selector].edit;
        if let Some((selector, repaired)) = &self.state.repaired
            && edit.repairs_like(&self.file.selectors[*selector].edit)
        {
            return Ok(Rc::clone(repaired));
        }
        if !skeleton.has_kinematics() && skeleton.bodies().len() == 1 {
            let why = "repairs and contacts need the limbs, and it has only the root; pass";
            return Err(Diagnostic::new(message!("{why} {}", Flag::Robot)));
        }
        let hull = match (origin.robot, deck) {
            (Some(robot), _) => self.plan.robots.hull(self.file.settings.robots.start + robot),
            (None, Some((deck, id))) => match self.state.hulls.entry(id) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(unknown) => unknown.insert(Hull::new(&deck.visuals(id)?, skeleton)),
            },
            (None, None) => &Hull::new(&Visuals::default(), skeleton),
        };
        let (repaired, notes) = edit.repair(motion, skeleton, hull);
        let notes = notes.into_iter().map(|note| (origin.key.clone(), Diagnostic::new(note)));
        self.state.clip_notes.extend(notes);
        let (_, repaired) = self.state.repaired.insert((origin.selector, repaired.into()));
        Ok(Rc::clone(repaired))
    }

    fn reflect(&mut self, motion: &Motion, skeleton: &Skeleton) -> Result<Motion, Diagnostic> {
        let symmetry = Symmetry::of(skeleton).map_err(|why| why.about(mirror::SUBJECT.into()))?;
        let (mirror, notes) = symmetry.reflect(motion, skeleton);
        self.state.mirror_notes.extend(notes);
        Ok(mirror)
    }

    /// The meshes of a clip's robot, if the profile needs them.
    fn skin(
        &mut self,
        robot: Option<usize>,
        deck: Option<(&Dataset, u32)>,
    ) -> Result<Option<&Skin>, Diagnostic> {
        match (robot, deck) {
            _ if !self.plan.variant.profile.is_some_and(Profile::needs_meshes) => Ok(None),
            (Some(robot), _) => {
                self.plan.robots.skin(self.file.settings.robots.start + robot).map(Some)
            }
            (None, Some((deck, skeleton))) => {
                let skin = self.state.skins.entry(skeleton).or_insert_with(|| {
                    Skin::new(&deck.visuals(skeleton)?, &deck.skeletons()[skeleton as usize])
                });
                skin.as_ref().map(Some).map_err(Diagnostic::clone)
            }
            (None, None) => Err(Diagnostic::new("the height fix needs a robot's model; pass one")),
        }
    }

    /// Notes a clip that was refused. An error ends the reading.
    fn record(&mut self, key: &str, given: Result<(), Refusal>) -> io::Result<()> {
        match given {
            Ok(()) => {}
            Err(Refusal::Clip(why)) => self.state.clip_problems.push((key.into(), why)),
            Err(Refusal::Stop) => return Err(io::Error::other("the import was stopped")),
        }
        Ok(())
    }

    fn finish(self) -> FileReport {
        let State { mut report, wanted, clips_seen, first_key, .. } = self.state;
        let has_several = clips_seen > 1;
        let about = |key: &str, it: Diagnostic| it.about(format!("clip `{key}`"));
        let keyed =
            |(key, it): (String, Diagnostic)| if has_several { about(&key, it) } else { it };
        // A clip and its mirror go through the same edit, and so meet the same faults.
        report.notes.extend(self.state.clip_notes.into_iter().unique().map(keyed));
        report.notes.extend(self.state.mirror_notes);
        // A file that stores no rate was read at that of its first entry, which needs no note.
        if !report.option_use.taken.contains(&Flag::Fps) {
            report.notes.extend(self.state.rate_notes.iter().map(Diagnostic::new));
        }
        let unused = option_use::unused_in_entry(self.file, &report.option_use);
        report.notes.extend(unused.iter().map(Diagnostic::new));
        report.problems.extend(self.state.clip_problems.into_iter().unique().map(keyed));

        let keys = self.file.selectors.iter().map(|selector| &selector.clip);
        for key in keys.filter(|key| wanted.contains_key(key)).flatten().unique() {
            let why = match &first_key[..] {
                "" => "the file's one clip has no key; leave `clip` out".into(),
                first => format!("the file has no such clip; its first is `{first}`"),
            };
            report.problems.push(about(key, Diagnostic::new(why)));
        }
        if clips_seen == 0 {
            report.problems.push(Diagnostic::new("it holds no clip"));
        }
        FileReport { has_several, ..report }
    }
}

/// SONIC's key for a clip: the one in a lone file, and otherwise its file's name. SONIC takes one
/// clip from each file of a folder, so the others have no key.
fn pair_key<'a>(file: &'a SourceFile, origin: &'a ClipOrigin) -> Option<&'a str> {
    match file.selectors[origin.selector].naming {
        Naming::Keys if !origin.key.is_empty() => Some(&origin.key),
        _ => Some(file.stem()).filter(|stem| origin.position == 0 || origin.key == *stem),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::OpenOptions;
    use crate::snapshot::Snapshot;
    use crate::spec::ImportSpec;

    #[test]
    fn a_panic_midway_is_that_files_error() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../cache/fixtures/v1_joints.deck");
        let options = OpenOptions { store: Some("unused".into()), ..OpenOptions::default() };
        // Given twice, the file is not opened in place.
        let plan = Snapshot::take(&ImportSpec::new(&[path, path], &options)).unwrap().plan;
        let read = read(&plan, &plan.files[0], &[], &mut |clip| match clip.origin.position {
            0 => Ok(()),
            _ => panic!("the second clip"),
        });
        assert!(read.is_err_and(|error| error.to_string().contains("a bug")));
    }
}
