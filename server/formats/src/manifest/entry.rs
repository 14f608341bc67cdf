//! One clip of a manifest, checked.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use motiondeck_shared::clip::Layout;
use motiondeck_shared::motion::GIVEN_FPS_RANGE;
use motiondeck_shared::query::QuatOrder;

use super::syntax::{ENTRY_KEYS, SubMotion, WrittenKeys, WrittenMotion};
use super::{check_keys, portable};
use crate::error::{Result, bail, quote};
use crate::keys::Keys;
use crate::options::{JointOrder, UpAxis};

/// A file, or part of one, and how to import it. What is unset is left to the command line.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ManifestEntry {
    /// As written, with forward slashes. [`Manifest::locate`](super::Manifest::locate) finds it.
    pub file: PathBuf,
    /// The key of one clip in a file of several.
    pub clip: Option<String>,
    /// Replaces the name that the clip would get.
    pub name: Option<String>,
    /// Finite, and not negative.
    pub weight: Option<f64>,
    /// Seconds from the clip's start, not negative.
    pub start_s: Option<f64>,
    /// Likewise, and after `start_s`.
    pub end_s: Option<f64>,
    /// A model's path, already joined to the manifest's folder.
    pub robot: Option<PathBuf>,
    /// Overrides the file's own rate, as it does in ProtoMotions 2.
    pub fps: Option<f64>,
    /// `--source-quat`
    pub source_quat: Option<QuatOrder>,
    /// `--source-joint-order`
    pub source_joint_order: Option<JointOrder>,
    /// `--scale`
    pub scale: Option<f64>,
    /// `--up`
    pub up: Option<UpAxis>,
    /// `--keys`, which an entry's parts share.
    pub keys: Option<Arc<Keys>>,
    /// `--as-is`
    pub as_is: Option<bool>,
    /// `--match-joints`
    pub match_joints: Option<bool>,
    /// `--resample`
    pub resample: Option<f64>,
    /// `--layout`
    pub layout: Option<Layout>,
    /// Whether `--velocities` is `central`, and not `file`.
    pub central_velocities: Option<bool>,
}

impl WrittenMotion {
    /// One entry, or one for each of its parts.
    pub fn entries(&self, folder: &Path, is_ours: bool) -> Result<Vec<ManifestEntry>> {
        if is_ours {
            let foreign =
                [self.sub_motions.as_ref().map(|_| "sub_motions"), self.timings.map(|_| "timings")];
            let unknown =
                self.others.keys().map(String::as_str).chain(foreign.into_iter().flatten());
            check_keys(unknown, &ENTRY_KEYS)?;
        }
        let whole = self.whole(folder)?;
        match self.sub_motions.as_deref() {
            None | Some([]) => {
                Ok(vec![whole.part(SubMotion { weight: None, timings: self.timings })?])
            }
            Some(parts) => (parts.iter().zip(1..))
                .map(|(&part, number)| {
                    whole.part(part).map_err(|error| error.at(format_args!("sub-motion {number}")))
                })
                .collect(),
        }
    }

    /// About how much memory its entries take.
    pub fn entry_bytes(&self) -> usize {
        let texts = [&self.file, &self.clip, &self.name, &self.robot].into_iter().flatten();
        let each = size_of::<ManifestEntry>() + texts.map(String::len).sum::<usize>();
        each * self.sub_motions.as_ref().map_or(1, |parts| parts.len().max(1))
    }

    fn whole(&self, folder: &Path) -> Result<ManifestEntry> {
        let Some(file) = text("file", &self.file)? else {
            bail!("it has no `file`; name the motion's file");
        };
        let quats = [("xyzw", QuatOrder::Xyzw), ("wxyz", QuatOrder::Wxyz)];
        let orders = [("mjcf", JointOrder::Mjcf), ("isaac", JointOrder::Isaac)];
        let axes = [("x", UpAxis::X), ("y", UpAxis::Y), ("z", UpAxis::Z)];
        let layouts = [("joints", Layout::Joints), ("bodies", Layout::Bodies)];
        let velocities = [("file", false), ("central", true)];
        if let Some(scale) = self.scale.filter(|scale| !(scale.is_finite() && *scale > 0.0)) {
            bail!("`scale` is {scale}; give the metres in one of the file's units, such as 0.01");
        }
        Ok(ManifestEntry {
            file: portable(file),
            clip: text("clip", &self.clip)?.map(str::to_owned),
            name: text("name", &self.name)?.map(str::to_owned),
            weight: self.weight,
            start_s: self.start_s,
            end_s: self.end_s,
            robot: text("robot", &self.robot)?.map(|robot| folder.join(portable(robot))),
            fps: rate("fps", self.fps)?,
            source_quat: choice("source_quat", &self.source_quat, &quats)?,
            source_joint_order: choice("source_joint_order", &self.source_joint_order, &orders)?,
            scale: self.scale,
            up: choice("up", &self.up, &axes)?,
            keys: self.keys.as_ref().map(keys).transpose()?,
            as_is: self.as_is,
            match_joints: self.match_joints,
            resample: rate("resample", self.resample)?,
            layout: choice("layout", &self.layout, &layouts)?,
            central_velocities: choice("velocities", &self.velocities, &velocities)?,
        })
    }
}

impl ManifestEntry {
    fn part(&self, part: SubMotion) -> Result<Self> {
        let mut entry = Self { weight: part.weight.or(self.weight), ..self.clone() };
        if let Some(timings) = part.timings {
            entry.start_s = timings.start;
            entry.end_s = timings.end.filter(|&end| end != -1.0);
        }
        let amounts = [("weight", entry.weight), ("start", entry.start_s), ("end", entry.end_s)];
        for (what, amount) in amounts {
            if let Some(amount) = amount.filter(|amount| !(amount.is_finite() && *amount >= 0.0)) {
                bail!("its {what} is {amount}; it must be a finite number, 0 or more");
            }
        }
        let start = entry.start_s.unwrap_or(0.0);
        if let Some(end) = entry.end_s.filter(|&end| end <= start) {
            bail!("it starts at {start} s and ends at {end} s; the end must be after the start");
        }
        Ok(entry)
    }
}

fn text<'a>(key: &str, value: &'a Option<String>) -> Result<Option<&'a str>> {
    /// The longest path that the system takes.
    const MAX_BYTES: usize = 4096;
    match value.as_deref() {
        Some("") => bail!("`{key}` is empty; fill it in"),
        Some(text) if text.len() > MAX_BYTES => bail!("`{key}` is over {MAX_BYTES} bytes long"),
        text => Ok(text),
    }
}

fn keys(written: &WrittenKeys) -> Result<Arc<Keys>> {
    let keys = match written {
        WrittenKeys::Text(text) => text.parse(),
        WrittenKeys::Map(map) => Keys::from_pairs(map.iter().map(|(part, key)| (&**part, &**key))),
    };
    keys.map(Arc::new).map_err(|error| error.at("`keys`"))
}

fn rate(key: &str, value: Option<f64>) -> Result<Option<f64>> {
    match value {
        Some(fps) if !GIVEN_FPS_RANGE.contains(&fps) => {
            bail!("`{key}` is {fps}; give frames a second, such as 30 or 29.97")
        }
        _ => Ok(value),
    }
}

fn choice<T: Copy>(key: &str, value: &Option<String>, choices: &[(&str, T)]) -> Result<Option<T>> {
    let Some(value) = value else { return Ok(None) };
    match choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value)) {
        Some(&(_, chosen)) => Ok(Some(chosen)),
        None => {
            let names: Vec<&str> = choices.iter().map(|&(name, _)| name).collect();
            bail!("`{key}` is {}; it must be {}", quote(value), names.join(" or "))
        }
    }
}
