//! DeepMimic's motions: JSON rows of a duration, the root and each joint, with Y up.

use glam::{Quat, Vec3};
use motiondeck_shared::motion::{FPS_RANGE, Motion};
use motiondeck_shared::rotation::log;
use motiondeck_shared::skeleton::{Joint, Skeleton};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::frame_width;
use crate::axes::{rotation_z_up, z_up};
use crate::context::Context;
use crate::error::{Error, Flag, Notes, Result, bail, invalid, message, quote};
use crate::fit::robots;
use crate::human::{JointSolver, POSE_FPS, rate_of};
use crate::{Model, SourceClip, UpAxis, text};

/// DeepMimic's Z, about which all its hinges turn.
const HINGE_AXIS: Vec3 = Vec3::NEG_Y;
const NOT_MOTION: &str = "it is JSON with no `Frames`, so not a DeepMimic motion";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct File {
    frames: Option<Vec<Vec<f64>>>,
    r#loop: Option<Value>,
    skeleton: Option<IgnoredAny>,
}

pub fn read(text: &str, context: &mut Context) -> Result<Option<SourceClip>> {
    if !text::is_json_object(text) {
        return Ok(None);
    }
    let file: File = text::parse_json(text).map_err(|error| {
        if ["\"Frames\"", "\"Loop\""].iter().any(|key| text.contains(key)) {
            invalid!("it is not a sound DeepMimic motion: {error}; mend it there")
        } else {
            Error::NoMotion(NOT_MOTION.into())
        }
    })?;
    let Some(rows) = file.frames else {
        let character = message!("it is a DeepMimic character; pass it with {}", Flag::Robot);
        return Err(Error::NoMotion(file.skeleton.map_or(NOT_MOTION.into(), |_| character)));
    };
    let width = frame_width(&rows)?;
    let robot = choose(context.options.robots, width)?;
    let skeleton = context.options.robots[robot].with_balls.clone();
    let mut motion = match humanoid_sources(&skeleton) {
        Some(sources) => humanoid_motion(&skeleton, &sources, &rows, &mut context.notes)?,
        None => character_motion(&context.options.robots[robot], &rows)?,
    };
    motion.looping = loops(file.r#loop, &mut context.notes)?;
    let durations: Vec<f64> = rows.iter().map(|row| row[0]).collect();
    let motion = with_even_rate(motion, &skeleton, &durations, context)?;
    context.took_if(Flag::Up, context.options.up == Some(UpAxis::Y));
    context.took_if(Flag::Scale, context.options.scale == Some(1.0));
    Ok(Some(SourceClip { skeleton, robot: Some(robot), motion, weight: None }))
}

/// The character whose rows are this wide, or else an MJCF humanoid.
fn choose(robots: &[Model], width: usize) -> Result<usize> {
    let is_humanoid = |robot: &Model| humanoid_sources(&robot.with_balls).is_some();
    let fitting: Vec<usize> = (0..robots.len())
        .filter(|&at| !is_humanoid(&robots[at]) && is_character(&robots[at], width))
        .filter(|&at| robots[..at].iter().all(|other| other.skeleton != robots[at].skeleton))
        .collect();
    if !fitting.is_empty() {
        return robots::only(robots, &fitting);
    }
    // Such humanoids differ in rest pose, but the motion is the same on each.
    match robots.iter().position(is_humanoid).filter(|_| width == HUMANOID_WIDTH) {
        Some(robot) => Ok(robot),
        None => bail!(
            "it is a DeepMimic motion with {width} numbers a frame, and no robot given has those \
             joints; pass its character file, such as humanoid3d.txt, with {}",
            Flag::Robot
        ),
    }
}

fn loops(mode: Option<Value>, notes: &mut Notes) -> Result<bool> {
    let Some(mode) = mode else { return Ok(false) };
    let mode = mode.as_str().map_or(mode.to_string(), String::from);
    match mode.trim().to_lowercase().as_str() {
        "wrap" | "true" => Ok(true),
        "none" | "false" => Ok(false),
        "mirror" => {
            notes.add("`Loop` is `mirror`; read the half that is stored, with no loop");
            Ok(false)
        }
        _ => bail!("`Loop` is {}; make it `wrap` or `none`", quote(&mode)),
    }
}

/// What is left of a row after its duration. Reading past the end is a bug.
struct Cells<'a> {
    frame: usize,
    rest: &'a [f64],
}

impl<'a> Cells<'a> {
    fn of(rows: &'a [Vec<f64>]) -> impl Iterator<Item = Self> {
        rows.iter().enumerate().map(|(frame, row)| Self { frame, rest: &row[1..] })
    }

    fn take<const N: usize>(&mut self) -> [f32; N] {
        let taken;
        (taken, self.rest) = self.rest.split_at(N);
        std::array::from_fn(|index| taken[index] as f32)
    }

    fn position(&mut self) -> Vec3 {
        z_up(UpAxis::Y, self.take().into())
    }

    /// Takes a quaternion and normalises it, since those edited by hand are well off unit length.
    fn rotation(&mut self) -> Result<Quat> {
        let [w, x, y, z] = self.take();
        let rotation = Quat::from_xyzw(x, y, z, w);
        if !(0.5..=2.0).contains(&rotation.length()) {
            bail!(
                "frame {} has [{w}, {x}, {y}, {z}] where the robot needs a quaternion; repair that \
                 frame, or pass the character that it was made for with {}",
                self.frame,
                Flag::Robot
            );
        }
        Ok(rotation_z_up(UpAxis::Y, rotation.normalize()))
    }
}

/// The columns before a row's joints: a duration, a position and a quaternion.
const BEFORE_JOINTS: usize = 8;

/// Whether the robot is a DeepMimic character whose rows are this wide.
fn is_character(robot: &Model, width: usize) -> bool {
    let skeleton = &robot.skeleton;
    let balls = skeleton.balls().count();
    // Another robot may have the right number by chance, but a character's hinges share an axis.
    let is_deepmimics = |joint: &Joint| match joint {
        Joint::Hinge { axis, .. } => *axis == HINGE_AXIS,
        other => matches!(other, Joint::Ball { .. }),
    };
    skeleton.joints().all(is_deepmimics)
        && robot.with_balls == *skeleton
        && width == BEFORE_JOINTS + skeleton.dof_count() + balls
}

/// Reads rows for the character that they were made for, whose joints they list in its file's
/// order.
fn character_motion(robot: &Model, rows: &[Vec<f64>]) -> Result<Motion> {
    let bodies = robot.skeleton.bodies();
    let mut motion = Motion::default();
    let mut dofs_by_body = vec![Vec::new(); bodies.len()];
    for mut cells in Cells::of(rows) {
        motion.root_pos.push(cells.position());
        motion.root_rot.push(cells.rotation()?);
        for &body in &robot.listed_order {
            let dofs = &mut dofs_by_body[body];
            for joint in &bodies[body].joints {
                match joint {
                    Joint::Ball { .. } => dofs.extend(log(cells.rotation()?).to_array()),
                    _ => dofs.extend(cells.take::<1>()),
                }
            }
        }
        dofs_by_body.iter_mut().for_each(|dofs| motion.dof_pos.append(dofs));
    }
    Ok(motion)
}

/// The length of a row of `humanoid3d`.
const HUMANOID_WIDTH: usize = 44;

#[derive(Clone, Copy, PartialEq)]
enum Encoding {
    Quaternion,
    Angle,
}

/// The MJCF's name for each body that a row turns, in the row's order, and its parent here.
const BODIES: [(&str, Option<usize>, Encoding); 13] = [
    ("pelvis", None, Encoding::Quaternion),
    ("torso", Some(0), Encoding::Quaternion),
    ("head", Some(1), Encoding::Quaternion),
    ("right_thigh", Some(0), Encoding::Quaternion),
    ("right_shin", Some(3), Encoding::Angle),
    ("right_foot", Some(4), Encoding::Quaternion),
    ("right_upper_arm", Some(1), Encoding::Quaternion),
    ("right_lower_arm", Some(6), Encoding::Angle),
    ("left_thigh", Some(0), Encoding::Quaternion),
    ("left_shin", Some(8), Encoding::Angle),
    ("left_foot", Some(9), Encoding::Quaternion),
    ("left_upper_arm", Some(1), Encoding::Quaternion),
    ("left_lower_arm", Some(11), Encoding::Angle),
];

/// For each body, which of [`BODIES`] it is, if the skeleton is the MJCF humanoid that ASE and
/// MimicKit made from `humanoid3d`.
fn humanoid_sources(skeleton: &Skeleton) -> Option<Vec<Option<usize>>> {
    let source = |name| BODIES.iter().position(|&(known, ..)| known == name);
    let sources: Vec<Option<usize>> = skeleton.body_names().map(source).collect();
    (sources[0] == Some(0) && sources.iter().flatten().count() == BODIES.len()).then_some(sources)
}

/// Reads rows of [`HUMANOID_WIDTH`] numbers for that humanoid.
fn humanoid_motion(
    skeleton: &Skeleton,
    sources: &[Option<usize>],
    rows: &[Vec<f64>],
    notes: &mut Notes,
) -> Result<Motion> {
    // The turns that make the limbs hang down at rest, as DeepMimic's do and MimicKit's arms do not.
    let mut lowered = [Quat::IDENTITY; BODIES.len()];
    for (body, &source) in skeleton.bodies().iter().zip(sources) {
        if let Some(lower) = source
            && let (_, Some(upper), Encoding::Angle) = BODIES[lower]
        {
            lowered[upper] =
                Quat::from_rotation_arc(body.pos.normalize_or(Vec3::NEG_Z), Vec3::NEG_Z);
            lowered[lower] = lowered[upper];
        }
    }
    let mut solver = JointSolver::new(skeleton, rows.len());
    for mut cells in Cells::of(rows) {
        let root_pos = cells.position();
        let mut world = [Quat::IDENTITY; BODIES.len()];
        for (index, &(_, parent, encoding)) in BODIES.iter().enumerate() {
            let turn = match encoding {
                Encoding::Quaternion => cells.rotation()?,
                Encoding::Angle => Quat::from_axis_angle(HINGE_AXIS, cells.take::<1>()[0]),
            };
            world[index] = parent.map_or(turn, |parent| world[parent] * turn);
        }
        solver.push(root_pos, |body| sources[body].map(|at| world[at] * lowered[at]));
    }
    Ok(solver.finish(notes))
}

/// Retiming follows the shortest frame up to this rate, or up to the usual frame's if higher.
const FINE_ENOUGH_FPS: f64 = 120.0;
/// The most frames that retiming makes of each in the file, on average.
const MAX_GROWTH: f64 = 256.0;

/// Gives the motion a frame rate, and new frames if its own are too uneven for one.
fn with_even_rate(
    motion: Motion,
    skeleton: &Skeleton,
    durations: &[f64],
    context: &mut Context,
) -> Result<Motion> {
    // The last frame's duration leads nowhere, and DeepMimic ignores it too.
    let steps = &durations[..durations.len() - 1];
    if let Some(frame) =
        steps.iter().position(|step| !(0.0..=1.0 / FPS_RANGE.start()).contains(step))
    {
        bail!("frame {frame} lasts {} s; repair or remove that frame", steps[frame]);
    }
    let mut sorted: Vec<f64> = steps.iter().copied().filter(|&step| step > 0.0).collect();
    sorted.sort_by(f64::total_cmp);
    let Some(&usual) = sorted.get(sorted.len() / 2) else {
        let fps = match durations {
            [0.0] => context.options.fps.unwrap_or(POSE_FPS),
            [only] => context.fps(Some(rate_of(*only)))?,
            _ => context.fps(None)?,
        };
        return Ok(Motion { fps, ..motion });
    };

    let mut times = vec![0.0];
    for (frame, step) in steps.iter().enumerate() {
        times.push(times[frame] + step);
    }
    let count = steps.len() as f64;
    let total = times[steps.len()];
    // How far, in frames, any frame is from where this step would put it.
    let drift = |step: f64| {
        let gaps = times.iter().enumerate().map(|(frame, time)| (time / step - frame as f64).abs());
        gaps.fold(0.0, f64::max)
    };
    let step = if drift(total / count) < 0.05 {
        total / count
    } else if drift(usual) < 1.0 && (usual * count / total - 1.0).abs() < 0.01 {
        context.notes.add(
            "a few frames last longer or shorter than the rest; played all at the usual rate, \
             which moves none by a whole frame",
        );
        usual
    } else {
        let step = sorted[0].max(usual.min(1.0 / FINE_ENOUGH_FPS));
        let steps = (total / step).round().clamp(1.0, MAX_GROWTH * count) as usize;
        context.notes.add("its frames last different times; retimed it to an even rate");
        let fps = context.fps(Some(steps as f64 / total))?;
        let frames = (0..=steps).map(|step| frame_at(total * (step as f64 / steps as f64), &times));
        return Ok(Motion { fps, ..motion.at_frames(skeleton, frames) });
    };
    Ok(Motion { fps: context.fps(Some(rate_of(step)))?, ..motion })
}

/// The fractional frame at `time`, in a motion whose frames are at `times`.
fn frame_at(time: f64, times: &[f64]) -> f64 {
    let early = times.partition_point(|&start| start <= time) - 1;
    let share = |late: &f64| (time - times[early]) / (late - times[early]);
    early as f64 + times.get(early + 1).map_or(0.0, share)
}
