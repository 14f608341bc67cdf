//! The 3D view: its robots, its camera, the pointer's control of both, and the buttons around it.

mod overlays;

use std::rc::Rc;

use eframe::egui::{Color32, Pos2, Rect, Response, Sense, Ui, vec2};
use glam::Vec2;

use super::panels::{Panels, Tab};
use super::probe;
use super::renderer::Renderer;
use super::scene::{self, SPACING};
use super::theme::{self, Pen};
use super::widgets::{Chip, ROW};
use crate::camera::{Camera, Orbit};
use crate::player::Picture;
use crate::session::Session;
use crate::view::{Overlay, View};

const RADIANS_PER_POINT: f32 = 0.007;
const SCROLL_POINTS_TO_DOUBLE: f32 = 350.0;
/// The longest jump in a clip that the camera eases after. It cuts across a longer one.
const MAX_FOLLOWED_SECONDS: f64 = 0.6;
const PRESETS: [(&str, Orbit); 3] =
    [("Front", Orbit::FRONT), ("Side", Orbit::SIDE), ("Top", Orbit::TOP)];

pub struct Viewport {
    renderer: Renderer,
    /// The camera as it would be with only the main clip's robot in view.
    camera: Camera,
    followed: Option<Picture>,
}

impl Viewport {
    pub fn new(renderer: Renderer) -> Self {
        Self { renderer, camera: Camera::default(), followed: None }
    }

    /// Returns the rectangle that the viewport fills.
    pub fn show(&mut self, ui: &mut Ui, session: &mut Session, panels: &mut Panels) -> Rect {
        let (rect, response) =
            ui.allocate_exact_size(ui.available_size(), Sense::CLICK | Sense::DRAG);
        probe::mark(ui.painter(), "viewport", rect);
        steer(ui, &response, &mut session.view);
        self.follow(session);

        let mut camera = self.camera;
        if session.view.side_by_side && session.other_picture().is_some() {
            camera.focus += 0.5 * SPACING * camera.height * camera.right();
        }
        let pixels = Vec2::new(rect.width(), rect.height()) * ui.pixels_per_point();
        let instances = scene::instances(session, &camera);
        self.renderer.draw(&camera, &instances, pixels.round().as_uvec2());
        let whole = Rect::from_min_max(Pos2::ZERO, Pos2::new(1.0, 1.0));
        ui.painter().image(self.renderer.image, rect, whole, Color32::WHITE);

        if let (Some(main), Some(picture)) = (instances.first(), session.picture()) {
            overlays::paint(&ui.painter_at(rect), &camera, session, main);
            if let Some(at) = response.interact_pointer_pos().filter(|_| response.clicked()) {
                let point = 2.0 * (at - rect.center()) / rect.size();
                let body = main.pick(camera.ray(rect.aspect_ratio(), Vec2::new(point.x, -point.y)));
                session.view.body =
                    body.map(|body| picture.clip.skeleton.bodies()[body].name.clone());
                panels.tab = body.map(|_| Tab::Robot).or(panels.tab);
            }
        }
        show_captions(ui, rect, session, panels);
        rect
    }

    fn follow(&mut self, session: &Session) {
        self.camera.orbit = session.view.orbit;
        let before = std::mem::replace(&mut self.followed, session.picture().cloned());
        let Some(Picture { clip, frame, state, .. }) = session.picture() else { return };
        let centre = clip.bones.centre(&state.pose);
        let seconds = before
            .filter(|before| Rc::ptr_eq(&before.clip, clip))
            .map(|before| f64::from(before.frame.abs_diff(*frame)) / clip.info.fps);
        match seconds {
            Some(_) if !session.view.follows => {}
            Some(seconds @ ..=MAX_FOLLOWED_SECONDS) => self.camera.follow(centre, seconds as f32),
            _ => self.camera.cut_to(centre, clip.bones.height),
        }
    }
}

fn steer(ui: &Ui, response: &Response, view: &mut View) {
    let (scroll, pinch) = ui.input(|input| (input.smooth_scroll_delta.y, input.zoom_delta()));
    let zoom = pinch * (scroll / SCROLL_POINTS_TO_DOUBLE).exp2();
    let drag = Vec2::new(response.drag_delta().x, response.drag_delta().y) * RADIANS_PER_POINT;
    view.orbit = view.orbit.moved(drag, if response.hovered() { zoom } else { 1.0 });
}

/// Draws the text and the buttons at the viewport's edges.
fn show_captions(ui: &Ui, viewport: Rect, session: &mut Session, panels: &mut Panels) {
    let rect = viewport.shrink2(vec2(14.0, 12.0));
    let line = |top: f32| rect.with_min_y(top).with_max_y(top + ROW);
    let mut top = line(rect.top());
    panels.show_tabs(ui, &mut top, session);
    let Some(clip) = session.picture().map(|picture| picture.clip.clone()) else { return };
    theme::TITLE.write_name(ui.painter(), top, &clip.info.name);
    let fps = (clip.info.fps * 100.0).round() / 100.0;
    let skeleton = &clip.skeleton;
    let facts = format!("{}  ·  {} bodies  ·  {fps} fps", skeleton.name(), skeleton.bodies().len());
    let mut facts_row = line(rect.top() + ROW);
    theme::SMALL.write_left(ui.painter(), &mut facts_row, &facts);
    if session.picture().is_some_and(|picture| picture.state.ghost.is_some()) {
        theme::dot(ui.painter(), &mut facts_row, theme::FAILURE);
        theme::SMALL.write_left(ui.painter(), &mut facts_row, "rollout");
    }
    comparison(ui, line(rect.top() + 2.0 * ROW), session);
    toolbar(ui, line(rect.bottom() - ROW), session, panels);
}

/// Moves the camera to a side of the robot.
pub fn go_to(session: &mut Session, preset: Orbit) {
    let Some(picture) = session.picture() else { return };
    let forward = picture.clip.bones.forward(&picture.state.pose);
    session.view.orbit =
        Orbit { azimuth: forward.truncate().to_angle() + preset.azimuth, ..preset };
}

fn comparison(ui: &Ui, mut row: Rect, session: &mut Session) {
    let Some(other) = session.other_picture().map(|other| other.clip.clone()) else { return };
    let view = &mut session.view;
    for (name, is_apart) in [("Overlaid", false), ("Side by side", true)] {
        if Chip::new(name).on(view.side_by_side == is_apart).left(ui, &mut row).clicked() {
            view.side_by_side = is_apart;
        }
    }
    if Chip::new("Stop").left(ui, &mut row).clicked() {
        view.versus = None;
    }
    row.min.x += 4.0;
    Pen(14.0, theme::OTHER).write_name(ui.painter(), row, &other.info.name);
}

fn toolbar(ui: &Ui, mut row: Rect, session: &mut Session, panels: &mut Panels) {
    for overlay in Overlay::ALL {
        let is_on = session.view.overlays.contains(&overlay);
        if Chip::new(&format!("{overlay:?}")).on(is_on).left(ui, &mut row).clicked() {
            session.view.toggle(overlay);
        }
    }
    panels.wants_screenshot |= Chip::new("Screenshot").right(ui, &mut row).clicked();
    session.view.follows ^=
        Chip::new("Follow").on(session.view.follows).right(ui, &mut row).clicked();
    for (name, preset) in PRESETS.into_iter().rev() {
        if Chip::new(name).right(ui, &mut row).clicked() {
            go_to(session, preset);
        }
    }
}
