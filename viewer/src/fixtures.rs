//! Clips for tests, in which every position says where it came from.

use std::ops::Range;

use glam::{Quat, Vec3};
use motiondeck_shared::report::ClipInfo;
use motiondeck_shared::shape::{Shape, Solid};
use motiondeck_shared::skeleton::{Body, Dof, Joint, Skeleton};
use motiondeck_shared::wire::{Frame, Pose, Window};

pub const BODIES: usize = 2;

pub fn body(name: &str, parent: Option<usize>, pos: [f32; 3]) -> Body {
    let axis = Vec3::Y;
    let anchor = Vec3::ZERO;
    let hinge = |_| Joint::Hinge { dof: Dof::free(name), axis, anchor, reference: 0.0 };
    let joints = parent.iter().map(hinge).collect();
    Body { name: name.into(), parent, pos: pos.into(), rot: Quat::IDENTITY, com: None, joints }
}

pub fn skeleton() -> Skeleton {
    let bodies = vec![body("root", None, [0.0; 3]), body("tip", Some(0), [0.0, 0.0, 1.0])];
    Skeleton::new("stick", bodies).unwrap()
}

pub fn shape(body: u16, solid: Solid) -> Shape {
    let rot = Quat::IDENTITY;
    Shape { body, pos: Vec3::ZERO, rot, solid, rgba: [1.0; 4], visible: true, collides: true }
}

pub fn info(id: u32, frames: u32) -> ClipInfo {
    let mut info = ClipInfo::default();
    info.id = id;
    info.name = format!("clip{id}");
    info.frames = frames;
    info.fps = 30.0;
    info
}

pub fn position(clip: u32, frame: u32, body: usize) -> Vec3 {
    Vec3::new(clip as f32, frame as f32, body as f32)
}

pub fn window(clip: u32, frames: Range<u32>) -> Window {
    let frame = |frame| Frame {
        pose: Pose {
            body_pos: (0..BODIES).map(|body| position(clip, frame, body)).collect(),
            body_rot: vec![Quat::IDENTITY; BODIES],
        },
        body_vel: vec![Vec3::ZERO; BODIES],
        body_ang_vel: vec![Vec3::ZERO; BODIES],
        dof_pos: vec![0.0],
        dof_vel: vec![0.0],
        ghost: None,
    };
    Window { clip, start: frames.start, frames: frames.map(frame).collect() }
}
