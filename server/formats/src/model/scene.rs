//! Everything in a model file, and which part of it is the robot.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use glam::Vec3;
use motiondeck_shared::shape::{Physics, Shape, Solid};
use motiondeck_shared::skeleton::{Body, Joint, Skeleton};

use super::mesh::{MeshFile, check_mesh_count};
use crate::Model;
use crate::error::{Error, Result, bail, quote};
use crate::tree::depth_first;

/// MuJoCo's colour for shapes that give none.
pub const GREY: [f32; 4] = [0.5, 0.5, 0.5, 1.0];

/// A body of the robot, or of whatever else is in the file.
pub struct Part {
    /// The body, whose parent is an index into the scene's parts, or `None` for the world.
    pub body: Body,
    /// Whether the body floats, whatever its parent does.
    pub free: bool,
    /// The shapes, whose `body` is not yet set, and their meshes are indices into the scene's.
    pub shapes: Vec<Shape>,
}

#[derive(Default)]
pub struct Scene {
    /// The model's name, which is empty if the file gives none.
    pub name: String,
    /// Parents come before their children.
    pub parts: Vec<Part>,
    pub meshes: Vec<MeshFile>,
    pub included_files: Vec<PathBuf>,
    /// Masses in kilograms, by body name. Only a URDF's are read.
    pub masses: BTreeMap<String, f32>,
    pub physics: Physics,
    pub notes: Vec<String>,
    /// Whether the format takes for granted that a root with no joint is free.
    pub floats: bool,
    /// What could not be read, and in which part. Such an error matters only within the robot.
    pub unread: Vec<(Option<usize>, Error)>,
}

/// Parts that hang together, and so may be the robot.
struct Tree {
    members: Vec<usize>,
    free: bool,
    /// How many dofs the tree has below its root.
    dofs: usize,
}

impl Scene {
    pub fn into_robot(mut self, path: &Path) -> Result<Model> {
        let mut trees = self.trees();
        trees.sort_by_key(|tree| std::cmp::Reverse(tree.dofs));
        self.refuse_unread(trees.first())?;
        let robot = self.choose(&trees)?;
        self.refuse_unread(Some(robot))?;
        let listed = self.without_base(robot)?;
        let parents = self.parts.iter().map(|part| part.body.parent.filter(|_| !part.free));
        let members = depth_first(&Vec::from_iter(parents), listed[0]);
        let numbers: HashMap<usize, usize> = members.iter().copied().zip(0..).collect();

        let mut bodies = Vec::new();
        let mut shapes = Vec::new();
        for (index, &member) in members.iter().enumerate() {
            let Part { body, shapes: own, .. } = &self.parts[member];
            let parent = body.parent.and_then(|parent| numbers.get(&parent).copied());
            bodies.push(Body { parent, ..body.clone() });
            let own = own.iter().filter(|shape| is_drawable(shape));
            shapes.extend(own.map(|shape| Shape { body: index as u16, ..shape.clone() }));
        }
        bodies[0].joints.clear();
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let name = if self.name.is_empty() { &*stem } else { &self.name };
        let skeleton = Skeleton::new(name, bodies)?;
        if !shapes.iter().any(|shape| shape.visible) {
            shapes.iter_mut().for_each(|shape| shape.visible = shape.rgba[3] > 0.0);
        }
        check_mesh_count(self.meshes.len())?;
        let meshes = self.locate_meshes(&mut shapes);
        let listed_order = listed.iter().map(|member| numbers[member]).collect();
        let Self { mut masses, physics, notes, included_files, .. } = self;
        masses.retain(|name, _| skeleton.body_names().any(|body| body == name));
        let bare = Model { path: path.into(), ..Model::bare(skeleton) };
        Ok(Model { shapes, meshes, masses, physics, listed_order, notes, included_files, ..bare })
    }

    fn trees(&self) -> Vec<Tree> {
        let mut trees = Vec::<Tree>::new();
        let mut tree_of = Vec::<usize>::new();
        for (index, part) in self.parts.iter().enumerate() {
            if let Some(parent) = part.body.parent.filter(|_| !part.free) {
                tree_of.push(tree_of[parent]);
                let tree = &mut trees[tree_of[parent]];
                tree.members.push(index);
                tree.dofs += part.body.joints.iter().flat_map(Joint::dofs).count();
            } else {
                tree_of.push(trees.len());
                trees.push(Tree { members: vec![index], free: part.free, dofs: 0 });
            }
        }
        trees
    }

    /// Fails if something unread is in the tree, or may be the robot because the tree is rigid.
    fn refuse_unread(&mut self, tree: Option<&Tree>) -> Result<()> {
        let matters = |(part, _): &(Option<usize>, _)| match tree {
            Some(tree) if tree.dofs > 0 => {
                part.is_some_and(|part| tree.members.binary_search(&part).is_ok())
            }
            _ => true,
        };
        self.unread.iter().position(matters).map_or(Ok(()), |at| Err(self.unread.remove(at).1))
    }

    /// The tree with over twice the dofs of any other, or else the only free one of its size.
    fn choose<'a>(&mut self, largest_first: &'a [Tree]) -> Result<&'a Tree> {
        let Some(largest) = largest_first.first() else {
            bail!("it has no bodies; pass the file that holds the robot, or one that includes it");
        };
        let mut rivals: Vec<_> =
            largest_first.iter().filter(|tree| 2 * tree.dofs >= largest.dofs).collect();
        if rivals.iter().any(|tree| tree.free) {
            rivals.retain(|tree| tree.free);
        }
        let name = |tree: &Tree| quote(&self.parts[tree.members[0]].body.name);
        let robot = rivals[0];
        if let Some(other) = rivals.get(1) {
            bail!(
                "bodies {} and {} could each be the robot's root; pass a model of the robot alone",
                name(robot),
                name(other)
            );
        }
        let mut others = largest_first.iter().filter(|tree| tree.members[0] != robot.members[0]);
        if let Some(other) = others.find(|tree| tree.free || tree.dofs > 0) {
            self.notes.push(format!(
                "took {} and the bodies below it as the robot, and left out others that move, \
                 such as {}",
                name(robot),
                name(other)
            ));
        }
        Ok(robot)
    }

    /// The tree's members from the body that the motion places. Joints above that are not dofs.
    fn without_base<'a>(&mut self, tree: &'a Tree) -> Result<&'a [usize]> {
        let (base, members) = tree.members.split_at(self.carriers(tree));
        let root = &self.parts[members[0]];
        let name = quote(&root.body.name);
        let held = base.iter().chain(&members[..1]).flat_map(|&part| &self.parts[part].body.joints);
        let dropped: Vec<_> = held.flat_map(Joint::dofs).map(|dof| dof.name.as_str()).collect();
        let dropped = (!dropped.is_empty()).then(|| quote(&dropped.join(" ")));
        match (dropped, root.free) {
            (None, free) if free || self.floats => {}
            (Some(_), true) => bail!("body {name} must be a free root with no other joint"),
            (None, _) => self.notes.push(format!(
                "body {name} has no free joint; assumed that it is the root, which the motion places"
            )),
            (Some(dropped), false) => self.notes.push(format!(
                "assumed that body {name} is the root, which the motion places; the joints that \
                 hold it to the world are not dofs ({dropped})"
            )),
        }
        Ok(members)
    }

    /// How many bodies at the top only carry the root, by three slides and then three turns.
    fn carriers(&self, tree: &Tree) -> usize {
        let mut slides = Vec::new();
        for (depth, &member) in tree.members.iter().enumerate().take(8) {
            let part = &self.parts[member];
            for joint in &part.body.joints {
                slides.extend(joint.dofs().iter().map(|_| matches!(joint, Joint::Slide { .. })));
            }
            if slides == [true, true, true, false, false, false] {
                return depth;
            }
            let is_child = |other: &&usize| self.parts[**other].body.parent == Some(member);
            if !part.shapes.is_empty() || tree.members.iter().filter(is_child).count() != 1 {
                break;
            }
        }
        0
    }

    /// Finds the meshes that these shapes use, and numbers each once.
    fn locate_meshes(&self, shapes: &mut [Shape]) -> Vec<MeshFile> {
        let mut files = Vec::<MeshFile>::new();
        let mut numbers = HashMap::new();
        for shape in shapes {
            let Solid::Mesh { index, .. } = &mut shape.solid else { continue };
            *index = *numbers.entry(*index).or_insert_with(|| {
                let file = self.meshes[*index as usize].located();
                files.iter().position(|known| known.is_same(&file)).unwrap_or_else(|| {
                    files.push(file);
                    files.len() - 1
                }) as u32
            });
        }
        files
    }
}

/// Whether a shape can be drawn. One that cannot is no reason to refuse the skeleton.
fn is_drawable(shape: &Shape) -> bool {
    let sizes = match shape.solid {
        Solid::Sphere { radius } => Vec3::splat(radius),
        Solid::Capsule { radius, half_length } | Solid::Cylinder { radius, half_length } => {
            Vec3::new(radius, radius, half_length)
        }
        Solid::Box { half_sizes: sizes } | Solid::Ellipsoid { radii: sizes } => sizes,
        Solid::Mesh { scale, .. } => scale.abs(),
    };
    let has_size = sizes.is_finite() && sizes.min_element() >= 0.0;
    has_size && shape.pos.is_finite() && shape.rot.is_normalized()
}

/// A file's red, green, blue and opacity, kept within 0 to 1.
pub fn colour(rgba: [f64; 4]) -> [f32; 4] {
    rgba.map(|part| part.clamp(0.0, 1.0) as f32)
}

/// A dof's limits. Every format leaves a joint free by ends that are equal or reversed.
pub fn range(low: f64, high: f64) -> Option<[f32; 2]> {
    let ends = [low as f32, high as f32];
    (low < high && ends.iter().all(|end| end.is_finite())).then_some(ends)
}
