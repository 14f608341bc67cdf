//! The 3D view: who is in it, where the camera is, and what the pointer does to both.

mod aids;
mod captions;

use std::rc::Rc;

use eframe::egui::{Color32, Pos2, Rect, Response, Sense, Ui};
use glam::{UVec2, Vec2, Vec3};
use motiondeck_shared::shape::Visuals;

pub use self::captions::go_to;
use super::panels::{Panels, Tab};
use super::probe;
use super::renderer::{Costume, Renderer, Scene};
use crate::camera::Camera;
use crate::cast::{Actor, Role};
use crate::outfit::Outfit;
use crate::player::Picture;
use crate::session::Session;
use crate::view::{Aid, View};

const RADIANS_PER_POINT: f32 = 0.007;
const SCROLL_POINTS_TO_DOUBLE: f32 = 350.0;
/// The camera eases over a shorter stretch of the clip, and cuts across a longer one.
const MAX_FOLLOWED_SECONDS: f64 = 0.6;
/// Between two robots side by side, in robot heights.
const SPACING: f32 = 0.8;

pub struct Stage {
    renderer: Renderer,
    /// Where it would be for the lead alone.
    camera: Camera,
    followed: Option<Picture>,
    /// For the robots on stage, by their looks.
    costumes: Vec<(Rc<Visuals>, Costume)>,
    bare: Costume,
    /// What the renderer's image was drawn from.
    drawn: Option<Drawn>,
    /// Where it was last shown.
    pub rect: Rect,
}

struct Drawn {
    /// Kept alive, so that their addresses tell them apart.
    pictures: [Option<Picture>; 2],
    rest: (Camera, UVec2, View, usize),
}

impl Stage {
    pub fn new(renderer: Renderer) -> Self {
        let (camera, followed, costumes, bare, drawn) = Default::default();
        Self { renderer, camera, followed, costumes, bare, drawn, rect: Rect::NOTHING }
    }

    pub fn show(&mut self, ui: &mut Ui, session: &mut Session, panels: &mut Panels) {
        let response;
        (self.rect, response) =
            ui.allocate_exact_size(ui.available_size(), Sense::CLICK | Sense::DRAG);
        probe::mark(ui.painter(), "stage", self.rect);
        steer(ui, &response, &mut session.view);
        self.follow(session);
        self.dress(session);

        let rect = self.rect;
        let camera = self.framing(session);
        let pixels =
            (Vec2::new(rect.width(), rect.height()) * ui.pixels_per_point()).round().as_uvec2();
        let is_due = self.is_due(session, camera, pixels);
        let actors = cast(session, &camera, &self.costumes, &self.bare);
        if is_due {
            self.renderer.draw(&Scene { camera: &camera, actors: &actors }, pixels);
        }
        let whole = Rect::from_min_max(Pos2::ZERO, Pos2::new(1.0, 1.0));
        ui.painter().image(self.renderer.image(), rect, whole, Color32::WHITE);

        if let (Some((lead, _)), Some(picture)) = (actors.first(), session.picture()) {
            aids::paint(&ui.painter_at(rect), &camera, session, lead);
            if let Some(at) = response.interact_pointer_pos().filter(|_| response.clicked()) {
                let point = 2.0 * (at - rect.center()) / rect.size();
                let body = lead.pick(camera.ray(rect.aspect_ratio(), Vec2::new(point.x, -point.y)));
                session.view.body =
                    body.map(|body| picture.clip.skeleton.bodies()[body].name.clone());
                panels.tab = body.map(|_| Tab::Robot).or(panels.tab);
            }
        }
        captions::show(ui, rect, session, panels);
    }

    fn follow(&mut self, session: &Session) {
        self.camera.orbit = session.view.orbit;
        let before = std::mem::replace(&mut self.followed, session.picture().cloned());
        let Some(Picture { clip, frame, state, .. }) = session.picture() else { return };
        let centre = clip.figure.centre(&state.pose);
        let seconds = before
            .filter(|before| Rc::ptr_eq(&before.clip, clip))
            .map(|before| f64::from(before.frame.abs_diff(*frame)) / clip.info.fps);
        match seconds {
            Some(_) if !session.view.follows => {}
            Some(seconds @ ..=MAX_FOLLOWED_SECONDS) => self.camera.follow(centre, seconds as f32),
            _ => self.camera.cut_to(centre, clip.figure.height()),
        }
    }

    /// The camera, moved to have both robots in view if they stand apart.
    fn framing(&self, session: &Session) -> Camera {
        let mut camera = self.camera;
        if let (Some(lead), Some(_), true) =
            (session.picture(), session.other_picture(), session.view.side_by_side)
        {
            let height = lead.clip.figure.height();
            camera.cut_to(camera.focus() + 0.5 * SPACING * height * camera.right(), height);
        }
        camera
    }

    fn dress(&mut self, session: &Session) {
        let pictures = [session.picture(), session.other_picture()].into_iter().flatten();
        let worn: Vec<_> = pictures.filter_map(|it| Some((session.looks(it)?, it))).collect();
        self.costumes.retain(|(of, _)| worn.iter().any(|(looks, _)| Rc::ptr_eq(looks, of)));
        for (looks, picture) in worn {
            if !self.costumes.iter().any(|(of, _)| Rc::ptr_eq(looks, of)) {
                let outfit = Outfit::new(looks, picture.clip.skeleton.bodies().len());
                self.costumes.push((Rc::clone(looks), self.renderer.dress(outfit)));
                self.drawn = None;
            }
        }
    }

    fn is_due(&mut self, session: &Session, camera: Camera, pixels: UVec2) -> bool {
        let now = Drawn {
            pictures: [session.picture().cloned(), session.other_picture().cloned()],
            rest: (camera, pixels, session.view.clone(), self.costumes.len()),
        };
        let frames = |drawn: &Drawn| {
            drawn.pictures.each_ref().map(|it| it.as_ref().map(|it| Rc::as_ptr(&it.state)))
        };
        let is_same = |before: &Drawn| before.rest == now.rest && frames(before) == frames(&now);
        let is_due = !self.drawn.as_ref().is_some_and(is_same);
        self.drawn = Some(now);
        is_due
    }
}

fn steer(ui: &Ui, response: &Response, view: &mut View) {
    if response.dragged() {
        let drag = response.drag_delta();
        view.orbit.turn(Vec2::new(drag.x, drag.y) * RADIANS_PER_POINT);
    }
    if response.hovered() {
        let (scroll, pinch) = ui.input(|input| (input.smooth_scroll_delta.y, input.zoom_delta()));
        view.orbit.zoom(pinch * (scroll / SCROLL_POINTS_TO_DOUBLE).exp2());
    }
}

/// The lead first. The other clip is moved along the floor, to the lead's root or beside it.
fn cast<'a>(
    session: &'a Session,
    camera: &Camera,
    costumes: &'a [(Rc<Visuals>, Costume)],
    bare: &'a Costume,
) -> Vec<(Actor<'a>, &'a Costume)> {
    let (Some(picture), view) = (session.picture(), &session.view) else { return Vec::new() };
    let actor = |role, picture: &'a Picture, pose, shift, selected| {
        let looks = session.looks(picture).filter(|_| !view.aids.contains(&Aid::Bones));
        let worn = costumes.iter().find(|(of, _)| looks.is_some_and(|looks| Rc::ptr_eq(looks, of)));
        let costume = worn.map_or(bare, |(_, costume)| costume);
        let figure = &picture.clip.figure;
        (Actor { role, figure, outfit: &costume.outfit, pose, shift, selected }, costume)
    };
    let pose = &picture.state.pose;
    let mut names = picture.clip.skeleton.body_names();
    let selected = names.position(|name| Some(name) == view.body.as_deref());
    let ghost =
        picture.state.ghost.as_ref().map(|it| actor(Role::Ghost, picture, it, Vec3::ZERO, None));
    let other = session.other_picture().map(|other| {
        let onto = (pose.body_pos[0] - other.state.pose.body_pos[0]).with_z(0.0);
        let (role, apart) =
            if view.side_by_side { (Role::Neighbour, SPACING) } else { (Role::Overlay, 0.0) };
        let shift = onto + apart * picture.clip.figure.height() * camera.right();
        actor(role, other, &other.state.pose, shift, None)
    });
    [actor(Role::Lead, picture, pose, Vec3::ZERO, selected)]
        .into_iter()
        .chain(ghost)
        .chain(other)
        .collect()
}
