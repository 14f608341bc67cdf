//! DeepMimic's motions: JSON rows of a duration, the root and each joint, with Y up.

mod character;
mod humanoid;
mod timing;

use glam::{Quat, Vec3};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Reading, SourceClip};
use crate::axes::{rotation_z_up, z_up};
use crate::container::Contents;
use crate::error::{Error, Flag, Result, bail, message, quote};
use crate::fit::robots;
use crate::{Model, UpAxis, json};

/// DeepMimic's Z, about which all its hinges turn.
const HINGE_AXIS: Vec3 = Vec3::NEG_Y;
const NOT_MOTION: &str = "it is JSON with no `Frames`, so not a DeepMimic motion";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct File {
    frames: Option<Vec<Vec<f64>>>,
    r#loop: Option<Loop>,
    skeleton: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`Loop` is not \"wrap\" or \"none\"")]
enum Loop {
    Flag(bool),
    Mode(String),
}

pub fn read(contents: &Contents, reading: &mut Reading) -> Result<bool> {
    let Contents::Text(text) = contents else { return Ok(false) };
    let Some(file) = parse(text)? else { return Ok(false) };
    let rows = match file.frames {
        Some(rows) => rows,
        None if file.skeleton.is_some() => {
            return Err(Error::NoMotion(message!(
                "it is a DeepMimic character; pass it with {}",
                Flag::Robot
            )));
        }
        None => return Err(Error::NoMotion(NOT_MOTION.into())),
    };
    let Some(width) = rows.first().map(Vec::len) else {
        bail!("`Frames` is empty; export it again");
    };
    if let Some(frame) = rows.iter().position(|row| row.len() != width) {
        bail!(
            "frame {frame} has {} numbers and the first has {width}; repair or remove that frame",
            rows[frame].len()
        );
    }

    let robot = choose(reading.options.robots, width)?;
    let skeleton = reading.options.robots[robot].with_balls.clone();
    let mut motion = match humanoid::Humanoid::new(&skeleton) {
        Some(humanoid) => humanoid.motion(&rows, &mut reading.notes)?,
        None => character::motion(&reading.options.robots[robot], &rows)?,
    };
    motion.looping = loops(file.r#loop, reading)?;
    let durations: Vec<f64> = rows.iter().map(|row| row[0]).collect();
    let motion = timing::evenly(motion, &skeleton, &durations, reading)?;
    reading.took_if(Flag::Up, reading.options.up == Some(UpAxis::Y));
    reading.took_if(Flag::Scale, reading.options.scale == Some(1.0));
    reading.emit_only(SourceClip { skeleton, robot: Some(robot), motion, weight: None })
}

/// `None` for text that is not a JSON object.
fn parse(text: &str) -> Result<Option<File>> {
    let Some(strict) = json::strict_object(text) else { return Ok(None) };
    serde_json::from_str(&strict).map(Some).map_err(|error| {
        if ["\"Frames\"", "\"Loop\""].iter().any(|key| text.contains(key)) {
            Error::format(format!("it is not a sound DeepMimic motion: {error}; mend it there"))
        } else {
            Error::NoMotion(NOT_MOTION.into())
        }
    })
}

/// The character whose rows are this wide, or else an MJCF humanoid.
fn choose(robots: &[Model], width: usize) -> Result<usize> {
    let is_humanoid = |robot: &Model| humanoid::Humanoid::new(&robot.with_balls).is_some();
    let fitting: Vec<usize> = (0..robots.len())
        .filter(|&at| !is_humanoid(&robots[at]) && character::fits(&robots[at], width))
        .filter(|&at| robots[..at].iter().all(|other| other.skeleton != robots[at].skeleton))
        .collect();
    if !fitting.is_empty() {
        return robots::only(robots, &fitting);
    }
    // Such humanoids differ in rest pose, but the motion is the same on each.
    match robots.iter().position(is_humanoid).filter(|_| width == humanoid::WIDTH) {
        Some(robot) => Ok(robot),
        None => bail!(
            "it is a DeepMimic motion with {width} numbers a frame, and no robot given has those \
             joints; pass its character file, such as humanoid3d.txt, with {}",
            Flag::Robot
        ),
    }
}

fn loops(mode: Option<Loop>, reading: &mut Reading) -> Result<bool> {
    match mode {
        None => Ok(false),
        Some(Loop::Flag(loops)) => Ok(loops),
        Some(Loop::Mode(mode)) => match mode.trim().to_lowercase().as_str() {
            "wrap" => Ok(true),
            "none" => Ok(false),
            "mirror" => {
                reading.notes.add("`Loop` is `mirror`; read the half that is stored, with no loop");
                Ok(false)
            }
            _ => bail!("`Loop` is {}; make it `wrap` or `none`", quote(&mode)),
        },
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

    /// Clips that were edited by hand are well off unit length.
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
