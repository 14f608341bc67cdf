//! From manifests' entries to the files and picks of a plan.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use motiondeck_formats::{Manifest, ManifestEntry};
use motiondeck_shared::codec;
use motiondeck_shared::error::{Error, Flag, Result};

use super::edit::Edit;
use super::names::Naming;
use super::outcome::Remark;
use super::plan::{Dialect, Origin, Pick};
use super::scan::Scan;

/// What the manifests have listed so far, so that nothing is read or taken twice.
#[derive(Default)]
pub struct Listing {
    /// For each path, its files in the plan: one for each dialect that it is read in.
    files: HashMap<PathBuf, Vec<usize>>,
    /// A pick's index, by its file's and by all that it says but its weight.
    picks: HashMap<(usize, Vec<u8>), usize>,
}

impl Listing {
    /// `path` is the manifest's own, and `root` is `--root`.
    pub fn add(
        &mut self,
        scan: &mut Scan,
        path: &Path,
        manifest: &Manifest,
        root: Option<&Path>,
    ) -> Result<()> {
        scan.plan.notes.extend(manifest.notes.iter().map(|note| (path.into(), Remark::new(note))));
        let layout = scan.plan.variant.layout;
        if manifest.entries.iter().any(|entry| entry.layout.is_some_and(|own| own != layout)) {
            let note = "ignored an entry's `layout`, as a dataset has one; choose it with --layout";
            scan.plan.notes.push((path.into(), Remark::new(note)));
        }
        let base = std::path::absolute(manifest.base.join(".")).unwrap_or_default();
        for entry in &manifest.entries {
            match manifest.locate(entry, root) {
                Ok(found) => {
                    let written = entry.file.strip_prefix(&base).unwrap_or(&entry.file);
                    self.add_entry(scan, entry, found, written)
                        .map_err(|error| Error::format(format!("{}: {error}", path.display())))?;
                }
                Err(why) => scan.plan.unreachable.push((entry.file.clone(), Remark::new(why))),
            }
        }
        Ok(())
    }

    fn add_entry(
        &mut self,
        scan: &mut Scan,
        entry: &ManifestEntry,
        found: PathBuf,
        written: &Path,
    ) -> Result<()> {
        let dialect = share(dialect(scan, entry)?, &scan.dialect);
        let edit = share(edit(scan, entry), &scan.edit);
        let pick = |naming| Pick {
            order: 0,
            clip: entry.clip.clone(),
            edit: Arc::clone(&edit),
            naming,
            weight: entry.weight,
        };
        if found.is_file() {
            let given = entry.name.as_deref().map(|name| Naming::Given(name.into()));
            let naming = given.unwrap_or_else(|| Naming::of_file(&found, written));
            self.add_pick(scan, found, Origin::Listed, dialect, pick(naming));
            return Ok(());
        }
        let files = if found.is_dir() { scan.walk(&found) } else { Vec::new() };
        if files.is_empty() {
            let why = Remark::new("it is neither a file nor a folder of motions; check the entry");
            scan.plan.unreachable.push((found.clone(), why));
        }
        let folder = entry.name.as_ref().map_or(written, Path::new);
        for file in files {
            let below = file.strip_prefix(&found).unwrap_or(&file);
            let naming = Naming::of_file(&file, &folder.join(below));
            self.add_pick(scan, file, Origin::Found, Arc::clone(&dialect), pick(naming));
        }
        Ok(())
    }

    /// A trainer draws a clip that is listed twice by both weights, so it becomes one clip with
    /// their sum.
    fn add_pick(
        &mut self,
        scan: &mut Scan,
        path: PathBuf,
        from: Origin,
        how: Arc<Dialect>,
        pick: Pick,
    ) {
        let files = self.files.entry(path.clone()).or_default();
        let known = files.iter().copied().find(|&at| scan.plan.files[at].dialect.reads_as(&how));
        let file = known.unwrap_or_else(|| *files.push_mut(scan.add_file(path, from, how)));

        let said = (file, codec::encode(&(pick.content(), &pick.naming)));
        let Some(&first) = self.picks.get(&said) else {
            self.picks.insert(said, scan.add_pick(file, pick));
            return;
        };
        let file = &mut scan.plan.files[file];
        let weight = &mut file.picks[first].weight;
        *weight = Some((weight.unwrap_or(1.0) + pick.weight.unwrap_or(1.0)).min(f64::MAX));
        let note = "it is listed again, so it is one clip with the sum of the weights; give the \
                    entries each a `name` to keep them apart";
        scan.plan.notes.push((file.path.clone(), Remark::new(note)));
    }
}

fn share<T: PartialEq>(own: T, usual: &Arc<T>) -> Arc<T> {
    if own == **usual { Arc::clone(usual) } else { Arc::new(own) }
}

/// What an entry says comes before what the options do.
fn dialect(scan: &mut Scan, entry: &ManifestEntry) -> Result<Dialect> {
    let given = &scan.dialect;
    let own_robot = entry.robot.as_ref().map(|path| scan.plan.robots.only(path)).transpose()?;
    let in_entry = [
        (Flag::Robot, entry.robot.is_some()),
        (Flag::Fps, entry.fps.is_some()),
        (Flag::SourceQuat, entry.source_quat.is_some()),
        (Flag::SourceJointOrder, entry.source_joint_order.is_some()),
        (Flag::Scale, entry.scale.is_some()),
        (Flag::Up, entry.up.is_some()),
        (Flag::Keys, entry.keys.is_some()),
        (Flag::MatchJoints, entry.match_joints.is_some()),
    ];
    Ok(Dialect {
        from_entry: in_entry.into_iter().filter_map(|(it, is_in)| is_in.then_some(it)).collect(),
        robots: own_robot.unwrap_or(given.robots.clone()),
        fps: entry.fps.or(given.fps),
        fps_is_replaced: entry.fps.is_some(),
        quat: entry.source_quat.or(given.quat),
        joint_order: entry.source_joint_order.or(given.joint_order),
        scale: entry.scale.or(given.scale),
        up: entry.up.or(given.up),
        keys: entry.keys.as_deref().or(given.keys.as_ref()).cloned(),
        as_is: entry.as_is.unwrap_or(given.as_is),
        match_joints: entry.match_joints.unwrap_or(given.match_joints),
    })
}

fn edit(scan: &Scan, entry: &ManifestEntry) -> Edit {
    let is_central = entry.central_velocities.unwrap_or(scan.edit.forgets_velocities);
    Edit {
        fps: entry.fps,
        start_s: entry.start_s,
        end_s: entry.end_s,
        forgets_velocities: is_central && scan.plan.variant.layout.keeps_velocities(),
        resample: entry.resample.or(scan.edit.resample),
    }
}
