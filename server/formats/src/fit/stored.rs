//! What a robot format holds, in the file's own orders.

use glam::{Quat, Vec3};
use motiondeck_shared::channel::Channel;
use motiondeck_shared::motion::Track;
use motiondeck_shared::query::QuatOrder;
use motiondeck_shared::skeleton::MAX_BODIES;

use crate::JointOrder;
use crate::axes::rotation;
use crate::error::{Result, bail};
use crate::record::Floats;

/// Room for the largest skeleton, and as many again that it lacks.
const MAX_STORED_BODIES: usize = 2 * MAX_BODIES;

/// One clip. Its quaternions are the file's four numbers, whatever their order.
#[derive(Clone)]
pub struct Stored {
    pub fps: f64,
    pub looping: bool,
    /// Positions and rotations, if the file keeps them apart from its bodies.
    pub root: Option<(Vec<Vec3>, Vec<Quat>)>,
    /// Metres in one of the file's units, if its format fixes that and the reader has applied it.
    pub known_scale: Option<f64>,
    /// Frames by joints.
    pub dof_pos: Floats,
    /// Shaped as `dof_pos` is.
    pub dof_vel: Option<Floats>,
    pub bodies: Option<Bodies>,
    pub names: Names,
    /// Frames by stored bodies.
    pub contacts: Option<Floats>,
    /// The others. Those that blend by slerp share the file's quaternion order.
    pub channels: Vec<Channel>,
    pub habits: Habits,
}

impl Stored {
    /// A clip with nothing but its joint values so far.
    pub fn new(fps: f64, dof_pos: Floats, habits: Habits) -> Self {
        Self {
            fps,
            looping: false,
            root: None,
            known_scale: None,
            dof_pos,
            dof_vel: None,
            bodies: None,
            names: Names::default(),
            contacts: None,
            channels: Vec::new(),
            habits,
        }
    }

    pub fn frames(&self) -> usize {
        self.dof_pos.shape[0]
    }

    pub fn dof_count(&self) -> usize {
        self.dof_pos.shape[1]
    }

    /// With its lengths and linear velocities multiplied by `scale`.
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

    pub(super) fn check(&self) -> Result<()> {
        if self.frames() == 0 {
            bail!("it has no frames; remove it");
        }
        let bodies = self.bodies.as_ref().map(|bodies| bodies.count);
        self.names.check_counts(self.dof_count(), bodies)
    }
}

/// What a format's producers do.
#[derive(Clone, Copy)]
pub struct Habits {
    pub quat: Habit<QuatOrder>,
    pub joint_order: Habit<JointOrder>,
    /// Whether three hinges on one body usually hold a rotation vector.
    pub balls: bool,
    /// Whether joints may be left out, and objects follow the robot among the joints and bodies.
    pub is_scene: bool,
}

/// How far a format fixes an order.
#[derive(Clone, Copy)]
pub enum Habit<T> {
    /// Its producers all use this one.
    Always(T),
    /// The file says that it is this one. That holds, with a note if its motion disagrees.
    Stated(T),
    /// It is defined to be this one, but the file's bodies or motion, or an option, may say otherwise.
    Usually(T),
    /// Both are common, so to fall back on this one is an assumption.
    Perhaps(T),
}

/// The names that a file gives.
#[derive(Clone, Default)]
pub struct Names {
    pub dofs: Option<Vec<String>>,
    pub bodies: Option<Vec<String>>,
}

/// Stored bodies, frame after frame. Each list but `pos` may be empty.
#[derive(Clone, Default)]
pub struct Bodies {
    pub count: usize,
    pub kind: BodyKind,
    /// If they are only some of the robot's, each one's number in a simulator's list.
    pub indices: Option<Vec<usize>>,
    pub pos: Vec<Vec3>,
    pub rot: Vec<Quat>,
    pub vel: Vec<Vec3>,
    pub ang_vel: Vec<Vec3>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum BodyKind {
    /// In the world frame.
    #[default]
    World,
    /// In the root's frame.
    Local,
    /// A few unnamed ones in the world frame, which serve only as evidence.
    Key,
}

impl Bodies {
    /// From positions of shape `[frames, bodies, 3]`.
    pub fn of_positions(pos: &Floats, kind: BodyKind) -> Result<Self> {
        let count = pos.shape[1];
        if !(1..=MAX_STORED_BODIES).contains(&count) {
            bail!("it stores {count} bodies; keep 1 to {MAX_STORED_BODIES}");
        }
        Ok(Self { count, kind, pos: pos.vectors(), ..Self::default() })
    }

    /// From the arrays of world positions, rotations, and linear and angular velocities under
    /// these keys. `read` gives an array of a shape, if the file has it.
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
        bodies.rot = required(rot, count, 4)?.quats(QuatOrder::Xyzw);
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
