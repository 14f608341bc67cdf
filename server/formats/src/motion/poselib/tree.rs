//! The skeleton that a poselib file carries.

use glam::{Quat, Vec3};
use motiondeck_shared::skeleton::{Body, Joint, MAX_BODIES, Skeleton};

use super::floats;
use crate::UpAxis;
use crate::axes::z_up;
use crate::error::{Error, Flag, Result, bail, message};
use crate::motion::Reading;
use crate::motion::human::{LARGEST_SPAN, depth_first, is_like_scale, span, units};
use crate::record::Item;

pub struct Tree {
    /// With a ball at every body, since the file has no joint axes.
    pub skeleton: Skeleton,
    /// For each body, its place in the file's arrays. Trees from FBX are not depth first.
    pub columns: Vec<usize>,
    /// Whether it is too large to be in metres.
    pub is_from_fbx: bool,
    /// Metres in one of the file's units.
    pub scale: f32,
    pub up: UpAxis,
}

impl Tree {
    /// Motion for a simulator is in metres with Z up, but a file straight from FBX may be in
    /// anything. Only that takes `up`.
    pub fn read(tree: Item, up: UpAxis, reading: &mut Reading) -> Result<Self> {
        let names = tree.names("node_names")?.unwrap_or_default();
        if !(1..=MAX_BODIES).contains(&names.len()) {
            bail!("`node_names` has {} names; a skeleton has 1 to {MAX_BODIES}", names.len());
        }
        let count = Some(names.len());
        let offsets = floats(tree, "local_translation", &[count, Some(3)])?.vectors();
        let parents = floats(tree, "parent_indices", &[count])?.values;
        let parents: Vec<_> =
            parents.iter().map(|&at| (at >= 0.0).then_some(at as usize)).collect();
        let root = parents.iter().position(Option::is_none);
        let columns = root.map_or(Vec::new(), |root| depth_first(&parents, root));
        if columns.len() != names.len() {
            bail!("`parent_indices` do not make one tree; give only the root a parent of -1");
        }

        let parent = |column: usize| columns.iter().position(|&at| Some(at) == parents[column]);
        let bones: Vec<_> = columns.iter().map(|&at| (parent(at), offsets[at].length())).collect();
        let is_from_fbx = span(&bones) > LARGEST_SPAN;
        let (scale, up) =
            if is_from_fbx { (scale(span(&bones), &names, reading), up) } else { (1.0, UpAxis::Z) };
        let body = |&column: &usize| {
            let name = names[column].clone();
            let parent = parent(column);
            let pos = parent.map_or(Vec3::ZERO, |_| z_up(up, offsets[column] * scale));
            let joints = parent.map(|_| Joint::ball(&name)).into_iter().collect();
            Body { name, parent, pos, rot: Quat::IDENTITY, com: None, joints }
        };
        let skeleton = Skeleton::new("poselib", columns.iter().map(body).collect())
            .map_err(|error| Error::format(error.to_string()))?;
        Ok(Self { skeleton, columns, is_from_fbx, scale, up })
    }

    /// If `robot` has the same bodies on the same parents: for each of its bodies, which of ours it
    /// is, and the most that an offset differs by.
    pub fn compare(&self, robot: &Skeleton) -> Option<(Vec<usize>, f32)> {
        let ours = self.skeleton.bodies();
        let find = |name| ours.iter().position(|body| body.name == name);
        let same: Vec<usize> = robot.body_names().map(find).collect::<Option<_>>()?;
        let pairs = || robot.bodies().iter().zip(same.iter().map(|&index| &ours[index]));
        let is_same_tree = same.len() == ours.len()
            && pairs().all(|(theirs, ours)| theirs.parent.map(|at| same[at]) == ours.parent);
        let gaps = pairs().skip(1).map(|(theirs, ours)| theirs.pos.distance(ours.pos));
        let gap = gaps.fold(0.0, f32::max);
        is_same_tree.then_some((same, gap))
    }
}

fn scale(span: f32, names: &[String], reading: &mut Reading) -> f32 {
    let (inferred, units) = units(span, &Vec::from_iter(names.iter().map(String::as_str)));
    if let Some(given) = reading.options.scale {
        let agrees = is_like_scale(given, inferred);
        if reading.weigh(Flag::Scale, agrees, format!("it is in {units}")) {
            return given as f32;
        }
    }
    reading.notes.add(message!(
        "its skeleton is too large to be in metres, as in a file not yet retargeted; inferred \
         {units} ({} sets the metres in a unit)",
        Flag::Scale
    ));
    inferred as f32
}
