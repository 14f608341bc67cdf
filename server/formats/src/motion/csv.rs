//! CSV: a row a frame of root position, root quaternion and dofs.

use glam::{DQuat, DVec3};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::query::QuatOrder;
use motiondeck_shared::skeleton::{Joint, Skeleton};

use super::{Reading, SourceClip};
use crate::axes::rotation;
use crate::container::Contents;
use crate::error::{FormatError, Result, bail};
use crate::feet::{self, Assumed};
use crate::fit::{Order, robots};
use crate::notes::Notes;
use crate::table::{JointColumns, Pace, Table};
use crate::{JointOrder, Model, ReadOptions, stray};

const ROOT_COLUMNS: usize = 7;

pub fn read(contents: &Contents, reading: &mut Reading) -> Result<bool> {
    let Contents::Text(text) = contents else { return Ok(false) };
    if !stray::may_be_table(reading.path, text) {
        return Ok(false);
    }
    let Some(mut table) = Table::parse(text, ROOT_COLUMNS)? else { return Ok(false) };
    let (options, notes) = (reading.options, &mut reading.notes);
    let pace = table.take_named_index();
    table.take_unnamed_index(unnamed_index_columns(&table, options.robots));
    notes.append(std::mem::take(&mut table.notes));
    let mut written = named_quat_order(&table.header);
    if let Some(root) = named_root(&table.header) {
        written = Some(if root[6] < root[3] { QuatOrder::Wxyz } else { QuatOrder::Xyzw });
        table.move_to_front(&root);
    }

    if options.robots.is_empty() && options.fps.is_none() && !pace.is_timed() {
        bail!(
            "a CSV stores neither its robot nor its frame rate; pass the MJCF or URDF model with \
             --robot and the rate with --fps, as in --fps 30"
        );
    }
    let mut assumed = Assumed::default();
    let quat = named_quat_order(&table.header)
        .unwrap_or_else(|| *assumed.quat.insert(QuatOrder::Xyzw.unless_given(options.quat, notes)));
    if options.quat.zip(written).is_some_and(|(given, written)| given != written) {
        notes.add(
            "kept the order that its header names; --source-quat is for files that cannot tell",
        );
    }
    let JointColumns { robot, places } = joint_columns(&table, options, &mut assumed, notes)?;

    let mut motion = Motion { fps: fps(pace, options, notes)?, ..Motion::default() };
    for row in table.rows() {
        motion.root_pos.push(DVec3::from_slice(row).as_vec3());
        motion.root_rot.push(rotation(DQuat::from_slice(&row[3..]).as_quat(), quat));
        motion.dof_pos.extend(places.iter().map(|place| row[ROOT_COLUMNS + place] as f32));
    }
    let skeleton = options.robots[robot].skeleton.clone();
    if looks_like_degrees(&motion, &skeleton) {
        notes.add(
            "its joints go turns past their limits; if they are in degrees, make them radians",
        );
    }
    if written.is_some_and(|written| is_mislabelled(&motion, &skeleton, written, assumed)) {
        notes.add(
            "its header probably names the quaternion's columns in the wrong order: the feet keep \
             to the floor far better with w at the other end, so correct the header",
        );
    } else {
        feet::warn(&motion, &skeleton, assumed, notes);
    }
    reading.emit_only(SourceClip { skeleton, robot: Some(robot), motion, weight: None })
}

/// A root may well advance in every frame, so the quaternion must be that many columns late too.
fn unnamed_index_columns(table: &Table, robots: &[Model]) -> usize {
    let off_unit = |skipped: usize| {
        let length = |row: &[f64]| DQuat::from_slice(&row[skipped + 3..]).length();
        table.rows().map(|row| (length(row) - 1.0).abs()).fold(0.0, f64::max)
    };
    let fits_a_robot = |skipped| {
        let dofs = table.columns - ROOT_COLUMNS - skipped;
        robots.iter().any(|robot| robot.skeleton.dof_count() == dofs)
    };
    let is_index = |&skipped: &usize| {
        let is_clear = off_unit(0) > f64::max(10.0 * off_unit(skipped), 1e-3);
        let is_needed = table.counts_rows(0) && fits_a_robot(skipped) && !fits_a_robot(0);
        off_unit(skipped) < 0.01 && (is_clear || is_needed)
    };
    let most = table.rising_columns().min(table.columns.saturating_sub(ROOT_COLUMNS));
    let candidates = || (1..=most).filter(is_index);
    candidates().find(|&skipped| fits_a_robot(skipped)).or(candidates().next()).unwrap_or(0)
}

/// The root's columns wherever they are, if their names leave no doubt: position, then xyzw.
fn named_root(header: &[String]) -> Option<Vec<usize>> {
    const OWNERS: [&str; 4] = ["", "root", "base", "pelvis"];
    const POSITIONS: [&str; 6] = ["", "p", "t", "pos", "position", "trans"];
    const ROTATIONS: [&str; 5] = ["q", "quat", "quaternion", "rot", "orientation"];
    let plain = |name: &String| name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let names: Vec<String> = header.iter().map(plain).collect();
    let find = |kinds: &[&str], axis: char| {
        let is_it = |name: &str| {
            let mut rests =
                OWNERS.iter().filter_map(|owner| name.strip_suffix(axis)?.strip_prefix(owner));
            rests.any(|kind| kinds.contains(&kind))
        };
        let mut found = (0..names.len()).filter(|&column| is_it(&names[column]));
        found.next().filter(|_| found.next().is_none())
    };
    let position = "xyz".chars().map(|axis| find(&POSITIONS, axis));
    position.chain("xyzw".chars().map(|axis| find(&ROTATIONS, axis))).collect()
}

fn named_quat_order(header: &[String]) -> Option<QuatOrder> {
    let last_letters = header.get(3..ROOT_COLUMNS)?.iter().filter_map(|name| {
        name.chars().rfind(|c| c.is_alphanumeric()).map(|letter| letter.to_ascii_lowercase())
    });
    match last_letters.collect::<String>().as_str() {
        "xyzw" => Some(QuatOrder::Xyzw),
        "wxyz" => Some(QuatOrder::Wxyz),
        _ => None,
    }
}

/// A header is often typed from memory, above numbers that something else wrote.
fn is_mislabelled(
    motion: &Motion,
    skeleton: &Skeleton,
    named: QuatOrder,
    assumed: Assumed,
) -> bool {
    let doubted = Assumed { quat: Some(named), ..assumed };
    feet::better_orders(motion, skeleton, doubted).is_some_and(|better| better.quat.is_some())
}

/// By name if the header names the robot's joints, and else by position.
fn joint_columns(
    table: &Table,
    options: &ReadOptions,
    assumed: &mut Assumed,
    notes: &mut Notes,
) -> Result<JointColumns> {
    let (columns, robots) = (table.columns, options.robots);
    let Some(dofs) = columns.checked_sub(ROOT_COLUMNS) else {
        bail!("it has {columns} columns besides its index, and the root alone needs 7");
    };
    let evidence = format!("it has {columns} columns, which is 7 for the root and {dofs} dofs");
    let fitting = robots::with_dofs(robots, dofs, &evidence).map_err(|error| {
        FormatError::new(format!(
            "{error}, or keep only the columns of the root's position and quaternion and the joints"
        ))
    })?;
    if let Some(names) = table.header.get(ROOT_COLUMNS..) {
        let is_named = |&robot: &usize| JointColumns::name_any(names, &robots[robot].skeleton);
        match JointColumns::by_name(names, robots, &fitting) {
            Ok(Some(columns)) => return Ok(columns),
            Err(error) if fitting.iter().any(is_named) => return Err(error),
            // The names may be this robot's in someone's own words.
            Err(error) if options.joint_order.is_none() => {
                bail!("{error}, or pass --source-joint-order to take the columns by position")
            }
            _ => {}
        }
    }
    let robot = robots::only(robots, &fitting)?;
    let order = JointOrder::Mjcf.unless_given(options.joint_order, notes);
    assumed.joint_order = Some(order);
    Ok(JointColumns { robot, places: robots::dof_places(&robots[robot].skeleton, order) })
}

fn fps(pace: Pace, options: &ReadOptions, notes: &mut Notes) -> Result<f64> {
    match pace.fps(options.fps, notes) {
        Some(fps) => Ok(fps),
        None => bail!("a CSV does not store its frame rate; pass it with --fps, as in --fps 30"),
    }
}

/// Whether a hinge that cannot make one turn makes two.
fn looks_like_degrees(motion: &Motion, skeleton: &Skeleton) -> bool {
    use std::f32::consts::TAU;
    skeleton.indexed_joints().any(|(at, joint)| {
        let Joint::Hinge { dof, .. } = joint else { return false };
        let mut values = motion.dof_pos.iter().skip(at).step_by(skeleton.dof_count());
        dof.range.is_some_and(|[low, high]| -TAU <= low && high <= TAU)
            && values.any(|value| value.abs() > 2.0 * TAU)
    })
}
