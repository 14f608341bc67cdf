//! Formats that hold only a root pose and joint values, and differ in their keys: PHUMA, PyRoki,
//! `base_pos_w`, MuJoCo's `qpos`, and whatever `--keys` names. A file is one clip or a dict of clips.

use glam::{Quat, Vec3};
use motiondeck_shared::query::QuatOrder;

use super::{Reading, SourceClip, named_clips};
use crate::container::Contents;
use crate::error::{Flag, Result, bail, quote};
use crate::fit::{self, Habit, Habits, Names, Stored};
use crate::record::{Floats, Item};
use crate::{JointOrder, Keys};

/// A root's position and quaternion.
pub const ROOT_COLUMNS: usize = 7;
const RATE_KEYS: [&str; 5] = ["fps", "framerate", "frame_rate", "frequency", "mocap_framerate"];

pub fn read_phuma(contents: &Contents, reading: &mut Reading) -> Result<bool> {
    let habits = habits(Habit::Usually(QuatOrder::Xyzw), Habit::Usually(JointOrder::Mjcf));
    read_parts(contents, ["root_trans", "root_ori", "dof_pos"], habits, reading)
}

pub fn read_pyroki(contents: &Contents, reading: &mut Reading) -> Result<bool> {
    let habits = habits(Habit::Always(QuatOrder::Wxyz), Habit::Usually(JointOrder::Mjcf));
    read_parts(contents, ["base_frame_pos", "base_frame_wxyz", "joint_angles"], habits, reading)
}

pub fn read_base_pos_w(contents: &Contents, reading: &mut Reading) -> Result<bool> {
    let habits = habits(Habit::Usually(QuatOrder::Wxyz), Habit::Perhaps(JointOrder::Mjcf));
    read_parts(contents, ["base_pos_w", "base_quat_w", "joint_pos"], habits, reading)
}

/// Reads an array under the key `qpos`, or a file that is one such array.
pub fn read_qpos(contents: &Contents, reading: &mut Reading) -> Result<bool> {
    let Contents::Data(document) = contents else { return Ok(false) };
    let file = document.root();
    let is_table = |shape: Vec<usize>| shape.len() == 2 && shape[0] > 0 && shape[1] >= ROOT_COLUMNS;
    if !file.shape().is_some_and(is_table) {
        return read_rows(file, "qpos", reading);
    }
    // A bare array may hold anything, so it is a motion only if it has a quaternion in its place.
    let rows = file.own_floats(&[None, None])?;
    let Some(root) = root_of(&rows) else { return Ok(false) };
    let habits = habits(Habit::Perhaps(QuatOrder::Wxyz), Habit::Perhaps(JointOrder::Mjcf));
    let clip = clip(file, root, rows.columns_from(ROOT_COLUMNS), habits, reading)?;
    reading.emit_only(clip)
}

/// Reads a file that has the keys that `--keys` names.
pub fn read_given_keys(contents: &Contents, reading: &mut Reading) -> Result<bool> {
    let is_read = match (reading.options.keys, contents) {
        (Some(Keys::Qpos(key)), Contents::Data(document)) => {
            read_rows(document.root(), key, reading)?
        }
        (Some(Keys::Parts { root_pos, root_rot, dof_pos }), _) => {
            let quat = match root_rot.to_lowercase() {
                key if key.contains("wxyz") => Habit::Always(QuatOrder::Wxyz),
                key if key.contains("xyzw") => Habit::Always(QuatOrder::Xyzw),
                _ => Habit::Perhaps(QuatOrder::Xyzw),
            };
            let habits = habits(quat, Habit::Perhaps(JointOrder::Mjcf));
            read_parts(contents, [root_pos, root_rot, dof_pos], habits, reading)?
        }
        _ => false,
    };
    if is_read {
        reading.took(Flag::Keys);
    }
    Ok(is_read)
}

/// The root's position and four numbers in each row, if rows start with a position and a unit
/// quaternion. Drake, and so OmniRetarget's `qpos`, has the quaternion first.
pub fn root_of(table: &Floats) -> Option<(Vec<Vec3>, Vec<Quat>)> {
    let columns = Some(table.shape[1]).filter(|&columns| columns >= ROOT_COLUMNS)?;
    let rows = || table.values.chunks_exact(columns);
    let holds_quaternions = |at: usize| {
        let is_unit = |row: &&[f32]| (Quat::from_slice(&row[at..]).length() - 1.0).abs() < 0.02;
        // A few bad frames are for a later check to name.
        10 * rows().filter(is_unit).count() >= 9 * rows().len()
    };
    let (pos, rot) = [(0, 3), (4, 0)].into_iter().find(|&(_, rot)| holds_quaternions(rot))?;
    Some(rows().map(|row| (Vec3::from_slice(&row[pos..]), Quat::from_slice(&row[rot..]))).unzip())
}

pub fn habits(quat: Habit<QuatOrder>, joint_order: Habit<JointOrder>) -> Habits {
    Habits { quat, joint_order, balls: false, is_scene: false }
}

/// Reads clips that keep the root's position, its quaternion and the joints under three keys.
fn read_parts(
    contents: &Contents,
    keys: [&str; 3],
    habits: Habits,
    reading: &mut Reading,
) -> Result<bool> {
    let Contents::Data(document) = contents else { return Ok(false) };
    let [root_pos, root_rot, dof_pos] = keys;
    let read = |record: Item, reading: &mut Reading| {
        let dof_pos = record.floats(dof_pos, &[None, None])?;
        let frames = Some(dof_pos.shape[0]);
        let pos = record.floats(root_pos, &[frames, Some(3)])?.vectors();
        // `Stored` takes the four numbers as they come.
        let rot = record.floats(root_rot, &[frames, Some(4)])?.quats(QuatOrder::Xyzw);
        let quat = fit::stated_quat(record)?.map_or(habits.quat, Habit::Stated);
        clip(record, (pos, rot), dof_pos, Habits { quat, ..habits }, reading)
    };
    named_clips::emit(document.root(), |it| keys.iter().all(|key| it.has(key)), read, reading)
}

/// Reads clips that keep rows of MuJoCo's `qpos` under one key.
fn read_rows(file: Item, key: &str, reading: &mut Reading) -> Result<bool> {
    let read = |record: Item, reading: &mut Reading| {
        let rows = record.floats(key, &[None, None])?;
        let Some(root) = root_of(&rows) else {
            bail!(
                "the rows of {} do not start with a root position and a unit quaternion; save the \
                 `qpos` of a model whose root has a free joint",
                quote(key)
            );
        };
        let habits = habits(Habit::Usually(QuatOrder::Wxyz), Habit::Usually(JointOrder::Mjcf));
        clip(record, root, rows.columns_from(ROOT_COLUMNS), habits, reading)
    };
    named_clips::emit(file, |it| it.has(key), read, reading)
}

fn clip(
    record: Item,
    root: (Vec<Vec3>, Vec<Quat>),
    dof_pos: Floats,
    habits: Habits,
    reading: &mut Reading,
) -> Result<SourceClip> {
    let mut dofs = Names::read(record)?.dofs;
    // A list of MuJoCo's joints starts with the root's free joint.
    if let Some(names) = dofs.as_mut().filter(|names| names.len() == dof_pos.shape[1] + 1) {
        names.remove(0);
    }
    let rate_key = RATE_KEYS.into_iter().find(|key| record.has(key));
    let fps = reading.fps(rate_key.map_or(Ok(None), |key| record.scalar(key))?)?;
    let stored = Stored {
        root: Some(root),
        names: Names { dofs, bodies: None },
        ..Stored::new(fps, dof_pos, habits)
    };
    fit::clip(&stored, reading)
}
