//! SONIC's deployment folders: a table for each of a clip's arrays, entered through
//! `joint_pos.csv`.

use std::path::Path;

use motiondeck_shared::query::QuatOrder;

use crate::context::Context;
use crate::document::Floats;
use crate::error::{Error, Result, bail};
use crate::fit::{Bodies, BodyKind, Conventions, Prior, RawClip};
use crate::folder::{SONIC_FPS, beside, is_sonic_part, names_its_folder};
use crate::table::Table;
use crate::{JointOrder, SourceClip, fit, text};

/// The narrowest table holds the root's position alone.
const MIN_COLUMNS: usize = 3;
const MAX_TABLE_MIB: u64 = 1024;
const CONVENTIONS: Conventions =
    Conventions::new(Prior::Strong(QuatOrder::Wxyz), Prior::Strong(JointOrder::Isaac));

pub fn read(text: &str, context: &mut Context) -> Result<Option<SourceClip>> {
    if is_sonic_part(context.path) {
        let why = "it is one part of a SONIC clip; name its folder, or the joint_pos.csv beside it";
        return Err(Error::NoMotion(why.into()));
    }
    if !names_its_folder(context.path) {
        return if is_lone_part(context.path, text) { Err(incomplete()) } else { Ok(None) };
    }
    let joints = parse(text, context)?;
    let fps = joints.fps_or_usual("SONIC", SONIC_FPS, context)?;
    let mut stored = RawClip::new(fps, joints.floats_from(0), CONVENTIONS);
    let keeps_velocities = context.options.layout.keeps_velocities();
    let mut array = |name: &str, count, width| {
        let Some(path) = beside(context.path, name) else { return Ok(None) };
        let array = read_array(&path, joints.row_count(), count, width, context);
        array.map(Some).map_err(|error| error.at(name))
    };

    let pos = array("body_pos.csv", None, 3)?.ok_or_else(incomplete)?;
    let rot = array("body_quat.csv", None, 4)?.ok_or_else(incomplete)?;
    let mut bodies = Bodies::of_positions(&pos, BodyKind::World)?;
    bodies.rot = rot.quats();
    if keeps_velocities {
        let dof_vel = array("joint_vel.csv", Some(joints.columns), 1)?;
        stored.dof_vel = dof_vel.map(|vel| Floats { shape: vel.shape[..2].into(), ..vel });
        let mut vectors = |name| array(name, Some(bodies.count), 3);
        bodies.vel = vectors("body_lin_vel.csv")?.map_or(Vec::new(), |vel| vel.vectors());
        bodies.ang_vel = vectors("body_ang_vel.csv")?.map_or(Vec::new(), |vel| vel.vectors());
    }

    // A policy that does not track positions may be given zeros for them.
    let is_placed = pos.values.iter().any(|&value| value != 0.0);
    if !is_placed {
        context.notes.add("its body_pos.csv is all zeros, so the root stays at the origin");
    }
    let has_bodies = is_placed && bodies.count > 1;
    // The root comes first in each table, and they need not keep as many bodies after it.
    if !has_bodies || rot.shape[1] != bodies.count {
        let root_pos = bodies.pos.iter().step_by(bodies.count).copied().collect();
        let root_rot = std::mem::take(&mut bodies.rot).into_iter().step_by(rot.shape[1]).collect();
        stored.root = Some((root_pos, root_rot));
    }
    if has_bodies {
        bodies.indices = body_indices(bodies.count, context)?;
        stored.bodies = Some(bodies);
    }
    fit::clip(&stored, context).map(Some)
}

/// Whether a file is one of SONIC's tables, by the headers that its converter writes.
fn is_lone_part(path: &Path, text: &str) -> bool {
    let header = text.lines().next().unwrap_or_default();
    let all_start = |start| header.split(',').all(|name| name.starts_with(start));
    let is_joints = path.file_stem().is_some_and(|stem| stem == "joint_pos" || stem == "joint_vel");
    is_joints && all_start("joint_") || header.starts_with("body_0_") && all_start("body_")
}

fn incomplete() -> Error {
    Error::format(
        "it is part of a SONIC clip, which needs joint_pos.csv, body_pos.csv and body_quat.csv in \
         one folder; copy the whole folder",
    )
}

fn parse(text: &str, context: &mut Context) -> Result<Table> {
    let Some(mut table) = Table::parse(text, MIN_COLUMNS, context)? else {
        bail!("it has no rows of numbers; copy or export it again");
    };
    // A column of rising whole numbers over several frames is an index, not a joint.
    let is_numbered = table.columns > MIN_COLUMNS && table.row_count() > 2 && table.counts_rows(0);
    table.take_unnamed_index(usize::from(is_numbered), &mut context.notes);
    Ok(table)
}

/// Reads a table as `frames` by `count` by `width`.
fn read_array(
    path: &Path,
    frames: usize,
    count: Option<usize>,
    width: usize,
    context: &mut Context,
) -> Result<Floats> {
    let table = parse(&text::read(path, MAX_TABLE_MIB)?, context)?;
    let rows = table.row_count();
    let columns = table.columns;
    if rows != frames {
        bail!(
            "it has {rows} rows and joint_pos.csv has {frames}, so one is truncated or from another \
             clip; copy the folder again"
        );
    }
    if let Some(wanted) = count.map(|count| count * width).filter(|&wanted| wanted != columns) {
        bail!("it has {columns} columns and its positions have {wanted}; export it again");
    }
    if !columns.is_multiple_of(width) {
        bail!("it has {columns} columns, and each body needs {width}; export it again");
    }
    Ok(Floats { shape: vec![rows, columns / width, width], ..table.floats_from(0) })
}

/// Isaac Sim's numbers for the stored bodies, which `metadata.txt` prints as a NumPy array.
fn body_indices(count: usize, context: &mut Context) -> Result<Option<Vec<usize>>> {
    let Some(path) = beside(context.path, "metadata.txt") else { return Ok(None) };
    let text = text::read(&path, 1).map_err(|error| error.at("metadata.txt"))?;
    let Some((_, rest)) = text.split_once("Body part indexes") else { return Ok(None) };
    let list = rest.split_once('[').and_then(|(_, rest)| rest.split_once(']'));
    let numbers = list.map_or("", |(list, _)| list).split([',', ' ', '\t', '\n']);
    let indices: Option<Vec<usize>> =
        numbers.filter(|word| !word.is_empty()).map(|word| word.parse().ok()).collect();
    let indices = indices.filter(|indices| indices.len() == count && indices[0] == 0);
    if indices.is_none() {
        context.notes.add(
            "ignored its metadata.txt, which does not list an index for each body of body_pos.csv, \
             starting with 0",
        );
    }
    Ok(indices)
}
