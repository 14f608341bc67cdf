//! BVH: a tree of joints, then a row of Euler angles and positions for each frame.

mod hierarchy;
mod infer;
mod rig;
mod rows;
mod words;

use self::hierarchy::{Kind, Tree};
use self::rig::Rig;
use self::rows::Rows;
use self::words::Words;
use super::human::rate_of;
use super::{Reading, SourceClip};
use crate::container::Contents;
use crate::error::Result;

pub fn read(contents: &Contents, reading: &mut Reading) -> Result<bool> {
    let Contents::Text(text) = contents else { return Ok(false) };
    let Some(mut words) = Words::after_keyword(text) else { return Ok(false) };
    let tree = Tree::read(&mut words)?;
    let rows = Rows::read(&mut words, tree.channels.len(), &mut reading.notes)?;
    let fps = reading.fps(rows.frame_time.map(rate_of))?;
    if starts_with_rest_pose(&tree, &rows) {
        reading.notes.add(
            "its first frame is a rest pose that jumps into the motion, as in CMU's files; it is \
             kept, and `start_s` in a manifest leaves it out",
        );
    }

    let rig = Rig::new(&tree, &rows, &mut reading.notes);
    let scale = infer::scale(&rig, reading);
    let up = infer::up(&rig, reading);
    let skeleton = rig.skeleton(scale as f32, up)?.into();
    let motion = rig.motion(scale as f32, up, fps);
    reading.emit_only(SourceClip { skeleton, robot: None, motion, weight: None })
}

/// Whether nearly every angle starts at zero, and in the next frame many do not and some leap.
fn starts_with_rest_pose(tree: &Tree, rows: &Rows) -> bool {
    const LEAP_DEGREES: f32 = 30.0;
    if rows.len() < 3 {
        return false;
    }
    let angles = |frame| {
        let values = rows.row(frame).iter().zip(&tree.channels);
        values.filter(|(_, channel)| channel.kind == Kind::Rotation).map(|(&angle, _)| angle)
    };
    let zeros = |frame| angles(frame).filter(|&angle| angle == 0.0).count();
    let leaps = |frame| angles(frame).zip(angles(frame + 1)).map(|(a, b)| (a - b).abs());
    let count = angles(0).count();
    zeros(0) * 4 >= count * 3 && zeros(1) * 2 < count && leaps(0).any(|leap| leap > LEAP_DEGREES)
}
