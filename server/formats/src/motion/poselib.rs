//! poselib's `SkeletonMotion` and `SkeletonState`, as ASE, CALM and IsaacGymEnvs keep them.

use std::sync::Arc;

use glam::{Quat, Vec3};
use motiondeck_shared::motion::{Motion, Track};
use motiondeck_shared::query::QuatOrder;
use motiondeck_shared::shape::bounds;
use motiondeck_shared::skeleton::{Body, Joint, MAX_BODIES, Skeleton};

use super::unit_rotations;
use crate::axes::{rotation_z_up, z_up};
use crate::context::Context;
use crate::document::{Floats, Item};
use crate::error::{Flag, Result, bail, message};
use crate::fit::Known;
use crate::human::{JointSolver, LARGEST_SPAN, POSE_FPS, choose_scale, choose_up, span};
use crate::tree::depth_first;
use crate::{SourceClip, UpAxis, fit};

/// A robot whose bones differ from the file's by more metres than this gets a note.
const SAME_BONE: f32 = 1e-3;
/// Beyond this many metres the robot has another rest pose, on which the rotations are another
/// motion.
const LIKE_BONE: f32 = 0.15;

pub fn read(file: Item, context: &mut Context) -> Result<SourceClip> {
    let read = |up, context: &mut Context| -> Result<_> {
        let tree = Tree::read(file.required("skeleton_tree")?, up, context)?;
        Ok((poses(file, &tree)?, tree))
    };
    let (mut tracks, mut tree) = read(UpAxis::Z, context)?;
    if tree.is_from_fbx {
        let inferred = if stands_along_y(&tracks) { UpAxis::Y } else { UpAxis::Z };
        let note = format!("it declares no up axis; inferred {inferred:?}");
        let up = choose_up(inferred, context, Some(note));
        if up != UpAxis::Z {
            (tracks, tree) = read(up, context)?;
        }
    }
    let frames = tracks[0].pos.len();
    let fps = match file.scalar("fps")? {
        None if frames == 1 => context.options.fps.unwrap_or(POSE_FPS),
        stored => context.fps(stored)?,
    };

    // For each body of the skeleton that it plays on, that body's index in the file's own.
    let (robot, sources) = match nearest_robot(&tree, context) {
        Some((robot, sources)) => (Some(robot), sources),
        None => (None, (0..tracks.len()).collect()),
    };
    let own = || Arc::new(tree.skeleton.clone());
    let skeleton = robot.map_or_else(own, |at| context.options.robots[at].with_balls.clone());
    let mut solver = JointSolver::new(&skeleton, frames);
    for frame in 0..frames {
        solver.push(tracks[0].pos[frame], |body| Some(tracks[sources[body]].rot[frame]));
    }
    let mut motion = Motion { fps, ..solver.finish(&mut context.notes) };
    if context.options.layout.keeps_bodies() {
        add_velocities(file, &tree, &mut tracks)?;
        motion.recorded.bodies =
            sources.iter().map(|&at| std::mem::take(&mut tracks[at])).collect();
    }
    let clip = SourceClip { skeleton, robot, motion, weight: None };
    let known = Known { quat: Some(QuatOrder::Xyzw), scale: Some(1.0), ..Known::default() };
    if tree.is_from_fbx { Ok(clip) } else { fit::upright(clip, known, context) }
}

/// The robot with the file's bodies and the nearest bones, and the file's index of each body.
fn nearest_robot(tree: &Tree, context: &mut Context) -> Option<(usize, Vec<usize>)> {
    let robots = context.options.robots;
    let alike = (0..robots.len()).filter_map(|at| Some((at, tree.compare(&robots[at].skeleton)?)));
    let (robot, (sources, gap)) = alike.min_by(|(_, a), (_, b)| a.1.total_cmp(&b.1))?;
    let differ = format!("its bones differ from those of `{}`", robots[robot].with_balls.name());
    if gap > LIKE_BONE {
        context.notes.add(message!(
            "{differ} by over {LIKE_BONE} m, so it plays on its own skeleton; pass the model that \
             it was made for with {}",
            Flag::Robot
        ));
        return None;
    }
    if gap > SAME_BONE && !context.options.layout.keeps_bodies() {
        let option = Flag::Layout.text("bodies");
        context.notes.add(message!("{differ}; used the robot's, and {} keeps the file's", option));
    }
    Some((robot, sources))
}

/// Each body's position and rotation in the world, in at least one frame.
fn poses(file: Item, tree: &Tree) -> Result<Vec<Track>> {
    let count = tree.columns.len();
    // A `SkeletonState` has no axis of time.
    let rotation = file.field("rotation").map(|field| field.field("arr").unwrap_or(field));
    let skipped = usize::from(rotation.and_then(Item::shape).is_some_and(|shape| shape.len() == 2));
    let rotations = floats(file, "rotation", &[None, Some(count), Some(4)][skipped..])?;
    let rotations = unit_rotations(&rotations, "rotation", count)?;
    let frames = rotations.len() / count;
    let root = floats(file, "root_translation", &[Some(frames), Some(3)][skipped..])?.vectors();
    let Some(is_local) = file.scalar("is_local")?.map(|flag| flag != 0.0) else {
        bail!("it has no `is_local`, which says what `rotation` means; save it again with poselib");
    };

    let mut tracks: Vec<Track> = Vec::new();
    for (body, &column) in tree.skeleton.bodies().iter().zip(&tree.columns) {
        let stored = rotations[column..].iter().step_by(count);
        let mut rot: Vec<Quat> = stored.map(|q| rotation_z_up(tree.up, q.normalize())).collect();
        let pos = match body.parent.map(|parent| &tracks[parent]) {
            None => root.iter().map(|&pos| z_up(tree.up, pos * tree.scale)).collect(),
            Some(parent) => {
                if is_local {
                    rot.iter_mut().zip(&parent.rot).for_each(|(own, &outer)| *own = outer * *own);
                }
                let frames = parent.pos.iter().zip(&parent.rot);
                frames.map(|(&pos, &rot)| pos + rot * body.pos).collect()
            }
        };
        tracks.push(Track { pos, rot, ..Track::default() });
    }
    Ok(tracks)
}

/// Whether the skeleton is far longer along Y than along Z over all frames, which spread arms do
/// not make it.
fn stands_along_y(tracks: &[Track]) -> bool {
    let size = |frame: usize| {
        let (low, high) = bounds(tracks.iter().map(|track| track.pos[frame]));
        high - low
    };
    let total: Vec3 = (0..tracks[0].pos.len()).map(size).sum();
    total.y > 1.5 * total.z
}

fn add_velocities(file: Item, tree: &Tree, tracks: &mut [Track]) -> Result<()> {
    let shape = [Some(tracks[0].pos.len()), Some(tracks.len()), Some(3)];
    let stored = |key| file.has(key).then(|| floats(file, key, &shape)).transpose();
    let linear = stored("global_velocity")?.map_or(Vec::new(), |all| all.vectors());
    let angular = stored("global_angular_velocity")?.map_or(Vec::new(), |all| all.vectors());
    for (track, &column) in tracks.iter_mut().zip(&tree.columns) {
        let own = |all: &[Vec3], scale: f32| {
            let own = all.iter().skip(column).step_by(tree.columns.len());
            own.map(|&vector| z_up(tree.up, vector * scale)).collect()
        };
        track.vel = own(&linear, tree.scale);
        track.ang_vel = own(&angular, 1.0);
    }
    Ok(())
}

/// Reads an array, which poselib wraps in a dict with its type.
fn floats(dict: Item, key: &str, shape: &[Option<usize>]) -> Result<Floats> {
    match dict.field(key).filter(|wrapper| wrapper.has("arr")) {
        Some(wrapper) => wrapper.floats("arr", shape).map_err(|error| error.at(format!("`{key}`"))),
        None => dict.floats(key, shape),
    }
}

/// The skeleton that a poselib file carries.
struct Tree {
    /// The skeleton has a ball at every body, since the file has no joint axes.
    skeleton: Skeleton,
    /// For each body, its column in the file's arrays. Trees from FBX are not depth first.
    columns: Vec<usize>,
    /// Whether it is too large to be in metres. Motion for a simulator is in metres, with Z up.
    is_from_fbx: bool,
    /// Metres in one of the file's units.
    scale: f32,
    up: UpAxis,
}

impl Tree {
    /// Reads `skeleton_tree`, in which `up` points up.
    fn read(tree: Item, up: UpAxis, context: &mut Context) -> Result<Self> {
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
        let mut scale = 1.0;
        if is_from_fbx {
            let names: Vec<&str> = names.iter().map(String::as_str).collect();
            let cause =
                "its skeleton is too large to be in metres, as in a file not yet retargeted";
            let note = |_, units: &str| Some(format!("{cause}; inferred {units}"));
            scale = choose_scale(span(&bones), &names, context, note) as f32;
        }
        let body = |&column: &usize| {
            let name = names[column].clone();
            let parent = parent(column);
            let pos = parent.map_or(Vec3::ZERO, |_| z_up(up, offsets[column] * scale));
            let joints = parent.map(|_| Joint::ball(&name)).into_iter().collect();
            Body { name, parent, pos, rot: Quat::IDENTITY, com: None, joints }
        };
        let skeleton = Skeleton::new("poselib", columns.iter().map(body).collect())?;
        Ok(Self { skeleton, columns, is_from_fbx, scale, up })
    }

    /// If `robot` has the same bodies on the same parents: for each of its bodies, the index of the
    /// file's body, and the most that an offset differs by.
    fn compare(&self, robot: &Skeleton) -> Option<(Vec<usize>, f32)> {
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
