//! Filling a new store. Threads append clips as they come, and order is restored at the end, so
//! that nothing a user sees depends on their timing.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use motiondeck_cache::deck_file::{Extent, Writer};
use motiondeck_cache::{Cancel, ClipRecord, Dataset};
use motiondeck_shared::clip::{Clip, encode};
use motiondeck_shared::error::{Flag, Result};
use motiondeck_shared::shape::Visuals;
use motiondeck_shared::skeleton::Skeleton;

use super::names::{Unnamed, names};
use super::option_use::{TakenOptions, first_declinable};
use super::outcome::{Findings, FindingsTable, Outcome, Provenance, Remark, Taken};
use super::plan::{Origin, Plan, SourceFile};
use super::pool;
use super::profile::move_shapes;
use super::progress::Progress;
use super::reader::{self, Content, Refusal, Take};
use super::store::{Stored, store_failure};
use super::survey::UNFINISHED;

/// A store that lacks only its index.
pub struct Filled {
    pub writer: Writer,
    /// In source order.
    pub records: Vec<ClipRecord>,
    pub provenance: Provenance,
}

/// Copies the clips of unchanged files from the old store, and reads the other files. If it `keeps`,
/// a file that gives no clip has those that it had.
pub fn fill(
    plan: &Plan,
    to: File,
    old: Option<&Stored>,
    keeps: bool,
    shows_progress: bool,
) -> Result<Filled> {
    let failure = |error| store_failure(&plan.folder, &error);
    let mut writer = Writer::new(to, plan.variant.layout).map_err(failure)?;
    let earlier = old.iter().flat_map(|old| &old.provenance.outcomes);
    let draft = Draft {
        plan,
        old,
        by_role: keeps.then(|| earlier.clone().map(|outcome| (outcome.role, outcome)).collect()),
        earlier: earlier.map(|outcome| (outcome.fingerprint, outcome)).collect(),
        no_looks: writer.add_visuals(&Visuals::default()).map_err(failure)?,
        robot_looks: plan.robots.models().iter().map(|_| OnceLock::new()).collect(),
        writer: Mutex::new(writer),
        findings: Mutex::default(),
        failure: OnceLock::new(),
        progress: Progress::default(),
    };
    let mut display = draft.progress.display(plan.files.len(), shows_progress);
    let first_error = &draft.failure;
    let mut tick = move || {
        display();
        if let Err(cancelled) = Cancel::check() {
            first_error.get_or_init(|| io::Error::other(cancelled));
        }
    };
    let mut files = pool::map(&plan.files, |file| draft.add_file(file), &mut tick);
    let (again, keeps_old_options) = draft.misread(&files);
    let read_again = |(at, declinable): &(usize, Vec<Flag>)| {
        let (findings, added) = draft.read(&plan.files[*at], declinable);
        (lock(&draft.findings).index(findings), added.clips)
    };
    for (done, (at, _)) in pool::map(&again, read_again, tick).into_iter().zip(&again) {
        files[*at] = done;
    }
    draft.finish(files, keeps_old_options)
}

struct Draft<'a> {
    plan: &'a Plan,
    old: Option<&'a Stored>,
    /// The old store's outcomes, by fingerprint.
    earlier: HashMap<u128, &'a Outcome>,
    /// The same by role, if clips are kept.
    by_role: Option<HashMap<u64, &'a Outcome>>,
    no_looks: Extent,
    /// By robot, once a clip uses it, with the warnings about its meshes.
    robot_looks: Vec<OnceLock<(Option<Extent>, Vec<String>)>>,
    writer: Mutex<Writer>,
    findings: Mutex<FindingsTable>,
    /// The first error in writing, which ends the import.
    failure: OnceLock<io::Error>,
    progress: Progress,
}

/// What one file has added so far.
#[derive(Default)]
struct Added {
    clips: Vec<(Taken, ClipRecord)>,
    /// If it is copied from a `.deck`: the looks of that one's skeletons.
    looks: HashMap<u32, Extent>,
}

/// The index of a file's findings, and its clips.
type Done = (usize, Vec<(Taken, ClipRecord)>);

impl Draft<'_> {
    fn add_file(&self, file: &SourceFile) -> Done {
        let (findings, added) = match self.failure.get() {
            Some(_) => Default::default(),
            None => self.reuse(file).unwrap_or_else(|| {
                let (findings, added) = self.read(file, &first_declinable(self.plan, file));
                let kept = added.clips.is_empty().then(|| self.keep(file, &findings));
                kept.flatten().unwrap_or((findings, added))
            }),
        };
        self.progress.count_file();
        (lock(&self.findings).index(findings), added.clips)
    }

    /// The files that obeyed an option that they should decline, or the reverse, each with what it
    /// should decline. A rescan leaves a loaded file as it was, and says whether it had to.
    fn misread(&self, files: &[Done]) -> (Vec<(usize, Vec<Flag>)>, bool) {
        let table = lock(&self.findings);
        let findings =
            || self.plan.files.iter().zip(files).map(|(it, done)| (it, &table.distinct[done.0]));
        let disputes =
            |findings: &Findings| !(findings.option_use.disputed.is_empty() || findings.is_kept);
        if !table.distinct.iter().any(disputes) {
            return (Vec::new(), false);
        }
        let taken = TakenOptions::of(findings());
        let loaded = |file: &SourceFile| {
            let outcome =
                self.by_role.as_ref()?.get(&file.role()).filter(|it| !it.clips.is_empty())?;
            Some(self.old?.provenance.findings_of(outcome))
        };
        let mut misread = Vec::new();
        let mut keeps_old_options = false;
        for (at, (file, findings)) in findings().enumerate().filter(|(_, (_, it))| disputes(it)) {
            let mut declined = taken.declined_by(file, findings);
            if let Some(old) = loaded(file).filter(|old| old.option_use == findings.option_use) {
                keeps_old_options |= old.declined != declined;
                declined.clone_from(&old.declined);
            }
            if declined != findings.declined {
                misread.push((at, declined));
            }
        }
        (misread, keeps_old_options)
    }

    /// `None` if the file has changed, or if a clip of it in the old store is damaged.
    fn reuse(&self, file: &SourceFile) -> Option<(Findings, Added)> {
        let old = self.old?;
        let outcome = self.earlier.get(&file.fingerprint)?;
        let findings = old.provenance.findings_of(outcome);
        if findings.is_passing || (findings.is_kept && self.by_role.is_none()) {
            return None;
        }
        Some((findings.clone(), self.copy(file, outcome, Taken::clone)?))
    }

    /// The clips of a file's last good version, with what is wrong `now`. A file that the user
    /// named must give its own, once it is finished.
    fn keep(&self, file: &SourceFile, now: &Findings) -> Option<(Findings, Added)> {
        let outcome = self.by_role.as_ref()?.get(&file.role())?;
        if outcome.clips.is_empty() || (file.origin == Origin::Named && !file.is_unfinished) {
            return None;
        }
        let mut why = now.problems.first().cloned().unwrap_or(Remark::new("it holds no motion"));
        why.text += " (its earlier version stays in service)";
        let then = self.old?.provenance.findings_of(outcome).clone();
        let findings =
            Findings { problems: vec![why], is_passing: now.is_passing, is_kept: true, ..then };
        // Its robot may have changed since, so its looks come from the old store too.
        Some((findings, self.copy(file, outcome, |taken| Taken { robot: None, ..taken.clone() })?))
    }

    fn copy(
        &self,
        file: &SourceFile,
        outcome: &Outcome,
        anew: fn(&Taken) -> Taken,
    ) -> Option<Added> {
        let dataset = self.old?.dataset.as_ref()?;
        let mut added = Added::default();
        let mut bytes = Vec::new();
        for (taken, place) in &outcome.clips {
            let id = *dataset.source_order().get(*place)?;
            let form = dataset.form(id);
            bytes.resize(dataset[id].bytes as usize, 0);
            dataset.read(id, &mut bytes).ok()?;
            let clip = Clip::parse(&bytes, form).ok()?;
            let take = Take {
                taken: anew(taken),
                skeleton: form.skeleton,
                content: Content::Encoded { clip, bytes: &bytes, channels: form.channels },
                deck: Some((dataset, dataset[id].skeleton)),
            };
            self.add_clip(file, take, &mut added).ok()?;
        }
        Some(added)
    }

    fn read(&self, file: &SourceFile, declinable: &[Flag]) -> (Findings, Added) {
        let mut added = Added::default();
        let read = reader::read(self.plan, file, declinable, &mut |take| {
            if file.is_unfinished {
                Err(Refusal::Stop)
            } else {
                self.add_clip(file, take, &mut added)
            }
        });
        let has_changed = !file.is_unfinished && self.plan.fingerprint(file) != file.fingerprint;
        match read {
            // It is no motion, as a log is not, so nobody is waiting for it.
            Err(findings) if findings.problems.is_empty() => (*findings, Added::default()),
            _ if file.is_unfinished || has_changed => {
                let problems = vec![Remark::new(UNFINISHED)];
                let is_passing = has_changed;
                (Findings { problems, is_passing, ..Findings::default() }, Added::default())
            }
            Ok(findings) => (findings, added),
            Err(findings) => (*findings, Added::default()),
        }
    }

    fn add_clip(&self, file: &SourceFile, take: Take, added: &mut Added) -> Result<(), Refusal> {
        let Take { taken, skeleton, content, deck } = take;
        let (bytes, channels): (Cow<_>, Cow<_>) = match content {
            Content::Encoded { bytes, channels, .. } => (bytes.into(), channels.into()),
            Content::Motion(motion) => match encode(motion, skeleton, self.plan.variant.layout) {
                Ok(bytes) => (bytes.into(), motion.channel_specs().into()),
                Err(why) => return Err(Refusal::Clip(why.into())),
            },
        };
        let looks = match (taken.robot, deck) {
            (Some(robot), _) => self.looks_of_robot(file.dialect.robots.start + robot, skeleton)?,
            (None, Some(deck)) => self.looks_in_deck(deck, skeleton, added)?,
            (None, None) => self.no_looks,
        };
        let record = self.write(|writer| {
            let skeleton = writer.add_skeleton(skeleton, looks);
            writer.add(skeleton, &channels, &bytes)
        })?;
        added.clips.reserve_exact(usize::from(added.clips.is_empty()));
        added.clips.push((taken, record));
        self.progress.count_clip();
        Ok(())
    }

    fn looks_of_robot(&self, robot: usize, skeleton: &Skeleton) -> Result<Extent, Refusal> {
        let (extent, _) = self.robot_looks[robot].get_or_init(|| {
            let model = &self.plan.robots.models()[robot];
            let (mut looks, warnings) = model.looks();
            move_shapes(&mut looks, &model.skeleton, skeleton);
            (self.write(|writer| writer.add_visuals(&looks)).ok(), warnings)
        });
        extent.ok_or(Refusal::Stop)
    }

    fn looks_in_deck(
        &self,
        (deck, of): (&Dataset, u32),
        skeleton: &Skeleton,
        added: &mut Added,
    ) -> Result<Extent, Refusal> {
        if let Some(&known) = added.looks.get(&of) {
            return Ok(known);
        }
        let mut looks = deck.visuals(of).map_err(|why| Refusal::Clip(Remark::new(why)))?;
        move_shapes(&mut looks, &deck.skeletons()[of as usize], skeleton);
        let extent = self.write(|writer| writer.add_visuals(&looks))?;
        added.looks.insert(of, extent);
        Ok(extent)
    }

    fn write<T>(&self, step: impl FnOnce(&mut Writer) -> io::Result<T>) -> Result<T, Refusal> {
        if self.failure.get().is_some() {
            return Err(Refusal::Stop);
        }
        step(&mut lock(&self.writer)).map_err(|error| {
            self.failure.get_or_init(|| error);
            Refusal::Stop
        })
    }

    /// Puts the clips in source order, and names and weighs them.
    fn finish(self, files: Vec<Done>, keeps_old_options: bool) -> Result<Filled> {
        let plan = self.plan;
        if let Some(error) = self.failure.get() {
            return Err(store_failure(&plan.folder, error));
        }
        let findings = into_inner(self.findings).distinct;
        let mut outcomes = Vec::with_capacity(files.len());
        let mut clips = Vec::new();
        for (at, (file, (findings, taken))) in plan.files.iter().zip(files).enumerate() {
            let fingerprint = file.fingerprint;
            let room = Vec::with_capacity(taken.len());
            outcomes.push(Outcome { fingerprint, role: file.role(), findings, clips: room });
            clips.extend(taken.into_iter().map(|(taken, record)| (at, taken, record)));
        }
        clips.sort_by_key(|(at, it, _)| (plan.files[*at].picks[it.pick].order, it.position));

        let unnamed = clips.iter().map(|(at, taken, _)| {
            let has_several = findings[outcomes[*at].findings].has_several;
            Unnamed { file: &plan.files[*at], has_several, taken }
        });
        let names = names(&unnamed.collect::<Vec<_>>())?;
        let mut records = Vec::with_capacity(clips.len());
        let mut robots = BTreeSet::new();
        for ((at, taken, record), name) in clips.into_iter().zip(names) {
            let file = &plan.files[at];
            let weight = file.picks[taken.pick].weight.unwrap_or(taken.weight);
            robots.extend(taken.robot.map(|robot| file.dialect.robots.start + robot));
            outcomes[at].clips.push((taken, records.len()));
            records.push(ClipRecord { name, weight, ..record });
        }
        let with_warnings = |robot: usize| Some((robot, self.robot_looks[robot].get()?.1.clone()));
        let robots = robots.into_iter().filter_map(with_warnings).collect();
        let provenance =
            Provenance { digest: plan.digest, outcomes, findings, robots, keeps_old_options };
        Ok(Filled { writer: into_inner(self.writer), records, provenance })
    }
}

/// A reader's panic fails only its own file, so a poisoned lock is still good.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn into_inner<T>(mutex: Mutex<T>) -> T {
    mutex.into_inner().unwrap_or_else(PoisonError::into_inner)
}
