//! The 3D view: its robots, its camera, the pointer's control of both, and the buttons around it.

mod overlays;

use std::rc::Rc;

use eframe::egui::{Color32, Pos2, Rect, Response, Sense, Ui, vec2};
use glam::{UVec2, Vec2, Vec3};
use motiondeck_shared::shape::Visuals;

use super::panels::{Panels, Tab};
use super::probe;
use super::renderer::{GpuMesh, Renderer};
use super::theme::{self, Pen};
use super::widgets::{Chip, ROW};
use crate::camera::{Camera, Preset};
use crate::mesh::RobotMesh;
use crate::player::Picture;
use crate::scene::{Instance, Role};
use crate::session::Session;
use crate::view::{Overlay, View};

const RADIANS_PER_POINT: f32 = 0.007;
const SCROLL_POINTS_TO_DOUBLE: f32 = 350.0;
/// The longest jump in a clip that the camera eases after. It cuts across a longer one.
const MAX_FOLLOWED_SECONDS: f64 = 0.6;
/// The distance between two robots side by side, in robot heights.
const SPACING: f32 = 0.8;
const PRESETS: [(&str, Preset); 3] =
    [("Front", Preset::Front), ("Side", Preset::Side), ("Top", Preset::Top)];

pub struct Viewport {
    renderer: Renderer,
    /// The camera as it would be with only the main clip's robot in view.
    camera: Camera,
    followed: Option<Picture>,
    /// The meshes of the robots in view, keyed by their visuals.
    gpu_meshes: Vec<(Rc<Visuals>, GpuMesh)>,
    /// The empty mesh, for robots that are drawn as bones.
    no_mesh: GpuMesh,
    /// What the renderer's image was drawn from.
    drawn: Option<Drawn>,
}

struct Drawn {
    /// The pictures are kept alive, so that comparing their frames' addresses is sound.
    pictures: [Option<Picture>; 2],
    rest: (Camera, UVec2, View, usize),
}

impl Viewport {
    pub fn new(renderer: Renderer) -> Self {
        Self {
            renderer,
            camera: Camera::default(),
            followed: None,
            gpu_meshes: Vec::new(),
            no_mesh: GpuMesh::default(),
            drawn: None,
        }
    }

    /// Returns the rectangle that the viewport fills.
    pub fn show(&mut self, ui: &mut Ui, session: &mut Session, panels: &mut Panels) -> Rect {
        let (rect, response) =
            ui.allocate_exact_size(ui.available_size(), Sense::CLICK | Sense::DRAG);
        probe::mark(ui.painter(), "viewport", rect);
        steer(ui, &response, &mut session.view);
        self.follow(session);
        self.upload_meshes(session);

        let camera = self.framing(session);
        let pixels =
            (Vec2::new(rect.width(), rect.height()) * ui.pixels_per_point()).round().as_uvec2();
        let is_due = self.is_due(session, camera, pixels);
        let instances = instances(session, &camera, &self.gpu_meshes, &self.no_mesh);
        if is_due {
            self.renderer.draw(&camera, &instances, pixels);
        }
        let whole = Rect::from_min_max(Pos2::ZERO, Pos2::new(1.0, 1.0));
        ui.painter().image(self.renderer.image, rect, whole, Color32::WHITE);

        if let (Some((main, _)), Some(picture)) = (instances.first(), session.picture()) {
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

    /// The camera, moved to have both robots in view if they stand apart.
    fn framing(&self, session: &Session) -> Camera {
        let mut camera = self.camera;
        let is_pair = session.view.side_by_side && session.other_picture().is_some();
        if let Some(main) = session.picture().filter(|_| is_pair) {
            let height = main.clip.bones.height;
            camera.cut_to(camera.focus + 0.5 * SPACING * height * camera.right(), height);
        }
        camera
    }

    fn upload_meshes(&mut self, session: &Session) {
        let pictures = [session.picture(), session.other_picture()].into_iter().flatten();
        let wanted: Vec<_> = pictures.filter_map(|it| Some((session.visuals(it)?, it))).collect();
        self.gpu_meshes.retain(|(of, _)| wanted.iter().any(|(visuals, _)| Rc::ptr_eq(visuals, of)));
        for (visuals, picture) in wanted {
            if !self.gpu_meshes.iter().any(|(of, _)| Rc::ptr_eq(visuals, of)) {
                let mesh = RobotMesh::new(visuals, picture.clip.skeleton.bodies().len());
                self.gpu_meshes.push((Rc::clone(visuals), self.renderer.upload_mesh(mesh)));
                self.drawn = None;
            }
        }
    }

    fn is_due(&mut self, session: &Session, camera: Camera, pixels: UVec2) -> bool {
        let now = Drawn {
            pictures: [session.picture().cloned(), session.other_picture().cloned()],
            rest: (camera, pixels, session.view.clone(), self.gpu_meshes.len()),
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

/// The robots to draw, the main clip's first. The compared clip's robot is moved along the floor,
/// onto the main robot's root or beside it.
fn instances<'a>(
    session: &'a Session,
    camera: &Camera,
    gpu_meshes: &'a [(Rc<Visuals>, GpuMesh)],
    no_mesh: &'a GpuMesh,
) -> Vec<(Instance<'a>, &'a GpuMesh)> {
    let Some(picture) = session.picture() else { return Vec::new() };
    let view = &session.view;
    let instance = |role, picture: &'a Picture, pose, shift, selected| {
        let visuals = session.visuals(picture).filter(|_| !view.overlays.contains(&Overlay::Bones));
        let own = gpu_meshes
            .iter()
            .find(|(of, _)| visuals.is_some_and(|visuals| Rc::ptr_eq(visuals, of)));
        let gpu_mesh = own.map_or(no_mesh, |(_, gpu_mesh)| gpu_mesh);
        let bones = &picture.clip.bones;
        (Instance { role, bones, mesh: &gpu_mesh.mesh, pose, shift, selected }, gpu_mesh)
    };
    let pose = &picture.state.pose;
    let selected = view.selected_body(&picture.clip.skeleton);
    let ghost =
        picture.state.ghost.as_ref().map(|it| instance(Role::Ghost, picture, it, Vec3::ZERO, None));
    let other = session.other_picture().map(|other| {
        let onto = (pose.body_pos[0] - other.state.pose.body_pos[0]).with_z(0.0);
        let (role, apart) =
            if view.side_by_side { (Role::SideBySide, SPACING) } else { (Role::Overlaid, 0.0) };
        let shift = onto + apart * picture.clip.bones.height * camera.right();
        instance(role, other, &other.state.pose, shift, None)
    });
    let main = instance(Role::Main, picture, pose, Vec3::ZERO, selected);
    [Some(main), ghost, other].into_iter().flatten().collect()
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
pub fn go_to(session: &mut Session, preset: Preset) {
    let Some(picture) = session.picture() else { return };
    let forward: Vec3 = picture.clip.bones.forward(&picture.state.pose);
    session.view.orbit = preset.orbit(forward.truncate().to_angle());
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
        let name = overlay.name()[..1].to_uppercase() + &overlay.name()[1..];
        let is_on = session.view.overlays.contains(&overlay);
        if Chip::new(&name).on(is_on).left(ui, &mut row).clicked() {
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
