//! Lines and dots over the robot: joint axes, the root's trail, velocities and contacts.

use eframe::egui::{Color32, Painter, Pos2, Rect, Shape, Stroke, vec2};
use glam::{Mat4, Vec3};
use motiondeck_shared::skeleton::Joint;
use motiondeck_shared::wire::Series;

use crate::camera::Camera;
use crate::cast::Actor;
use crate::player::Picture;
use crate::session::Session;
use crate::view::Aid;
use crate::web::{probe, theme};

/// In robot heights.
const AXIS_LENGTH: f32 = 0.06;
/// A velocity's line is as long as the body would go in this many seconds.
const VELOCITY_SECONDS: f32 = 0.15;
/// Before the playhead and after it. A long clip's whole path would hide the robot.
const TRAIL_SECONDS: f64 = 6.0;

/// Draws in the world.
struct Sketch<'a> {
    painter: &'a Painter,
    focus: Vec3,
    clip_from_focus: Mat4,
}

pub fn paint(painter: &Painter, camera: &Camera, session: &Session, lead: &Actor<'_>) {
    let Some(picture) = session.picture() else { return };
    let clip_from_focus = camera.clip_from_focus(painter.clip_rect().aspect_ratio());
    let sketch = Sketch { painter, focus: camera.focus(), clip_from_focus };
    for aid in &session.view.aids {
        match aid {
            Aid::Axes => sketch.axes(picture),
            Aid::Trail => {
                session.trail().into_iter().for_each(|trail| sketch.trail(trail, picture))
            }
            Aid::Velocities => {
                for (&pos, &vel) in lead.pose.body_pos.iter().zip(&picture.state.body_vel) {
                    sketch.arrow(pos, VELOCITY_SECONDS * vel, theme::WARNING);
                }
            }
            Aid::Contacts => {
                for at in
                    lead.contacts().into_iter().filter_map(|it| sketch.project(it.with_z(0.0)))
                {
                    painter.circle_filled(at, 3.5, theme::HELD);
                }
            }
            Aid::Bones => {}
        }
    }
    for (name, &pos) in picture.clip.skeleton.body_names().zip(&lead.pose.body_pos) {
        let Some(at) = sketch.project(pos) else { continue };
        probe::mark(
            painter,
            &format!("origin of {name}"),
            Rect::from_center_size(at, vec2(2.0, 2.0)),
        );
    }
}

impl Sketch<'_> {
    /// `None` behind the camera.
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

    /// Each in the colour of the body's axis that it is nearest to.
    fn axes(&self, Picture { clip, state, .. }: &Picture) {
        let length = AXIS_LENGTH * clip.figure.height();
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

    /// Bright as far as it has been played.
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
