//! SONIC's deployment folders: a table for each of a clip's arrays, entered through
//! `joint_pos.csv`.

use std::path::Path;

use motiondeck_shared::query::QuatOrder;

use crate::context::Context;
use crate::document::Floats;
use crate::error::{Error, Notes, Result, bail};
use crate::fit::{Bodies, BodyKind, Conventions, Prior, RawClip};
use crate::folder::{beside, is_sonic_part, names_its_folder};
use crate::table::{RowTiming, Table};
use crate::{JointOrder, fit, text};

const FPS: f64 = 50.0;
/// The narrowest table holds the root's position alone.
const MIN_COLUMNS: usize = 3;
const MAX_TABLE_MIB: u64 = 1024;
const CONVENTIONS: Conventions =
    Conventions::new(Prior::Strong(QuatOrder::Wxyz), Prior::Strong(JointOrder::Isaac));

pub fn read(text: &str, context: &mut Context) -> Result<bool> {
    if is_sonic_part(context.path) {
        let why = "it is one part of a SONIC clip; name its folder, or the joint_pos.csv beside it";
        return Err(Error::NoMotion(why.into()));
    }
    if !names_its_folder(context.path) {
        return if is_lone_part(context.path, text) { Err(incomplete()) } else { Ok(false) };
    }
    let (dof_pos, timing) = array(text, &mut context.notes)?;
    let fps = timing.fps_or_usual("SONIC", FPS, context)?;
    let mut stored = RawClip::new(fps, dof_pos, CONVENTIONS);
    let mut folder =
        Folder { entry: context.path, frames: stored.frames(), notes: &mut context.notes };

    let pos = folder.array("body_pos.csv", None, 3)?.ok_or_else(incomplete)?;
    let rot = folder.array("body_quat.csv", None, 4)?.ok_or_else(incomplete)?;
    let mut bodies = Bodies::of_positions(&pos, BodyKind::World)?;
    // A `RawClip` keeps the four numbers in the file's order.
    bodies.rot = rot.quats(QuatOrder::Xyzw);
    if context.options.layout.keeps_velocities() {
        let dofs = stored.dof_count();
        let dof_vel = folder.array("joint_vel.csv", Some(dofs), 1)?;
        stored.dof_vel = dof_vel.map(|vel| Floats { shape: vel.shape[..2].into(), ..vel });
        for (name, vectors) in
            [("body_lin_vel.csv", &mut bodies.vel), ("body_ang_vel.csv", &mut bodies.ang_vel)]
        {
            let values = folder.array(name, Some(bodies.count), 3)?;
            *vectors = values.map(|values| values.vectors()).unwrap_or_default();
        }
    }

    // A policy that does not track positions may be given zeros for them.
    let is_placed = pos.values.iter().any(|&value| value != 0.0);
    if !is_placed {
        folder.notes.add("its body_pos.csv is all zeros, so the root stays at the origin");
    }
    let has_bodies = is_placed && bodies.count > 1;
    // The root comes first in each table, and they need not keep as many bodies after it.
    if !has_bodies || rot.shape[1] != bodies.count {
        let root_pos = bodies.pos.iter().step_by(bodies.count).copied().collect();
        let root_rot = std::mem::take(&mut bodies.rot).into_iter().step_by(rot.shape[1]).collect();
        stored.root = Some((root_pos, root_rot));
    }
    if has_bodies {
        bodies.indices = folder.body_indices(bodies.count)?;
        stored.bodies = Some(bodies);
    }
    let clip = fit::clip(&stored, context)?;
    context.emit_only(clip)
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

/// Parses a table as frames by columns.
fn array(text: &str, notes: &mut Notes) -> Result<(Floats, RowTiming)> {
    let Some(mut table) = Table::parse(text, MIN_COLUMNS)? else {
        bail!("it has no rows of numbers; copy or export it again");
    };
    let timing = table.take_named_index();
    // A column of rising whole numbers over several frames is an index, not a joint.
    let is_numbered = table.columns > MIN_COLUMNS && table.row_count() > 2 && table.counts_rows(0);
    table.take_unnamed_index(usize::from(is_numbered));
    notes.append(std::mem::take(&mut table.notes));
    let values = table.rows().flatten().map(|&value| value as f32).collect();
    Ok((Floats { shape: vec![table.row_count(), table.columns], values }, timing))
}

struct Folder<'a> {
    entry: &'a Path,
    frames: usize,
    notes: &'a mut Notes,
}

impl Folder<'_> {
    /// The table of this name, as frames by `count` by `width`.
    fn array(&mut self, name: &str, count: Option<usize>, width: usize) -> Result<Option<Floats>> {
        let Some(path) = beside(self.entry, name) else { return Ok(None) };
        let mut read = || {
            let (array, _) = array(&text::read(&path, MAX_TABLE_MIB)?, self.notes)?;
            let rows = array.shape[0];
            let columns = array.shape[1];
            let frames = self.frames;
            if rows != frames {
                bail!(
                    "it has {rows} rows and joint_pos.csv has {frames}, so one is truncated or \
                     from another clip; copy the folder again"
                );
            }
            match count.map(|count| count * width) {
                Some(wanted) if columns != wanted => {
                    bail!(
                        "it has {columns} columns and its positions have {wanted}; export it again"
                    )
                }
                None if !columns.is_multiple_of(width) => {
                    bail!("it has {columns} columns, and each body needs {width}; export it again")
                }
                _ => Ok(Floats { shape: vec![rows, columns / width, width], ..array }),
            }
        };
        read().map(Some).map_err(|error| error.at(name))
    }

    /// Isaac Sim's numbers for the stored bodies, which `metadata.txt` prints as a NumPy array.
    fn body_indices(&mut self, count: usize) -> Result<Option<Vec<usize>>> {
        let Some(path) = beside(self.entry, "metadata.txt") else { return Ok(None) };
        let text = text::read(&path, 1).map_err(|error| error.at("metadata.txt"))?;
        let Some((_, rest)) = text.split_once("Body part indexes") else { return Ok(None) };
        let list = rest.split_once('[').and_then(|(_, rest)| rest.split_once(']'));
        let numbers = list.map_or("", |(list, _)| list).split([',', ' ', '\t', '\n']);
        let indices: Option<Vec<usize>> =
            numbers.filter(|word| !word.is_empty()).map(|word| word.parse().ok()).collect();
        let indices = indices.filter(|indices| indices.len() == count && indices[0] == 0);
        if indices.is_none() {
            self.notes.add(
                "ignored its metadata.txt, which does not list an index for each body of \
                 body_pos.csv, starting with 0",
            );
        }
        Ok(indices)
    }
}
