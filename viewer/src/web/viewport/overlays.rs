//! Lines and dots over the robot: joint axes, the root's trail, velocities and contacts.

use eframe::egui::{Color32, Painter, Pos2, Rect, Shape, Stroke, vec2};
use glam::{Mat4, Vec3};
use motiondeck_shared::skeleton::Joint;
use motiondeck_shared::wire::Series;

use crate::camera::Camera;
use crate::player::Picture;
use crate::session::Session;
use crate::view::Overlay;
use crate::web::scene::Instance;
use crate::web::{probe, theme};

/// The length of a joint's axis, in robot heights.
const AXIS_LENGTH: f32 = 0.06;
/// A velocity's line is as long as the body would go in this many seconds.
const VELOCITY_SECONDS: f32 = 0.15;
/// The trail's length on each side of the playhead. A long clip's whole path would hide the robot.
const TRAIL_SECONDS: f64 = 6.0;

/// Paints points and lines that are given in world coordinates.
struct WorldPainter<'a> {
    painter: &'a Painter,
    focus: Vec3,
    clip_from_focus: Mat4,
}

pub fn paint(painter: &Painter, camera: &Camera, session: &Session, main: &Instance) {
    let Some(picture) = session.picture() else { return };
    let clip_from_focus = camera.clip_from_focus(painter.clip_rect().aspect_ratio());
    let world = WorldPainter { painter, focus: camera.focus, clip_from_focus };
    for overlay in &session.view.overlays {
        match overlay {
            Overlay::Axes => world.axes(picture),
            Overlay::Trail => {
                session.trail().into_iter().for_each(|trail| world.trail(trail, picture))
            }
            Overlay::Velocities => {
                for (&pos, &vel) in main.pose.body_pos.iter().zip(&picture.state.body_vel) {
                    world.arrow(pos, VELOCITY_SECONDS * vel, theme::WARNING);
                }
            }
            Overlay::Contacts => {
                let on_floor = |point: Vec3| world.project(point.with_z(0.0));
                for at in main.contacts().into_iter().filter_map(on_floor) {
                    painter.circle_filled(at, 3.5, theme::HELD);
                }
            }
            Overlay::Bones => {}
        }
    }
    for (name, &pos) in picture.clip.skeleton.body_names().zip(&main.pose.body_pos) {
        let Some(at) = world.project(pos) else { continue };
        let dot = Rect::from_center_size(at, vec2(2.0, 2.0));
        probe::mark(painter, &format!("origin of {name}"), dot);
    }
}

impl WorldPainter<'_> {
    /// A point's position on screen, or `None` if it is behind the camera.
    fn project(&self, point: Vec3) -> Option<Pos2> {
        let clip = self.clip_from_focus * (point - self.focus).extend(1.0);
        let rect = self.painter.clip_rect();
        (clip.z > 0.0).then(|| rect.center() + vec2(clip.x, -clip.y) / clip.w * rect.size() / 2.0)
    }

    fn arrow(&self, from: Vec3, along: Vec3, colour: Color32) {
        if let [Some(tail), Some(head)] = [from, from + along].map(|point| self.project(point)) {
            self.painter.line_segment([tail, head], Stroke::new(2.0, colour));
            self.painter.circle_filled(head, 2.0, colour);
        }
    }

    /// Draws each joint's axis, in the colour of the body's axis that it is nearest to.
    fn axes(&self, Picture { clip, state, .. }: &Picture) {
        let length = AXIS_LENGTH * clip.bones.height;
        for (index, body) in clip.skeleton.bodies().iter().enumerate() {
            let pos = state.pose.body_pos[index];
            let rot = state.pose.body_rot[index];
            for joint in &body.joints {
                let (anchor, axes) = match joint {
                    Joint::Hinge { axis, anchor, .. } => (*anchor, std::slice::from_ref(axis)),
                    Joint::Slide { axis, .. } => (Vec3::ZERO, std::slice::from_ref(axis)),
                    Joint::Ball { anchor, .. } => (*anchor, &Vec3::AXES[..]),
                    Joint::Unplaced { .. } => continue,
                };
                for &axis in axes {
                    let colour = theme::AXES[axis.abs().max_position()];
                    self.arrow(pos + rot * anchor, rot * axis * length, colour);
                }
            }
        }
    }

    /// Draws the root's path: bright up to the playhead, and dim after it.
    fn trail(&self, series: &Series, Picture { clip, frame, .. }: &Picture) {
        let [x, y, z] = &series.lines[..] else { return };
        let per_bin = series.frames_per_bin.max(1) as usize;
        let now = *frame as usize / per_bin;
        let reach = (TRAIL_SECONDS * clip.info.fps) as usize / per_bin;
        let point = |bin: usize| {
            let ends = [x.get(bin)?, y.get(bin)?, z.get(bin)?];
            self.project(ends.map(|&[low, high]| f32::midpoint(low, high)).into())
        };
        for (bins, strength) in [(now.saturating_sub(reach)..=now, 1.0), (now..=now + reach, 0.4)] {
            let stroke = Stroke::new(2.0, theme::CACHED.gamma_multiply(strength));
            for run in Vec::from_iter(bins.map(point)).split(Option::is_none) {
                self.painter.add(Shape::line(run.iter().flatten().copied().collect(), stroke));
            }
        }
    }
}
