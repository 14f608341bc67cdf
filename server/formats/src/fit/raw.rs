//! What a robot format holds, in the file's own orders, and how its names map to a robot's.

use glam::{Quat, Vec3};
use motiondeck_shared::channel::{Blend, Channel, MAX_CHANNEL_WIDTH};
use motiondeck_shared::motion::Track;
use motiondeck_shared::query::QuatOrder;
use motiondeck_shared::skeleton::{MAX_BODIES, Skeleton};

use super::{Conventions, Mapping, after};
use crate::axes::rotation;
use crate::document::{Floats, Item};
use crate::error::{Flag, Notes, Result, bail, message, pass_its_robot, quote};

/// Room for the largest skeleton, and as many again that it lacks.
const MAX_STORED_BODIES: usize = 2 * MAX_BODIES;

/// One clip of a robot format, in the file's own orders. Its quaternions are the file's four
/// numbers, whatever their order.
#[derive(Clone, Default)]
pub struct RawClip {
    pub fps: f64,
    pub looping: bool,
    /// The root's positions and rotations, if the file keeps them apart from its bodies.
    pub root: Option<(Vec<Vec3>, Vec<Quat>)>,
    /// Metres in one of the file's units, if its format fixes that and the reader has applied it.
    pub known_scale: Option<f64>,
    /// The joint values, as frames by joints.
    pub dof_pos: Floats,
    /// The joint velocities, in the shape of `dof_pos`.
    pub dof_vel: Option<Floats>,
    pub bodies: Option<Bodies>,
    pub names: Names,
    /// The contacts, as frames by stored bodies.
    pub contacts: Option<Floats>,
    /// The other channels. Those that blend by slerp share the file's quaternion order.
    pub channels: Vec<Channel>,
    pub conventions: Conventions,
}

impl RawClip {
    /// A clip with nothing but its joint values so far.
    pub fn new(fps: f64, dof_pos: Floats, conventions: Conventions) -> Self {
        Self { fps, dof_pos, conventions, ..Self::default() }
    }

    pub fn frames(&self) -> usize {
        self.dof_pos.shape[0]
    }

    pub fn dof_count(&self) -> usize {
        self.dof_pos.shape[1]
    }

    /// The root's positions and quaternions, given the file's index for each of a robot's bodies.
    pub(super) fn root_track(&self, bodies: &[Option<usize>]) -> Option<(Vec<Vec3>, Vec<Quat>)> {
        self.root.clone().or_else(|| {
            let root = self.bodies.as_ref()?.track(bodies[0].unwrap_or_default(), QuatOrder::Xyzw);
            Some((root.pos, root.rot))
        })
    }

    /// A copy with its lengths and linear velocities multiplied by `scale`.
    pub(super) fn scaled(&self, scale: f64) -> Self {
        let mut scaled = Self { known_scale: Some(scale), ..self.clone() };
        let root = scaled.root.iter_mut().flat_map(|(pos, _)| pos);
        let bodies = scaled.bodies.iter_mut().flat_map(|it| it.pos.iter_mut().chain(&mut it.vel));
        root.chain(bodies).for_each(|vector| *vector *= scale as f32);
        for channel in &mut scaled.channels {
            if ["object_pos", "object_vel"].contains(&channel.spec.name.as_str()) {
                channel.values.iter_mut().for_each(|value| *value *= scale as f32);
            }
        }
        scaled
    }
}

/// Stored bodies, frame after frame. Each list but `pos` may be empty.
#[derive(Clone, Default)]
pub struct Bodies {
    pub count: usize,
    pub kind: BodyKind,
    /// Each body's number in a simulator's list, if the file stores only some of the robot's.
    pub indices: Option<Vec<usize>>,
    pub pos: Vec<Vec3>,
    pub rot: Vec<Quat>,
    pub vel: Vec<Vec3>,
    pub ang_vel: Vec<Vec3>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum BodyKind {
    /// Bodies in the world frame.
    #[default]
    World,
    /// Bodies in the root's frame.
    Local,
    /// A few unnamed bodies in the world frame, which serve only as evidence.
    Key,
}

impl Bodies {
    /// Makes bodies from positions of shape `[frames, bodies, 3]`.
    pub fn of_positions(pos: &Floats, kind: BodyKind) -> Result<Self> {
        let count = pos.shape[1];
        if !(1..=MAX_STORED_BODIES).contains(&count) {
            bail!("it stores {count} bodies; keep 1 to {MAX_STORED_BODIES}");
        }
        Ok(Self { count, kind, pos: pos.vectors(), ..Self::default() })
    }

    /// Reads the arrays of world positions, rotations, and linear and angular velocities under
    /// these keys. `read` returns an array of a shape, if the file has it.
    pub fn read(
        [pos, rot, vel, ang_vel]: [&str; 4],
        frames: usize,
        with_velocities: bool,
        read: impl Fn(&str, &[Option<usize>]) -> Result<Option<Floats>>,
    ) -> Result<Self> {
        let required = |key, count, width| match read(key, &[Some(frames), count, Some(width)])? {
            Some(values) => Ok(values),
            None => bail!("it has no `{key}`; export it again with every body's pose"),
        };
        let mut bodies = Self::of_positions(&required(pos, None, 3)?, BodyKind::World)?;
        let count = Some(bodies.count);
        bodies.rot = required(rot, count, 4)?.quats();
        if with_velocities {
            for (key, vectors) in [(vel, &mut bodies.vel), (ang_vel, &mut bodies.ang_vel)] {
                let values = read(key, &[Some(frames), count, Some(3)])?;
                *vectors = values.map(|values| values.vectors()).unwrap_or_default();
            }
        }
        Ok(bodies)
    }

    /// Drops the first body, which must not be the only one.
    pub fn remove_first(&mut self) {
        fn remove<T: Copy>(values: &mut Vec<T>, count: usize) {
            *values = values.chunks_exact(count).flat_map(|frame| &frame[1..]).copied().collect();
        }
        for vectors in [&mut self.pos, &mut self.vel, &mut self.ang_vel] {
            remove(vectors, self.count);
        }
        remove(&mut self.rot, self.count);
        self.count -= 1;
    }

    pub(super) fn track(&self, body: usize, quat: QuatOrder) -> Track {
        fn column<T: Copy>(values: &[T], body: usize, count: usize) -> Vec<T> {
            values.chunks_exact(count).map(|frame| frame[body]).collect()
        }
        let mut rot = column(&self.rot, body, self.count);
        rot.iter_mut().for_each(|rot| *rot = rotation(*rot, quat));
        let [pos, vel, ang_vel] =
            [&self.pos, &self.vel, &self.ang_vel].map(|values| column(values, body, self.count));
        Track { pos, rot, vel, ang_vel }
    }
}

/// What models call the free joint, which some files list first among their joints.
const FREE_JOINTS: [&str; 5] =
    ["root", "root_joint", "floating_base", "floating_base_joint", "freejoint"];

/// The names that a file gives.
#[derive(Clone, Default)]
pub struct Names {
    pub dofs: Option<Vec<String>>,
    pub bodies: Option<Vec<String>>,
}

impl Names {
    /// Reads the names from any of the keys that producers use.
    pub fn read(record: Item) -> Result<Self> {
        let either = |one, other| match record.names(one)? {
            None => record.names(other),
            names => Ok(names),
        };
        Ok(Self {
            dofs: either("dof_names", "joint_names")?,
            bodies: either("body_names", "link_body_list")?,
        })
    }

    /// Checks the names against the sizes of the arrays that they label.
    pub fn check_counts(&self, dofs: usize, bodies: Option<usize>) -> Result<()> {
        let check = |what, names: &Option<Vec<String>>, stored| match names.as_ref().map(Vec::len) {
            Some(named) if named != stored => {
                bail!("it names {named} {what} and stores {stored}; give each one name")
            }
            _ => Ok(()),
        };
        check("joints", &self.dofs, dofs)?;
        bodies.map_or(Ok(()), |count| check("bodies", &self.bodies, count))
    }

    /// For each of the robot's dofs, its column in the file, if the file names its joints. A scene
    /// may lack some of them, and go on to name those of objects. With `match_joints`, any file may
    /// lack some and have others.
    pub fn dof_mapping(
        &self,
        robot: &Skeleton,
        is_scene: bool,
        match_joints: bool,
    ) -> Result<Option<Mapping>> {
        let Some(names) = &self.dofs else { return Ok(None) };
        let mapping = mapping(robot.dof_names(), names);
        let found = mapping.iter().flatten().count();
        let is_alike = 2 * found > mapping.len().min(names.len());
        let or_match =
            is_alike.then(|| message!(", or fit it to this one with {}", Flag::MatchJoints));
        let fix = message!("{}{}", pass_its_robot(), or_match.unwrap_or_default());
        let missing = robot.dof_names().zip(&mapping).find(|(_, index)| index.is_none());
        let missing = missing.map(|(name, _)| name);
        for index in self.extra_dofs(&mapping, is_scene && 2 * found > mapping.len()) {
            let name = &names[index];
            if names[..index].contains(name) {
                bail!("it names joint {} twice; give each joint a name of its own", quote(name));
            }
            if !(match_joints && is_alike) {
                let instead = missing.map(|dof| format!(", but not `{dof}`")).unwrap_or_default();
                bail!(
                    "it names joint {}, which robot `{}` lacks{instead}; {}",
                    quote(name),
                    robot.name(),
                    fix
                );
            }
        }
        if let Some(name) = missing.filter(|_| !(is_scene || match_joints && is_alike)) {
            bail!(
                "it names {} joints, but not `{name}` of the {} of robot `{}`; {}",
                names.len(),
                robot.dof_count(),
                robot.name(),
                fix
            );
        }
        Ok(Some(mapping))
    }

    /// The columns of the named joints that are neither the robot's, which are in `mapping`, nor
    /// its free joint, nor those of a scene's objects.
    pub fn extra_dofs(&self, mapping: &[Option<usize>], is_scene: bool) -> Vec<usize> {
        let names = self.dofs.as_deref().unwrap_or_default();
        let first = usize::from(names.first().is_some_and(|name| FREE_JOINTS.contains(&&**name)));
        let end = if is_scene { after(mapping) } else { names.len() };
        (first..end).filter(|&index| !mapping.contains(&Some(index))).collect()
    }

    /// For each of the robot's bodies, its index in the file, if the file names its bodies. Either
    /// side may have some that the other lacks, since models of one robot differ in their fixed
    /// links, and some files keep only a few bodies.
    pub fn body_mapping(&self, robot: &Skeleton) -> Result<Option<Mapping>> {
        let Some(names) = &self.bodies else { return Ok(None) };
        let mut mapping = mapping(robot.body_names(), names);
        let found = mapping.iter().flatten().count();
        let jointed = robot.bodies().iter().filter(|body| !body.joints.is_empty()).count();
        if 2 * found <= names.len().min(1 + jointed)
            && let Some(index) = (0..names.len()).find(|&index| !mapping.contains(&Some(index)))
        {
            bail!(
                "it names body {}, which robot `{}` lacks; {}",
                quote(&names[index]),
                robot.name(),
                pass_its_robot()
            );
        }
        // A root goes by many names. Kinematics will show whether the first body is it.
        if mapping[0].is_none() && !names.is_empty() && !mapping.contains(&Some(0)) {
            mapping[0] = Some(0);
        }
        Ok(Some(mapping))
    }
}

fn mapping<'a>(wanted: impl Iterator<Item = &'a str>, names: &[String]) -> Mapping {
    wanted.map(|wanted| names.iter().position(|name| name == wanted)).collect()
}

/// Reads a record's other per-frame arrays, given the key, name and blend rule of each. One that
/// cannot be read is left out with a note, since the motion is good without it.
pub fn channels(
    record: Item,
    wanted: &[(&str, &str, Blend)],
    frames: usize,
    notes: &mut Notes,
) -> Vec<Channel> {
    let mut channels = Vec::new();
    for &(key, name, blend) in wanted {
        let Some(shape) = record.field(key).and_then(Item::shape) else { continue };
        let sizes: Vec<_> = shape.iter().copied().map(Some).collect();
        let read = || {
            let (&rows, frame) = shape.split_first()?;
            let values = record.floats(key, &sizes).ok()?.values;
            let is_flags = || values.iter().all(|&value| value == 0.0 || value == 1.0);
            let blend = if blend == Blend::Either && !is_flags() { Blend::Linear } else { blend };
            let channel = Channel::new(name, frame, blend, values);
            let is_whole = rows == frames
                && channel.values.iter().all(|value| value.is_finite())
                && (blend != Blend::Slerp || frame.last() == Some(&4));
            (is_whole && (1..=MAX_CHANNEL_WIDTH).contains(&channel.spec.width())).then_some(channel)
        };
        match read() {
            Some(channel) => channels.push(channel),
            None => notes.add(format!(
                "left out `{key}`, which is not a row of finite numbers for each frame"
            )),
        }
    }
    channels
}
