//! COLLADA (`.dae`) meshes, placed and scaled as their scene says.
//!
//! `up_axis` is ignored, as in RViz, which is where the authors of a URDF line their meshes up.
//! mesh-loader 0.1.13 would not do: it applies nested transforms in reverse, draws a repeated
//! geometry once, allocates by the counts that a file claims, and panics on a bad index.

use std::collections::HashMap;
use std::path::Path;
use std::str::FromStr;

use glam::{Mat4, Vec3};

use super::{Triangle, check_count};
use crate::error::{Error, Result, bail, invalid, quote};
use crate::model::xml::{self, Element};

/// Nodes may refer to each other, so a small file can describe an endless scene.
const MAX_DEPTH: usize = 128;
/// The most text that is parsed, as a multiple of the file's size, beyond the first 16 MiB.
const MAX_REREADS: usize = 4;
/// A visit to an element counts as this much text.
const ELEMENT_BYTES: usize = 16;

const FACES: [&str; 5] = ["triangles", "polylist", "polygons", "trifans", "tristrips"];

pub fn triangles(text: &str) -> Result<Vec<Triangle>> {
    let (root, _) = xml::parse(text, Path::new(""))?;
    if root.tag != "COLLADA" {
        bail!("it is XML, but not a DAE file; export it as STL, OBJ or DAE");
    }
    let mut reader =
        Reader { text_left: MAX_REREADS * text.len() + (16 << 20), ..Reader::default() };
    reader.index(&root);
    let unit = root.child("asset").and_then(|asset| asset.child("unit")?.get("meter"));
    // Some exporters write the decimal comma of their locale.
    let metres = unit.and_then(|unit| unit.trim().replace(',', ".").parse().ok()).unwrap_or(1.0);

    let chosen = root.child("scene").and_then(|scene| scene.child("instance_visual_scene"));
    let chosen = chosen.map(|instance| reader.target(instance, "url")).transpose()?;
    let scene = chosen.or_else(|| root.child("library_visual_scenes")?.child("visual_scene"));
    let Some(scene) = scene else { bail!("it has no scene; export it again") };
    reader.visit(scene, Mat4::from_scale(Vec3::splat(metres)), 0)?;
    Ok(reader.drawn)
}

#[derive(Default)]
struct Reader<'a> {
    by_id: HashMap<&'a str, &'a Element>,
    /// The triangles of each geometry by its id, in its own frame.
    geometries: HashMap<&'a str, Vec<Triangle>>,
    drawn: Vec<Triangle>,
    text_left: usize,
}

impl<'a> Reader<'a> {
    fn index(&mut self, element: &'a Element) {
        self.by_id.extend(element.get("id").map(|id| (id, element)));
        element.children.iter().for_each(|child| self.index(child));
    }

    fn target(&self, element: &Element, attribute: &str) -> Result<&'a Element> {
        let id = element.get(attribute).unwrap_or_default().trim_start_matches('#');
        self.by_id.get(id).copied().ok_or_else(|| element.bad(attribute, ", which is missing"))
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.text_left = self.text_left.checked_sub(bytes).ok_or_else(endless)?;
        Ok(())
    }

    fn list<T: FromStr>(&mut self, element: &Element) -> Result<Vec<T>> {
        self.spend(element.text.len())?;
        let parse = |word: &str| match word.parse().or_else(|_| word.replace(',', ".").parse()) {
            Ok(number) => Ok(number),
            Err(_) => bail!("{element} has {} among its numbers", quote(word)),
        };
        element.text.split_ascii_whitespace().map(parse).collect()
    }

    fn visit(&mut self, node: &'a Element, mut transform: Mat4, depth: usize) -> Result<()> {
        self.spend(ELEMENT_BYTES * node.children.len())?;
        if depth > MAX_DEPTH {
            return Err(endless());
        }
        for child in &node.children {
            if matches!(child.tag.as_str(), "matrix" | "translate" | "rotate" | "scale") {
                transform *= self.transform(child)?;
            }
        }
        for child in &node.children {
            match child.tag.as_str() {
                "node" => self.visit(child, transform, depth + 1)?,
                "instance_node" => self.visit(self.target(child, "url")?, transform, depth + 1)?,
                "instance_geometry" => self.draw(self.target(child, "url")?, transform)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn transform(&mut self, element: &Element) -> Result<Mat4> {
        Ok(match (element.tag.as_str(), &self.list::<f32>(element)?[..]) {
            ("matrix", rows) if rows.len() == 16 => Mat4::from_cols_slice(rows).transpose(),
            ("translate", &[x, y, z]) => Mat4::from_translation(Vec3::new(x, y, z)),
            ("scale", &[x, y, z]) => Mat4::from_diagonal(glam::vec4(x, y, z, 1.0)),
            ("rotate", &[x, y, z, degrees]) => (Vec3::new(x, y, z).try_normalize())
                .map_or(Mat4::IDENTITY, |axis| Mat4::from_axis_angle(axis, degrees.to_radians())),
            _ => bail!("{element} has the wrong number of values"),
        })
    }

    fn draw(&mut self, geometry: &'a Element, transform: Mat4) -> Result<()> {
        let Some(id) = geometry.get("id") else { return Ok(()) };
        if !self.geometries.contains_key(id) {
            let mut triangles = Vec::new();
            for mesh in geometry.children_tagged("mesh") {
                let Some(vertices) = mesh.child("vertices") else { continue };
                let positions = self.positions(vertices)?;
                for faces in mesh.children.iter().filter(|it| FACES.contains(&it.tag.as_str())) {
                    self.add_faces(faces, &positions, &mut triangles)?;
                }
            }
            self.geometries.insert(id, triangles);
        }
        let own = &self.geometries[id];
        check_count(self.drawn.len() + own.len())?;
        let mirrors = transform.determinant() < 0.0;
        self.drawn.extend(own.iter().map(|&[a, b, c]| {
            let corners = if mirrors { [a, c, b] } else { [a, b, c] };
            corners.map(|corner| (transform * corner.extend(1.0)).truncate())
        }));
        Ok(())
    }

    fn add_faces(
        &mut self,
        faces: &Element,
        points: &[Vec3],
        all: &mut Vec<Triangle>,
    ) -> Result<()> {
        let kind = faces.tag.as_str();
        // Each corner has an index for each input: its position, normal and so on.
        let offset = |input: &Element| whole(input, "offset").unwrap_or(0);
        let stride = faces.children_tagged("input").map(offset).max().unwrap_or(0) + 1;
        let column = offset(input(faces, "VERTEX")?);
        let sizes = faces.child("vcount").map(|sizes| self.list::<usize>(sizes)).transpose()?;
        let mut sizes = sizes.into_iter().flatten();
        for list in faces.children_tagged("p") {
            let indices = self.list::<usize>(list)?;
            let corners = indices.chunks_exact(stride).map(|it| points.get(it[column]).copied());
            let corners: Option<Vec<Vec3>> = corners.collect();
            let Some(corners) = corners else { bail!("{list} names a missing vertex") };
            let mut rest = &corners[..];
            while !rest.is_empty() {
                let size = match kind {
                    "triangles" => 3,
                    "polylist" => sizes.next().unwrap_or(usize::MAX),
                    _ => rest.len(),
                };
                let Some(face) = rest.split_off(..size) else { bail!("{list} ends within a face") };
                check_count(all.len() + size)?;
                all.extend((2..size).map(|last| match (kind, last % 2) {
                    ("tristrips", 0) => [face[last - 2], face[last - 1], face[last]],
                    ("tristrips", _) => [face[last - 1], face[last - 2], face[last]],
                    _ => [face[0], face[last - 1], face[last]],
                }));
            }
        }
        Ok(())
    }

    fn positions(&mut self, vertices: &Element) -> Result<Vec<Vec3>> {
        let source = self.target(input(vertices, "POSITION")?, "source")?;
        let values = self.list::<f32>(source.required_child("float_array")?)?;
        let accessor = source.child("technique_common").and_then(|it| it.child("accessor"));
        let layout = |name| whole(accessor?, name);
        let values = values.get(layout("offset").unwrap_or(0)..).unwrap_or_default();
        let points = values.chunks_exact(layout("stride").unwrap_or(3).max(3));
        Ok(points.map(Vec3::from_slice).collect())
    }
}

fn input<'a>(owner: &'a Element, semantic: &str) -> Result<&'a Element> {
    let input = owner.children_tagged("input").find(|it| it.get("semantic") == Some(semantic));
    input.ok_or_else(|| invalid!("{owner} has no {semantic} input"))
}

fn whole(element: &Element, attribute: &str) -> Option<usize> {
    element.get(attribute)?.trim().parse::<u16>().ok().map(usize::from)
}

fn endless() -> Error {
    Error::format("its parts refer to each other too many times; export it as one mesh")
}
