//! The 3D view and its captions.

use std::rc::Rc;

use eframe::egui::{Color32, Pos2, Rect, Sense, Ui, vec2};
use glam::{UVec2, Vec2};

use super::renderer::{Renderer, Scene};
use super::theme;
use crate::camera::Camera;
use crate::figure::Paint;
use crate::player::Picture;

const RADIANS_PER_POINT: f32 = 0.007;
const SCROLL_POINTS_TO_DOUBLE: f32 = 350.0;
/// The camera eases over a shorter stretch of the clip, and cuts across a longer one.
const MAX_FOLLOWED_SECONDS: f64 = 0.6;
const HELP: &str = "drag to orbit  ·  scroll to zoom  ·  space to play  ·  arrows to step";
const HELP_WIDTH: f32 = 370.0;

pub struct Stage {
    renderer: Renderer,
    camera: Camera,
    followed: Option<Picture>,
    /// What the renderer's image was drawn from, besides `followed`.
    drawn: Option<(Camera, UVec2)>,
}

impl Stage {
    pub fn new(renderer: Renderer) -> Self {
        Self { renderer, camera: Camera::default(), followed: None, drawn: None }
    }

    pub fn show(&mut self, ui: &mut Ui, picture: Option<&Picture>) {
        let (rect, response) =
            ui.allocate_exact_size(ui.available_size(), Sense::CLICK | Sense::DRAG);
        let drag = response.drag_delta();
        self.camera.orbit(Vec2::new(drag.x, drag.y) * RADIANS_PER_POINT);
        if response.hovered() {
            let (scroll, pinch) =
                ui.input(|input| (input.smooth_scroll_delta.y, input.zoom_delta()));
            self.camera.zoom(pinch * (scroll / SCROLL_POINTS_TO_DOUBLE).exp2());
        }
        self.follow(picture);

        let pixels =
            (Vec2::new(rect.width(), rect.height()) * ui.pixels_per_point()).round().as_uvec2();
        if self.drawn.replace((self.camera, pixels)) != self.drawn {
            let figure = picture.map(|picture| (&picture.clip.figure, &picture.pose));
            let capsules = figure.map(|(figure, pose)| figure.capsules(pose)).unwrap_or_default();
            let height = figure.map_or(1.0, |(figure, _)| figure.height());
            self.renderer
                .draw(&Scene { camera: &self.camera, capsules: &capsules, height }, pixels);
        }
        let whole = Rect::from_min_max(Pos2::ZERO, Pos2::new(1.0, 1.0));
        ui.painter().image(self.renderer.image(), rect, whole, Color32::WHITE);
        if let Some(picture) = picture {
            show_captions(ui, rect.shrink2(vec2(18.0, 12.0)), picture);
        }
    }

    fn follow(&mut self, picture: Option<&Picture>) {
        let key = |picture: &Picture| (Rc::as_ptr(&picture.clip), picture.frame);
        if self.followed.as_ref().map(key) == picture.map(key) {
            return;
        }
        self.drawn = None;
        let before = std::mem::replace(&mut self.followed, picture.cloned());
        let Some(Picture { clip, frame, pose, .. }) = picture else { return };
        let centre = clip.figure.centre(pose);
        let seconds = before
            .filter(|before| Rc::ptr_eq(&before.clip, clip))
            .map(|before| f64::from(before.frame.abs_diff(*frame)) / clip.info.fps);
        match seconds {
            Some(seconds @ ..=MAX_FOLLOWED_SECONDS) => self.camera.follow(centre, seconds as f32),
            _ => self.camera.cut_to(centre, clip.figure.height()),
        }
    }
}

fn show_captions(ui: &Ui, rect: Rect, Picture { clip, pose, .. }: &Picture) {
    let line = |top: f32| rect.with_min_y(top).with_max_y(top + 24.0);
    let painter = ui.painter();
    theme::TITLE.write_name(painter, line(rect.top() + 3.0), &clip.info.name);
    let fps = (clip.info.fps * 100.0).round() / 100.0;
    let facts = format!("{}  ·  {} bodies  ·  {fps} fps", clip.robot, pose.body_pos.len());
    theme::SMALL.write_left(painter, &mut line(rect.top() + 28.0), &facts);

    let mut footer = line(rect.bottom() - 20.0);
    for (name, paint) in [("left", Paint::Left), ("right", Paint::Right)] {
        theme::dot(painter, &mut footer, theme::colour(paint));
        theme::SMALL.write_left(painter, &mut footer, name);
    }
    if footer.width() > HELP_WIDTH {
        theme::SMALL.write_right(painter, &mut footer, HELP);
    }
}
