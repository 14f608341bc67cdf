//! BONES-SEED's own CSV: named columns in centimetres and degrees, with the root as Euler angles.

use glam::{DQuat, DVec3, EulerRot};
use motiondeck_shared::query::QuatOrder;
use motiondeck_shared::skeleton::Joint;

use crate::context::Context;
use crate::document::Floats;
use crate::error::{Result, bail};
use crate::fit::{Conventions, Names, Prior, RawClip};
use crate::table::{Table, joint_names, only_number};
use crate::{JointOrder, fit, folder};

const CONVENTIONS: Conventions =
    Conventions::new(Prior::Fixed(QuatOrder::Xyzw), Prior::Strong(JointOrder::Mjcf));
const ROOT: [&str; 6] = [
    "root_translateX",
    "root_translateY",
    "root_translateZ",
    "root_rotateX",
    "root_rotateY",
    "root_rotateZ",
];
const FPS: f64 = 120.0;
const CENTIMETRE: f64 = 0.01;
/// How many lines of title and comments may come before the header.
const HEADING_LINES: usize = 100;

pub fn read(text: &str, context: &mut Context) -> Result<bool> {
    if !(has_header(text) && folder::may_be_table(context.path, text)) {
        return Ok(false);
    }
    let Some(mut table) = Table::parse(text, ROOT.len())? else {
        bail!("it has BONES-SEED's header and no frames; copy or export it again");
    };
    let options = context.options;
    let notes = &mut context.notes;
    let timing = table.take_named_index();
    notes.append(std::mem::take(&mut table.notes));

    let root = root_columns(&table)?;
    let joints: Vec<usize> = (0..table.columns).filter(|column| !root.contains(column)).collect();
    let names: Vec<String> = joints.iter().map(|&column| table.header[column].clone()).collect();
    let names = match joint_names(&names, options.robots) {
        Some(names) => names,
        None if only_number(&names) && !options.robots.is_empty() => {
            bail!("its header does not name its joints; name each column `JOINT_dof`")
        }
        None => names,
    };
    let unit = |name: &String| {
        let mut joints = options.robots.iter().flat_map(|robot| robot.skeleton.joints());
        let is_length =
            joints.any(|it| matches!(it, Joint::Slide { dof, .. } if dof.name == *name));
        if is_length { CENTIMETRE } else { 1f64.to_radians() }
    };
    let dofs: Vec<(usize, f64)> = joints.iter().copied().zip(names.iter().map(unit)).collect();

    let mut root_pos = Vec::new();
    let mut root_rot = Vec::new();
    let mut values = Vec::new();
    for row in table.rows() {
        let [x, y, z, roll, pitch, yaw] = root.map(|column| row[column]);
        let [roll, pitch, yaw] = [roll, pitch, yaw].map(f64::to_radians);
        root_pos.push((DVec3::new(x, y, z) * CENTIMETRE).as_vec3());
        // About the world's X, then Y, then Z.
        root_rot.push(DQuat::from_euler(EulerRot::ZYX, yaw, pitch, roll).as_quat());
        values.extend(dofs.iter().map(|&(column, unit)| (row[column] * unit) as f32));
    }
    let dof_pos = Floats { shape: vec![table.row_count(), dofs.len()], values };
    let stored = RawClip {
        root: Some((root_pos, root_rot)),
        known_scale: Some(CENTIMETRE),
        names: Names { dofs: Some(names), bodies: None },
        ..RawClip::new(timing.fps_or_usual("BONES-SEED", FPS, context)?, dof_pos, CONVENTIONS)
    };
    let clip = fit::clip(&stored, context)?;
    context.emit_only(clip)
}

fn has_header(text: &str) -> bool {
    let is_frame = |line: &&str| line.starts_with(|c: char| c.is_ascii_digit() || c == '-');
    let lines = text.lines().take(HEADING_LINES).filter(|line| !is_frame(line));
    lines.map(letters).any(|line| line.contains("rootrotatex") && line.contains("roottranslatex"))
}

fn letters(text: &str) -> String {
    text.chars().filter(char::is_ascii_alphabetic).map(|c| c.to_ascii_lowercase()).collect()
}

fn root_columns(table: &Table) -> Result<[usize; 6]> {
    if table.header.is_empty() {
        bail!(
            "its BONES-SEED header does not have one name for each of its {} columns; correct it",
            table.columns
        );
    }
    let mut columns = [0; 6];
    for (column, name) in columns.iter_mut().zip(ROOT) {
        match table.header.iter().position(|own| letters(own) == letters(name)) {
            Some(index) => *column = index,
            None => {
                bail!("its BONES-SEED header has no `{name}`; export it again with that column")
            }
        }
    }
    Ok(columns)
}
