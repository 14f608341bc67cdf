//! CSV: a row a frame of root position, root quaternion and joint angles.

mod table;

use glam::{Quat, Vec3};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::query::QuatOrder;
use motiondeck_shared::skeleton::Skeleton;

use self::table::Table;
use super::{Reading, SourceClip};
use crate::container::Contents;
use crate::error::{FormatError, Result, bail, quote};
use crate::notes::Notes;
use crate::{JointOrder, ReadOptions, feet, robots};

const ROOT_COLUMNS: usize = 7;

pub fn read(contents: &Contents, reading: &mut Reading) -> Result<bool> {
    let options = reading.options;
    let Contents::Text(text) = contents else { return Ok(false) };
    let Some(mut table) = Table::parse(text, ROOT_COLUMNS)? else { return Ok(false) };
    if table.header.iter().any(|name| name == "root_translateX") {
        return Err(FormatError::unsupported("a native BONES-SEED CSV, in cm and degrees"));
    }
    let mut notes = std::mem::take(&mut table.notes);
    if starts_with_frame_numbers(&table) {
        table.remove_first_column();
        notes.add("skipped a first column of frame numbers");
    }

    let (robot, fps) = robot_and_fps(table.columns, options)?;
    let quat = quat_order(&table.header, options, &mut notes);
    let places = dof_places(&table.header, &options.robots[robot].skeleton, options, &mut notes)?;

    let mut motion = Motion { fps, ..Motion::default() };
    for row in table.rows() {
        motion.root_pos.push(Vec3::from_slice(row));
        motion.root_rot.push(match quat {
            QuatOrder::Xyzw => Quat::from_slice(&row[3..]),
            QuatOrder::Wxyz => Quat::from_xyzw(row[4], row[5], row[6], row[3]),
        });
        motion.dof_pos.extend(places.iter().map(|place| row[ROOT_COLUMNS + place]));
    }
    let skeleton = options.robots[robot].skeleton.clone();
    if table.header.is_empty() {
        let joint_order = Some(options.joint_order.unwrap_or(JointOrder::Mjcf));
        feet::warn(&motion, &skeleton, feet::Assumed { quat: Some(quat), joint_order }, &mut notes);
    }
    reading.notes = notes;
    reading.emit_only(SourceClip { skeleton, robot: Some(robot), motion, weight: None })
}

/// A root may well advance a metre a frame, so the quaternion must be one column late too.
fn starts_with_frame_numbers(table: &Table) -> bool {
    let is_unit = |parts: &[f32]| (Quat::from_slice(parts).length() - 1.0).abs() < 0.01;
    table.columns > ROOT_COLUMNS
        && table.rows().zip(table.rows().skip(1)).all(|(row, next)| next[0] == row[0] + 1.0)
        && table.rows().all(|row| row[0].fract() == 0.0 && is_unit(&row[4..]))
        && !table.rows().all(|row| is_unit(&row[3..]))
}

fn robot_and_fps(columns: usize, options: &ReadOptions) -> Result<(usize, f64)> {
    if options.robots.is_empty() && options.fps.is_none() {
        bail!(
            "a CSV stores neither its robot nor its frame rate; pass the MJCF model with --robot \
             and the rate with --fps, as in --fps 30"
        );
    }
    let dofs = columns - ROOT_COLUMNS;
    let evidence = format!("it has {columns} columns, which is 7 for the root and {dofs} dofs");
    let fitting = robots::with_dofs(options.robots, dofs, &evidence).map_err(|error| {
        FormatError::new(format!(
            "{error}, or keep only the columns of the root's position and quaternion and the joints"
        ))
    })?;
    let robot = robots::only(options.robots, &fitting)?;
    let Some(fps) = options.fps else {
        bail!("a CSV does not store its frame rate; pass it with --fps, as in --fps 30");
    };
    Ok((robot, fps))
}

fn quat_order(header: &[String], options: &ReadOptions, notes: &mut Notes) -> QuatOrder {
    let last_letters =
        header.iter().take(ROOT_COLUMNS).skip(3).filter_map(|name| name.chars().last());
    match last_letters.collect::<String>().to_lowercase().as_str() {
        "xyzw" => QuatOrder::Xyzw,
        "wxyz" => QuatOrder::Wxyz,
        _ => options.quat.unwrap_or_else(|| {
            notes.add(
                "assumed that root quaternions are xyzw; if they are wxyz, pass --source-quat wxyz",
            );
            QuatOrder::Xyzw
        }),
    }
}

/// Each dof's place among the joint columns: by name, if the header names the robot's joints.
fn dof_places(
    header: &[String],
    robot: &Skeleton,
    options: &ReadOptions,
    notes: &mut Notes,
) -> Result<Vec<usize>> {
    let named = header.get(ROOT_COLUMNS..).unwrap_or_default();
    let place_of = |joint: &str| named.iter().position(|name| name == joint);
    if robot.dof_names().any(|joint| place_of(joint).is_some()) {
        let find = |joint| match place_of(joint) {
            Some(place) => Ok(place),
            None => bail!(
                "its header names joints of robot `{}`, but not {}; pass the robot that it was \
                 made for with --robot",
                robot.name(),
                quote(joint)
            ),
        };
        return robot.dof_names().map(find).collect();
    }
    if !header.is_empty() {
        notes.add("its header names none of the robot's joints, so columns go by position");
    }
    let order = options.joint_order.unwrap_or_else(|| {
        notes.add(
            "assumed that joints are in the MJCF's order; if they are in Isaac Sim's, pass \
             --source-joint-order isaac",
        );
        JointOrder::Mjcf
    });
    Ok(robots::dof_places(robot, order))
}
