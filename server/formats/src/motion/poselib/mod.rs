//! poselib's `SkeletonMotion` and `SkeletonState`, as ASE, CALM and IsaacGymEnvs keep them.

mod tree;

use std::sync::Arc;

use glam::{Quat, Vec3};
use motiondeck_shared::motion::{Motion, Track};
use motiondeck_shared::query::QuatOrder;
use motiondeck_shared::rotation::is_plausible;
use motiondeck_shared::skeleton::Skeleton;

use self::tree::Tree;
use super::human::{POSE_FPS, Poser};
use super::{Reading, SourceClip};
use crate::UpAxis;
use crate::axes::{rotation_z_up, z_up};
use crate::container::Contents;
use crate::error::{Flag, Result, bail, message};
use crate::fit::{self, Known};
use crate::record::{Floats, Item};

/// Metres by which a robot's bone may differ from the file's: in silence, and at all. Beyond the
/// second it has another rest pose, on which the same rotations are another motion.
const SAME_BONE: f32 = 1e-3;
const LIKE_BONE: f32 = 0.15;

pub fn read(contents: &Contents, reading: &mut Reading) -> Result<bool> {
    let Contents::Data(document) = contents else { return Ok(false) };
    let file = document.root();
    let Some(tree) = file.field("skeleton_tree").filter(|_| file.has("rotation")) else {
        return Ok(false);
    };
    let read = |up, reading: &mut Reading| -> Result<_> {
        let tree = Tree::read(tree, up, reading)?;
        Ok((poses(file, &tree)?, tree))
    };
    let (mut tracks, mut tree) = read(UpAxis::Z, reading)?;
    if tree.is_from_fbx {
        let up = up_axis(&tracks, reading);
        if up != UpAxis::Z {
            (tracks, tree) = read(up, reading)?;
        }
    }
    let frames = tracks[0].pos.len();
    let fps = match file.scalar("fps")? {
        None if frames == 1 => reading.options.fps.unwrap_or(POSE_FPS),
        stored => reading.fps(stored)?,
    };

    let Target { skeleton, robot, sources } = Target::choose(&tree, reading);
    let mut poser = Poser::new(&skeleton, frames);
    for frame in 0..frames {
        poser.push(tracks[0].pos[frame], |body| Some(tracks[sources[body]].rot[frame]));
    }
    let mut motion = Motion { fps, ..poser.finish(&mut reading.notes) };
    if reading.options.layout.keeps_bodies() {
        add_velocities(file, &tree, &mut tracks)?;
        motion.recorded.bodies =
            sources.iter().map(|&at| std::mem::take(&mut tracks[at])).collect();
    }
    let mut clip = SourceClip { skeleton, robot, motion, weight: None };
    if !tree.is_from_fbx {
        let known = Known { quat: Some(QuatOrder::Xyzw), scale: Some(1.0), ..Known::default() };
        clip = fit::upright(clip, known, reading)?;
    }
    reading.emit_only(clip)
}

/// The skeleton that a file plays on.
struct Target {
    skeleton: Arc<Skeleton>,
    robot: Option<usize>,
    /// For each body, which of the file's own skeleton it is.
    sources: Vec<usize>,
}

impl Target {
    /// The robot with the file's bodies and the nearest bones, or else the file's own.
    fn choose(tree: &Tree, reading: &mut Reading) -> Self {
        let robots = reading.options.robots;
        let alike =
            (0..robots.len()).filter_map(|at| Some((at, tree.compare(&robots[at].skeleton)?)));
        if let Some((robot, (sources, gap))) = alike.min_by(|(_, a), (_, b)| a.1.total_cmp(&b.1)) {
            let skeleton = robots[robot].with_balls.clone();
            let differ = format!("its bones differ from those of `{}`", skeleton.name());
            if gap > LIKE_BONE {
                reading.notes.add(message!(
                    "{differ} by over {LIKE_BONE} m, so it plays on its own skeleton; pass the \
                     model that it was made for with {}",
                    Flag::Robot
                ));
            } else {
                if gap > SAME_BONE && !reading.options.layout.keeps_bodies() {
                    reading.notes.add(message!(
                        "{differ}; used the robot's, and {} keeps the file's",
                        Flag::Layout.text("bodies")
                    ));
                }
                return Self { skeleton, robot: Some(robot), sources };
            }
        }
        let sources = (0..tree.columns.len()).collect();
        Self { skeleton: tree.skeleton.clone().into(), robot: None, sources }
    }
}

/// Each body's place and rotation in the world, in at least one frame.
fn poses(file: Item, tree: &Tree) -> Result<Vec<Track>> {
    let count = tree.columns.len();
    // A `SkeletonState` has no axis of time.
    let rotation = file.field("rotation").map(|field| field.field("arr").unwrap_or(field));
    let skipped = usize::from(rotation.and_then(Item::shape).is_some_and(|shape| shape.len() == 2));
    let rotations = floats(file, "rotation", &[None, Some(count), Some(4)][skipped..])?;
    let rotations = rotations.quats(QuatOrder::Xyzw);
    let frames = rotations.len() / count;
    if frames == 0 {
        bail!("`rotation` is empty, so there are no frames; export it again");
    }
    if let Some(at) = rotations.iter().position(|&rotation| !is_plausible(rotation)) {
        bail!("`rotation` is not of unit length in frame {}; repair or remove it", at / count);
    }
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
                parent
                    .pos
                    .iter()
                    .zip(&parent.rot)
                    .map(|(&pos, &rot)| pos + rot * body.pos)
                    .collect()
            }
        };
        tracks.push(Track { pos, rot, ..Track::default() });
    }
    Ok(tracks)
}

/// Whether it is far longer along Y than along Z, over all its frames. Spread arms are not.
fn stands_along_y(tracks: &[Track]) -> bool {
    let size = |frame: usize| {
        let places = || tracks.iter().map(|track| track.pos[frame]);
        places().fold(Vec3::NEG_INFINITY, Vec3::max) - places().fold(Vec3::INFINITY, Vec3::min)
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

/// An array, which poselib wraps in a dict with its type.
fn floats(dict: Item, key: &str, shape: &[Option<usize>]) -> Result<Floats> {
    match dict.field(key).filter(|wrapper| wrapper.has("arr")) {
        Some(wrapper) => wrapper.floats("arr", shape).map_err(|error| error.at(format!("`{key}`"))),
        None => dict.floats(key, shape),
    }
}

/// The axis that points up in a file that was not yet retargeted, given its tracks as they are.
fn up_axis(tracks: &[Track], reading: &mut Reading) -> UpAxis {
    let inferred = if stands_along_y(tracks) { UpAxis::Y } else { UpAxis::Z };
    if let Some(given) = reading.options.up
        && reading.weigh(Flag::Up, given == inferred, format!("{inferred:?} is up"))
    {
        return given;
    }
    reading
        .notes
        .add(message!("it declares no up axis; inferred {inferred:?} ({} sets it)", Flag::Up));
    inferred
}
