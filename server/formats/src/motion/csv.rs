//! CSV files with a row a frame: the root's position and rotation, then the dofs.

use glam::{DQuat, DVec3, EulerRot};
use itertools::Itertools;
use motiondeck_shared::query::QuatOrder;
use motiondeck_shared::skeleton::Joint;

use super::arrays::ROOT_COLUMNS;
use crate::context::Context;
use crate::document::Floats;
use crate::error::{Flag, Result, bail, invalid, pass_its_robot, quote};
use crate::fit::{Conventions, Names, Prior, RawClip, robots};
use crate::table::{Table, joint_names, only_number};
use crate::{JointOrder, Model, ReadOptions, SourceClip, fit, folder};

pub fn read(text: &str, context: &mut Context) -> Result<Option<SourceClip>> {
    if !folder::may_be_table(context.path, text) {
        return Ok(None);
    }
    let options = context.options;
    let Some(mut table) = Table::parse(text, ROOT_COLUMNS, context)? else { return Ok(None) };
    table.take_unnamed_index(unnamed_index_columns(&table, options.robots), &mut context.notes);
    let mut stated = named_quat_order(&table.header);
    if let Some(mut root) = named_root(&table.header) {
        stated = Some(if root[6] < root[3] { QuatOrder::Wxyz } else { QuatOrder::Xyzw });
        // The quaternion keeps the file's order, which the options and notes speak of.
        root[3..].rotate_right(usize::from(stated == Some(QuatOrder::Wxyz)));
        table.move_to_front(&root);
    }

    if options.fps.is_none() && table.timed_fps.is_none() && options.robots.is_empty() {
        bail!(
            "a CSV stores neither its robot nor its frame rate; pass the MJCF or URDF model with \
             {} and the rate with {}, as in {}",
            Flag::Robot,
            Flag::Fps,
            Flag::Fps.number(30)
        );
    }
    let names = Names { dofs: dof_names(&table, options)?, bodies: None };
    let quat = stated.map_or(Prior::Weak(QuatOrder::Xyzw), Prior::Stated);
    let conventions = Conventions::new(quat, Prior::Weak(JointOrder::Mjcf));
    let root =
        |row: &[f64]| (DVec3::from_slice(row).as_vec3(), DQuat::from_slice(&row[3..]).as_quat());
    let stored = RawClip {
        root: Some(table.rows().map(root).unzip()),
        names,
        ..RawClip::new(table.fps(context)?, table.floats_from(ROOT_COLUMNS), conventions)
    };
    drop(table);
    fit::clip(&stored, context).map(Some)
}

/// How many leading columns are an unnamed index. A root may well advance in every frame, so the
/// quaternion must be shifted by as many columns too.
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
        names.iter().positions(|name| is_it(name)).exactly_one().ok()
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

/// The joints that the header names, or `None` if the columns go by position.
fn dof_names(table: &Table, options: &ReadOptions) -> Result<Option<Vec<String>>> {
    let columns = table.columns;
    let robots = options.robots;
    let Some(dofs) = columns.checked_sub(ROOT_COLUMNS) else {
        bail!("it has {columns} columns besides its index, and the root alone needs 7");
    };
    let header = table.header.get(ROOT_COLUMNS..).unwrap_or_default();
    if let Some(names) = joint_names(header, robots).filter(|names| !names.is_empty()) {
        return Ok(Some(names));
    }
    let evidence = format!("it has {columns} columns, which is 7 for the root and {dofs} dofs");
    let fix = "keep only the columns of the root's position and quaternion and the joints";
    let fitting =
        robots::with_dofs(robots, dofs, &evidence).map_err(|why| invalid!("{}, or {fix}", why))?;
    // The names may be this robot's in someone's own words.
    let robot = &robots[fitting[0]].skeleton;
    if let Some(dof) = robot.dof_names().next()
        && !only_number(header)
        && options.joint_order.is_none()
    {
        bail!(
            "its header names joints, but not {} of robot `{}`; {}, or pass {} to take the columns \
             by position",
            quote(dof),
            robot.name(),
            pass_its_robot(),
            Flag::SourceJointOrder
        );
    }
    Ok(None)
}

const SEED_CONVENTIONS: Conventions =
    Conventions::new(Prior::Fixed(QuatOrder::Xyzw), Prior::Strong(JointOrder::Mjcf));
const SEED_ROOT: [&str; 6] = [
    "root_translateX",
    "root_translateY",
    "root_translateZ",
    "root_rotateX",
    "root_rotateY",
    "root_rotateZ",
];
const SEED_FPS: f64 = 120.0;
const CENTIMETRE: f64 = 0.01;
/// How many lines of title and comments may come before the header.
const HEADING_LINES: usize = 100;

/// Reads BONES-SEED's CSV: named columns in centimetres and degrees, with Euler angles for the
/// root.
pub fn read_bones_seed(text: &str, context: &mut Context) -> Result<Option<SourceClip>> {
    if !(has_seed_header(text) && folder::may_be_table(context.path, text)) {
        return Ok(None);
    }
    let Some(mut table) = Table::parse(text, SEED_ROOT.len(), context)? else {
        bail!("it has BONES-SEED's header and no frames; copy or export it again");
    };
    let options = context.options;
    table.move_to_front(&seed_root_columns(&table)?);
    let header = &table.header[SEED_ROOT.len()..];
    let names = match joint_names(header, options.robots) {
        Some(names) => names,
        None if only_number(header) && !options.robots.is_empty() => {
            bail!("its header does not name its joints; name each column `JOINT_dof`")
        }
        None => header.to_vec(),
    };
    let unit = |name: &String| {
        let mut joints = options.robots.iter().flat_map(|robot| robot.skeleton.joints());
        let is_length =
            joints.any(|it| matches!(it, Joint::Slide { dof, .. } if dof.name == *name));
        if is_length { CENTIMETRE } else { 1f64.to_radians() }
    };
    let units: Vec<f64> = names.iter().map(unit).collect();
    let dofs = table.rows().flat_map(|row| row[SEED_ROOT.len()..].iter().zip(&units));
    let values = dofs.map(|(value, unit)| (value * unit) as f32).collect();
    let dof_pos = Floats { shape: vec![table.row_count(), units.len()], values };
    let root = |row: &[f64]| {
        let [roll, pitch, yaw] = [row[3], row[4], row[5]].map(f64::to_radians);
        // About the world's X, then Y, then Z.
        let rot = DQuat::from_euler(EulerRot::ZYX, yaw, pitch, roll);
        ((DVec3::from_slice(row) * CENTIMETRE).as_vec3(), rot.as_quat())
    };
    let fps = table.fps_or_usual("BONES-SEED", SEED_FPS, context)?;
    let stored = RawClip {
        root: Some(table.rows().map(root).unzip()),
        known_scale: Some(CENTIMETRE),
        names: Names { dofs: Some(names), bodies: None },
        ..RawClip::new(fps, dof_pos, SEED_CONVENTIONS)
    };
    fit::clip(&stored, context).map(Some)
}

fn has_seed_header(text: &str) -> bool {
    let is_frame = |line: &&str| line.starts_with(|c: char| c.is_ascii_digit() || c == '-');
    let lines = text.lines().take(HEADING_LINES).filter(|line| !is_frame(line));
    lines.map(letters).any(|line| line.contains("rootrotatex") && line.contains("roottranslatex"))
}

fn letters(text: &str) -> String {
    text.chars().filter(char::is_ascii_alphabetic).map(|c| c.to_ascii_lowercase()).collect()
}

fn seed_root_columns(table: &Table) -> Result<Vec<usize>> {
    if table.header.is_empty() {
        bail!(
            "its BONES-SEED header does not have one name for each of its {} columns; correct it",
            table.columns
        );
    }
    let find = |name| match table.header.iter().position(|own| letters(own) == letters(name)) {
        Some(column) => Ok(column),
        None => bail!("its BONES-SEED header has no `{name}`; export it again with that column"),
    };
    SEED_ROOT.into_iter().map(find).collect()
}
