//! Reading one file, and handing over the clips that its picks ask for, one at a time.

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashMap};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use motiondeck_cache::{Dataset, deck_file};
use motiondeck_formats::{ReadOptions, SourceClip, Summary, read_manifest, read_motions};
use motiondeck_shared::channel::ChannelSpec;
use motiondeck_shared::clip::Clip;
use motiondeck_shared::error::Flag;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::skeleton::Skeleton;

use super::edit::Edited;
use super::option_use;
use super::outcome::{Findings, Remark, Taken};
use super::plan::{Origin, Plan, SourceFile};
use super::profile::Skin;

pub const DECK_FORMAT: &str = "deck";

/// A clip, as a pick wants it.
pub struct Take<'a> {
    pub taken: Taken,
    pub skeleton: &'a Skeleton,
    pub content: Content<'a>,
    /// If it is from a `.deck`: that, and the id of its skeleton there.
    pub deck: Option<(&'a Dataset, u32)>,
}

pub enum Content<'a> {
    Motion(&'a Motion),
    /// In the plan's layout already.
    Encoded {
        clip: Clip<'a>,
        bytes: &'a [u8],
        channels: &'a [ChannelSpec],
    },
}

/// Why a sink did not accept a clip.
pub enum Refusal {
    /// The clip is at fault, and is skipped.
    Clip(Remark),
    /// The sink is, and knows why. The reading ends.
    Stop,
}

pub type Sink<'a> = &'a mut dyn FnMut(Take) -> Result<(), Refusal>;

/// Gives what there is to say of the file. With `Err`, the clips that `sink` got do not count.
/// `declinable` is as for [`ReadOptions`].
pub fn read(
    plan: &Plan,
    file: &SourceFile,
    declinable: &[Flag],
    sink: Sink,
) -> Result<Findings, Box<Findings>> {
    let mut reader = Reader::new(plan, file, sink);
    let read = catch_unwind(AssertUnwindSafe(|| {
        if deck_file::is_deck(&file.path) {
            reader.read_deck()
        } else {
            reader.read_motions(declinable)
        }
    }));
    let bug = |_| Err(failure("motiondeck failed on it, which is a bug; please report it"));
    read.unwrap_or_else(bug).map(|()| reader.finish())
}

fn failure(why: impl ToString) -> Box<Findings> {
    Box::new(Findings { problems: vec![Remark::new(why)], ..Findings::default() })
}

struct Reader<'a> {
    plan: &'a Plan,
    file: &'a SourceFile,
    sink: Sink<'a>,
    /// The picks of every clip.
    of_all: Vec<usize>,
    /// The picks of one clip, by its key, until that clip comes.
    awaited: HashMap<&'a str, Vec<usize>>,
    /// How many clips have come, and the key of the first.
    seen: usize,
    first_key: String,
    /// Remarks on clips, with their keys, which matter only if the file holds several.
    clip_notes: Vec<(String, Remark)>,
    clip_problems: Vec<(String, Remark)>,
    /// On entries whose `fps` is not the rate that the file was read at.
    rate_notes: BTreeSet<String>,
    findings: Findings,
    /// If the file is a `.deck`: the meshes of its skeletons, once they are needed.
    skins: HashMap<u32, Result<Skin, Remark>>,
}

impl<'a> Reader<'a> {
    fn new(plan: &'a Plan, file: &'a SourceFile, sink: Sink<'a>) -> Self {
        let (mut of_all, mut awaited) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        for (index, pick) in file.picks.iter().enumerate() {
            match &pick.clip {
                Some(key) => awaited.entry(key.as_str()).or_default().push(index),
                None => of_all.push(index),
            }
        }
        let (seen, first_key, clip_notes, clip_problems, findings, skins) = Default::default();
        Self {
            plan,
            file,
            sink,
            of_all,
            awaited,
            seen,
            first_key,
            clip_notes,
            clip_problems,
            rate_notes: BTreeSet::new(),
            findings,
            skins,
        }
    }

    fn read_motions(&mut self, declinable: &[Flag]) -> Result<(), Box<Findings>> {
        let file = self.file;
        let options = ReadOptions { declinable, ..self.plan.read_options(&file.dialect) };
        let read = read_motions(&file.path, &options, &mut |key, clip| self.offer(key, clip));
        let Summary { format, notes, option_use } =
            read.map_err(|error| self.failure_of(&error))?;
        self.findings.format = format.into();
        self.findings.notes.splice(..0, notes.into_iter().map(Remark::new));
        let disputed = option_use.disputed.iter().copied();
        self.findings.declined = disputed.filter(|option| declinable.contains(option)).collect();
        self.findings.option_use = option_use;
        Ok(())
    }

    fn failure_of(&self, error: &motiondeck_shared::error::Error) -> Box<Findings> {
        let is_manifest = || !matches!(read_manifest(&self.file.path), Ok(None));
        match self.file.origin {
            _ if matches!(error, motiondeck_shared::error::Error::Io(_)) => {
                Box::new(Findings { is_passing: true, ..*failure(error) })
            }
            Origin::Found
                if matches!(error, motiondeck_shared::error::Error::NoMotion(_))
                    || is_manifest() =>
            {
                Box::default()
            }
            Origin::Listed if is_manifest() => {
                failure("it is a manifest, which another cannot list; give both as sources")
            }
            _ => failure(error),
        }
    }

    fn offer(
        &mut self,
        key: &str,
        clip: Result<SourceClip, motiondeck_shared::error::Error>,
    ) -> io::Result<()> {
        let picks = self.picks_of(key);
        let SourceClip { skeleton, robot, motion, weight } = match clip {
            _ if picks.is_empty() => return Ok(()),
            Ok(clip) => clip,
            Err(error) => return self.settle(key, Err(Refusal::Clip(Remark::new(error)))),
        };
        if is_far_above_the_floor(&motion) {
            let note = "the root never comes within 10 m of the floor; positions must be in metres, or else pass --scale";
            self.findings.notes = vec![Remark::new(note)];
        }
        let soundness = LazyCell::new(|| motion.check(&skeleton).map_err(Remark::from));
        for pick in picks {
            let taken = Taken {
                robot,
                weight: weight.unwrap_or(1.0),
                fps: motion.fps,
                ..self.taken(pick, key)
            };
            // A motion that is kept as it is gets checked as it is encoded.
            let is_kept = self.keeps(pick, motion.fps);
            let given = (if is_kept { Ok(()) } else { soundness.clone() })
                .map_err(Refusal::Clip)
                .and_then(|()| self.give_edited(taken, &skeleton, &motion, None));
            self.settle(key, given)?;
        }
        Ok(())
    }

    fn read_deck(&mut self) -> Result<(), Box<Findings>> {
        let (deck, _) = deck_file::open(&self.file.path).map_err(|error| {
            let own_path = format!("cannot open {}: ", self.file.path.display());
            failure(error.to_string().trim_start_matches(&own_path))
        })?;
        self.findings.format = DECK_FORMAT.into();
        let dialect = &self.file.dialect;
        self.findings.option_use =
            option_use::of_deck(&deck, dialect, self.plan.read_options(dialect).robots);
        deck.source_order()
            .iter()
            .try_for_each(|&id| self.offer_encoded(&deck, id))
            .map_err(failure)
    }

    fn offer_encoded(&mut self, deck: &Dataset, id: u32) -> io::Result<()> {
        let record = &deck[id];
        let form = deck.form(id);
        let key = &record.name;
        let skeleton = form.skeleton;
        let channels = form.channels;
        let picks = self.picks_of(key);
        if picks.is_empty() {
            return Ok(());
        }
        let mut buffer = vec![0; record.bytes as usize];
        if let Err(error) = deck.read(id, &mut buffer) {
            self.findings.problems.push(Remark::new(error));
            return Ok(());
        }
        let bytes = &buffer[..];
        let deck = Some((deck, record.skeleton));
        let clip = Clip::parse(bytes, form).expect("reading it parsed it");
        let decoded = LazyCell::new(|| {
            let motion = clip.decode();
            motion.check(skeleton).map(|()| motion).map_err(Remark::from)
        });
        for pick in picks {
            let taken = Taken { weight: record.weight, fps: record.fps, ..self.taken(pick, key) };
            let is_kept = self.keeps(pick, record.fps);
            let given = if is_kept && form.layout == self.plan.variant.layout {
                let content = Content::Encoded { clip, bytes, channels };
                (self.sink)(Take { taken, skeleton, content, deck })
            } else {
                let decoded = decoded.as_ref().map_err(|why| Refusal::Clip(why.clone()));
                decoded.and_then(|motion| self.give_edited(taken, skeleton, motion, deck))
            };
            self.settle(key, given)?;
        }
        Ok(())
    }

    /// Counts a clip, and gives the picks that want it.
    fn picks_of(&mut self, key: &str) -> Vec<usize> {
        if self.seen == 0 {
            self.first_key = key.into();
        }
        self.seen += 1;
        [&self.of_all[..], &self.awaited.remove(key).unwrap_or_default()].concat()
    }

    fn keeps(&self, pick: usize, fps: f64) -> bool {
        self.plan.variant.is_plain() && self.file.picks[pick].edit.keeps(fps)
    }

    fn taken(&self, pick: usize, key: &str) -> Taken {
        let position = self.seen - 1;
        Taken { pick, position, key: key.into(), range: None, weight: 1.0, fps: 0.0, robot: None }
    }

    fn give_edited(
        &mut self,
        taken: Taken,
        skeleton: &Skeleton,
        motion: &Motion,
        deck: Option<(&Dataset, u32)>,
    ) -> Result<(), Refusal> {
        let edit = &self.file.picks[taken.pick].edit;
        if let Some(fps) = edit.fps.filter(|fps| (fps / motion.fps - 1.0).abs() > 1e-4) {
            let own = (motion.fps * 1e3).round() / 1e3;
            self.rate_notes.insert(format!(
                "it has {own} frames a second, and plays at its entry's `fps` of {fps}; `resample` \
                 changes a rate and keeps the speed"
            ));
        }
        let Edited { motion, range, note } = edit.apply(motion, skeleton).map_err(Refusal::Clip)?;
        self.clip_notes.extend(note.map(|note| (taken.key.clone(), note)));
        let taken = Taken { range, ..taken };
        let plan = self.plan;
        if plan.variant.is_plain() {
            return (self.sink)(Take { taken, skeleton, content: Content::Motion(&motion), deck });
        }
        let mut motion = motion.into_owned();
        let skin = self.skin(taken.robot, deck).map_err(Refusal::Clip)?;
        let skeleton = &plan.variant.apply(&mut motion, skeleton, skin).map_err(Refusal::Clip)?;
        (self.sink)(Take { taken, skeleton, content: Content::Motion(&motion), deck })
    }

    /// The meshes of a clip's robot, if the profile needs them.
    fn skin(
        &mut self,
        robot: Option<usize>,
        deck: Option<(&Dataset, u32)>,
    ) -> Result<Option<&Skin>, Remark> {
        match (robot, deck) {
            _ if self.plan.meshes.is_none() => Ok(None),
            (Some(robot), _) => {
                self.plan.robots.skin(self.file.dialect.robots.start + robot).map(Some)
            }
            (None, Some((deck, of))) => {
                let read = || {
                    Skin::new(
                        &deck.visuals(of).map_err(Remark::new)?,
                        &deck.skeletons()[of as usize],
                    )
                };
                self.skins.entry(of).or_insert_with(read).as_ref().map(Some).map_err(Remark::clone)
            }
            (None, None) => Err(Remark::new("the height fix needs a robot's model; pass one")),
        }
    }

    fn settle(&mut self, key: &str, given: Result<(), Refusal>) -> io::Result<()> {
        match given {
            Ok(()) => {}
            Err(Refusal::Clip(why)) => self.clip_problems.push((key.into(), why)),
            Err(Refusal::Stop) => return Err(io::Error::other("the import was stopped")),
        }
        Ok(())
    }

    fn finish(self) -> Findings {
        let Self { mut findings, first_key, .. } = self;
        let has_several = self.seen > 1;
        let about = |key: &str, remark: Remark| remark.about(format!("clip `{key}`"));
        let placed = |(key, remark): (String, Remark)| {
            if has_several { about(&key, remark) } else { remark }
        };
        findings.notes.extend(self.clip_notes.into_iter().map(placed));
        // A file that stores no rate was read at that of its first entry.
        if !findings.option_use.taken.contains(&Flag::Fps) {
            findings.notes.extend(self.rate_notes.iter().map(Remark::new));
        }
        let unused = option_use::unused_in_entry(self.file, &findings.option_use);
        findings.notes.extend(unused.iter().map(Remark::new));
        findings.problems.extend(self.clip_problems.into_iter().map(placed));

        let keys = self.file.picks.iter().filter_map(|pick| pick.clip.as_deref());
        for key in keys.filter(|key| self.awaited.contains_key(key)) {
            let why = match &first_key[..] {
                "" => "the file's one clip has no key; leave `clip` out".into(),
                first => format!("the file has no such clip; its first is `{first}`"),
            };
            findings.problems.push(about(key, Remark::new(why)));
        }
        if self.seen == 0 {
            findings.problems.push(Remark::new("it holds no clip"));
        }
        Findings { has_several, ..findings }
    }
}

/// As it is in a file of centimetres.
fn is_far_above_the_floor(motion: &Motion) -> bool {
    !motion.root_pos.is_empty() && motion.root_pos.iter().all(|pos| pos.z > 10.0)
}

#[cfg(test)]
mod tests {
    use motiondeck_shared::clip::Layout;

    use super::*;
    use crate::options::OpenOptions;
    use crate::scan::scan;
    use crate::source::Source;

    #[test]
    fn a_panic_midway_is_that_files_error() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../cache/fixtures/v1_joints.deck");
        let options = OpenOptions { store: Some("unused".into()), ..OpenOptions::default() };
        let source = Source::open(path.as_ref(), &Default::default()).unwrap();
        let plan = scan(vec![source], Layout::Joints, &options).unwrap();
        let read = read(&plan, &plan.files[0], &[], &mut |take| match take.taken.position {
            0 => Ok(()),
            _ => panic!("the second clip"),
        });
        assert!(read.is_err_and(|findings| findings.problems[0].text.contains("a bug")));
    }
}
