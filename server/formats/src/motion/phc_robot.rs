//! PHC's robot motions, which ASAP, H2O, PBHC and SONIC write too: a dict from name to clip.
//!
//! A clip stores its pose twice. The trainers read `pose_aa`, so that rules here as well.

use glam::{DQuat, DVec3};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::skeleton::{Joint, Skeleton};

use super::{Reading, SourceClip};
use crate::container::Contents;
use crate::error::{Result, bail};
use crate::record::Item;
use crate::{Model, robots};

/// In radians. Well above the rounding of float32, and below what the eye can see.
const TOLERANCE: f64 = 1e-3;

pub fn read(contents: &Contents, reading: &mut Reading) -> Result<bool> {
    let Contents::Data(document) = contents else { return Ok(false) };
    let root = document.root();
    let entries: Vec<(Option<Item>, Item)> = match root.entries() {
        _ if is_clip(root) => vec![(None, root)],
        Some(entries) => entries.map(|(key, clip)| (Some(key), clip)).collect(),
        None => Vec::new(),
    };
    if !entries.iter().any(|&(_, clip)| is_clip(clip)) {
        return Ok(false);
    }

    for &(key, clip) in &entries {
        let key = key.map_or(Ok(String::new()), clip_name)?;
        let clip = read_clip(clip, reading);
        reading.emit(&key, clip)?;
    }
    Ok(true)
}

fn is_clip(item: Item) -> bool {
    item.field("pose_aa").is_some() && item.field("dof").is_some()
}

fn clip_name(key: Item) -> Result<String> {
    match (key.text(), key.number()) {
        (Some(name), _) => Ok(name.into()),
        (_, Some(number)) => Ok(number.to_string()),
        _ => bail!("a clip's key is {}; name clips with strings", key.describe()),
    }
}

fn read_clip(clip: Item, reading: &mut Reading) -> Result<SourceClip> {
    let (options, notes) = (reading.options, &mut reading.notes);
    if clip.entries().is_none() {
        bail!("it is {}, not a dict of arrays; remove it from the file", clip.describe());
    }
    let pose = Pose::read(clip)?;
    let frames = Some(pose.frames);
    let root_pos = clip.doubles("root_trans_offset", &[frames, Some(3)])?.values;
    let dof = clip.doubles("dof", &[frames, None])?;
    let robot = pose.robot(dof.shape[1], options.robots)?;

    let root_rot: Vec<DQuat> = pose.frames().map(|rows| DQuat::from_scaled_axis(rows[0])).collect();
    let axes = axes(&options.robots[robot].skeleton);
    let angles = pose
        .frames()
        .flat_map(|rows| rows[1..].iter().zip(&axes).map(|(row, axis)| row.dot(*axis)));
    let dof_pos: Vec<f32> = angles.map(|angle| angle as f32).collect();

    let same_angle = |(&ours, theirs): (&f32, f64)| (f64::from(ours) - theirs).abs() <= TOLERANCE;
    if !dof_pos.iter().zip(dof.values).all(same_angle) {
        notes.add("`dof` disagrees with `pose_aa`; used `pose_aa`, as PHC and ASAP do");
    }
    if clip.has("root_rot") && !same_rotations(clip, &root_rot) {
        notes.add("`root_rot` disagrees with `pose_aa`; used `pose_aa`, as PHC and ASAP do");
    }
    let motion = Motion {
        fps: fps(clip, reading)?,
        root_pos: vectors(&root_pos).map(DVec3::as_vec3).collect(),
        root_rot: root_rot.into_iter().map(DQuat::as_quat).collect(),
        dof_pos,
        ..Motion::default()
    };
    Ok(SourceClip { skeleton: options.robots[robot].skeleton.clone(), robot: Some(robot), motion })
}

/// `pose_aa`: in each frame the root's rotation vector, then each joint's axis times its angle,
/// then any rows for bodies that exist only in the trainer's configuration.
struct Pose {
    frames: usize,
    rows_per_frame: usize,
    rows: Vec<DVec3>,
}

impl Pose {
    fn read(clip: Item) -> Result<Self> {
        let pose = clip.doubles("pose_aa", &[None, None, Some(3)])?;
        let shape = pose.shape;
        if shape.contains(&0) {
            bail!("`pose_aa` is empty, so there are no frames; remove the clip");
        }
        let rows = vectors(&pose.values).collect();
        Ok(Self { frames: shape[0], rows_per_frame: shape[1], rows })
    }

    fn frames(&self) -> impl Iterator<Item = &[DVec3]> {
        self.rows.chunks_exact(self.rows_per_frame)
    }

    /// The robot with this many joints, all of which turn about the axes that the rows do.
    fn robot(&self, dofs: usize, robots: &[Model]) -> Result<usize> {
        if self.rows_per_frame <= dofs {
            bail!(
                "`pose_aa` has {} rows a frame, too few for the root and the {dofs} joints of \
                 `dof`; export it again with a row for each",
                self.rows_per_frame
            );
        }
        let evidence = format!("its `dof` has {dofs} joints");
        let mut fitting = robots::with_dofs(robots, dofs, &evidence)?;
        let mut misfits = Vec::new();
        fitting.retain(|&index| {
            let joint = self.joint_off_axis(&robots[index].skeleton);
            misfits.extend(
                joint.map(|joint| format!("`{joint}` of `{}`", robots[index].skeleton.name())),
            );
            joint.is_none()
        });
        if fitting.is_empty() {
            bail!(
                "`pose_aa` turns joint {} about another axis than the model's; pass the robot \
                 that it was made for with --robot",
                misfits.join(" and ")
            );
        }
        robots::only(robots, &fitting)
    }

    fn joint_off_axis<'a>(&self, robot: &'a Skeleton) -> Option<&'a str> {
        let is_off = |(dof, axis): (usize, DVec3)| {
            self.frames().any(|rows| rows[1 + dof].cross(axis).length_squared() > TOLERANCE.powi(2))
        };
        robot.dof_names().nth(axes(robot).into_iter().enumerate().position(is_off)?)
    }
}

fn axes(robot: &Skeleton) -> Vec<DVec3> {
    let axis = |joint: &Joint| match joint {
        Joint::Hinge { axis, .. } => axis.as_dvec3(),
        _ => DVec3::ZERO,
    };
    robot.joints().map(axis).collect()
}

fn vectors(values: &[f64]) -> impl Iterator<Item = DVec3> {
    values.chunks_exact(3).map(DVec3::from_slice)
}

fn same_rotations(clip: Item, rotations: &[DQuat]) -> bool {
    let same = |(xyzw, ours): (&[f64], &DQuat)| {
        DQuat::from_slice(xyzw).normalize().dot(*ours).abs() >= (TOLERANCE / 2.0).cos()
    };
    let stored = clip.doubles("root_rot", &[Some(rotations.len()), Some(4)]);
    stored.is_ok_and(|array| array.values.chunks_exact(4).zip(rotations).all(same))
}

fn fps(clip: Item, reading: &mut Reading) -> Result<f64> {
    let stored = clip.field("fps").map(|stored| match stored.number() {
        Some(fps) => Ok(fps),
        None => bail!("`fps` is {}; save it as a number", stored.describe()),
    });
    reading.fps(stored.transpose()?)
}
