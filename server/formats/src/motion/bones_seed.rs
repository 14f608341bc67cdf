//! BONES-SEED's own CSV: named columns in centimetres and degrees, with the root as Euler angles.

use glam::{DQuat, DVec3, EulerRot};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::skeleton::Joint;

use super::{Reading, SourceClip};
use crate::container::Contents;
use crate::error::{Result, bail};
use crate::fit::robots;
use crate::stray;
use crate::table::{JointColumns, Table};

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
/// Lines enough for a title and comments above the header.
const HEADING_LINES: usize = 100;

pub fn read(contents: &Contents, reading: &mut Reading) -> Result<bool> {
    let Contents::Text(text) = contents else { return Ok(false) };
    if !(has_header(text) && stray::may_be_table(reading.path, text)) {
        return Ok(false);
    }
    let Some(mut table) = Table::parse(text, ROOT.len())? else {
        bail!("it has BONES-SEED's header and no frames; copy or export it again");
    };
    let (options, notes) = (reading.options, &mut reading.notes);
    let pace = table.take_named_index();
    notes.append(std::mem::take(&mut table.notes));

    let root = root_columns(&table)?;
    let joints: Vec<usize> = (0..table.columns).filter(|column| !root.contains(column)).collect();
    let names: Vec<String> = joints.iter().map(|&column| table.header[column].clone()).collect();
    let evidence = format!("its header names {} joints", names.len());
    let fitting = robots::with_dofs(options.robots, names.len(), &evidence)?;
    let Some(JointColumns { robot, places }) =
        JointColumns::by_name(&names, options.robots, &fitting)?
    else {
        bail!("its header does not name its joints; name each column `JOINT_dof`");
    };
    let skeleton = options.robots[robot].skeleton.clone();
    let units = skeleton.joints().flat_map(|joint| {
        let is_length = matches!(joint, Joint::Slide { .. });
        joint.dofs().iter().map(move |_| if is_length { CENTIMETRE } else { 1f64.to_radians() })
    });
    let dofs: Vec<(usize, f64)> = places.iter().map(|&place| joints[place]).zip(units).collect();

    let fps = pace.fps_or_usual(options.fps, ("BONES-SEED", FPS), notes);
    let mut motion = Motion { fps, ..Motion::default() };
    for row in table.rows() {
        let [x, y, z, roll, pitch, yaw] = root.map(|column| row[column]);
        let [roll, pitch, yaw] = [roll, pitch, yaw].map(f64::to_radians);
        motion.root_pos.push((DVec3::new(x, y, z) * CENTIMETRE).as_vec3());
        // About the world's X, then Y, then Z.
        motion.root_rot.push(DQuat::from_euler(EulerRot::ZYX, yaw, pitch, roll).as_quat());
        motion.dof_pos.extend(dofs.iter().map(|&(column, unit)| (row[column] * unit) as f32));
    }
    reading.emit_only(SourceClip { skeleton, robot: Some(robot), motion, weight: None })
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
            Some(place) => *column = place,
            None => {
                bail!("its BONES-SEED header has no `{name}`; export it again with that column")
            }
        }
    }
    Ok(columns)
}
