//! An orbit camera that follows the robot, and the rays that pick a body under the pointer.

use std::f32::consts::TAU;

use glam::camera::rh::{proj, view};
use glam::{Mat4, Quat, Vec2, Vec3};

const FIELD_OF_VIEW: f32 = 0.6;
/// Elevations run from the horizontal to just short of overhead, where "up" has no meaning.
const MAX_ELEVATION: f32 = 1.5;
/// The camera's distance from the robot, in robot heights.
const DISTANCE_RANGE: (f32, f32) = (0.7, 20.0);
const USUAL_DISTANCE: f32 = 2.45;
/// The time constants of following: short along the floor, to keep up with a run, and long
/// vertically, so that a jump looks like a jump.
const FOLLOW_SECONDS: Vec3 = Vec3::new(0.15, 0.15, 0.8);
/// How far the robot may get from the centre, in robot heights.
const MAX_LAG: f32 = 0.25;

/// Where the camera is, relative to the point that it looks at.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Orbit {
    /// Radians from the world's X axis.
    pub azimuth: f32,
    /// Radians above the horizontal.
    pub elevation: f32,
    /// The distance in robot heights.
    pub distance: f32,
}

impl Default for Orbit {
    fn default() -> Self {
        Self { azimuth: -0.7, elevation: 0.22, distance: USUAL_DISTANCE }
    }
}

impl Orbit {
    /// The sides of a robot that faces along X.
    pub const FRONT: Self = Self::new(0.0, 0.05, USUAL_DISTANCE);
    pub const SIDE: Self = Self::new(-TAU / 4.0, 0.05, USUAL_DISTANCE);
    pub const TOP: Self = Self::new(TAU / 2.0, MAX_ELEVATION, USUAL_DISTANCE);

    /// The nearest orbit to this one that is within the ranges.
    pub const fn new(azimuth: f32, elevation: f32, distance: f32) -> Self {
        Self {
            azimuth: azimuth % TAU,
            elevation: elevation.clamp(0.0, MAX_ELEVATION),
            distance: distance.clamp(DISTANCE_RANGE.0, DISTANCE_RANGE.1),
        }
    }

    /// Turns the scene with a drag to the right and down, in radians, and enlarges it `zoom` times.
    pub fn moved(self, drag: Vec2, zoom: f32) -> Self {
        Self::new(self.azimuth - drag.x, self.elevation + drag.y, self.distance / zoom)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Camera {
    /// The point at the centre of the view.
    pub focus: Vec3,
    /// The height of the robot in view.
    pub height: f32,
    pub orbit: Orbit,
}

impl Default for Camera {
    fn default() -> Self {
        Self { focus: Vec3::Z, height: 1.0, orbit: Orbit::default() }
    }
}

impl Camera {
    /// Centres a robot of this height.
    pub fn cut_to(&mut self, centre: Vec3, height: f32) {
        self.focus = centre;
        self.height = height;
    }

    /// Eases towards a robot that has moved for `seconds` of the clip's time. By the wall clock, a
    /// camera that glided between frames would make the robot judder.
    pub fn follow(&mut self, centre: Vec3, seconds: f32) {
        let lag = (self.focus - centre) * (-seconds / FOLLOW_SECONDS).exp();
        // Rounding must not move a camera at rest, or the viewport would be redrawn.
        if seconds > 0.0 || lag.length() > 1.01 * MAX_LAG * self.height {
            self.focus = centre + lag.clamp_length_max(MAX_LAG * self.height);
        }
    }

    /// The camera's position, measured from the focus. Drawing in that frame keeps float32 precise
    /// however far the robot has walked.
    pub fn eye(&self) -> Vec3 {
        let Orbit { azimuth, elevation, distance } = self.orbit;
        let level = Vec2::from_angle(azimuth) * elevation.cos();
        level.extend(elevation.sin()) * distance * self.height
    }

    /// The horizontal direction that points to the right on screen.
    pub fn right(&self) -> Vec3 {
        Vec2::from_angle(self.orbit.azimuth).perp().extend(0.0)
    }

    /// The ray through a point of the view, whose edges are at ±1.
    pub fn ray(&self, aspect: f32, point: Vec2) -> Ray {
        let seen = self.clip_from_focus(aspect).inverse().project_point3(point.extend(0.5));
        Ray { origin: self.focus + self.eye(), direction: (seen - self.eye()).normalize() }
    }

    /// Projects points measured from the focus, for a view of this width over height.
    pub fn clip_from_focus(&self, aspect: f32) -> Mat4 {
        // A narrow view widens upwards and downwards, so that the robot still fits across.
        let fov = 2.0 * ((FIELD_OF_VIEW / 2.0).tan() / aspect.min(1.0)).atan();
        let reach = self.eye().length();
        proj::directx::perspective(fov, aspect, 0.05 * reach, 10.0 * reach)
            * view::look_at_mat4(self.eye(), Vec3::ZERO, Vec3::Z)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Ray {
    pub origin: Vec3,
    /// A unit vector.
    pub direction: Vec3,
}

impl Ray {
    /// This ray in the frame of a body with this pose.
    pub fn seen_from(self, pos: Vec3, rot: Quat) -> Self {
        let back = rot.conjugate();
        Self { origin: back * (self.origin - pos), direction: back * self.direction }
    }

    /// The distance along the ray to a triangle, hit from either side.
    pub fn meets_triangle(self, corners: [Vec3; 3]) -> Option<f32> {
        let [a, b, c] = corners.map(|corner| corner - self.origin);
        let sides = [a.cross(b), b.cross(c), c.cross(a)].map(|side| side.dot(self.direction));
        let is_inside = sides.iter().all(|&it| it >= 0.0) || sides.iter().all(|&it| it <= 0.0);
        let distance = a.dot(b.cross(c)) / sides.iter().sum::<f32>();
        (is_inside && distance > 0.0 && distance.is_finite()).then_some(distance)
    }

    /// The approximate distance along the ray to a capsule.
    pub fn meets_capsule(self, [start, end]: [Vec3; 2], radius: f32) -> Option<f32> {
        let across = |vector: Vec3| vector.reject_from_normalized(self.direction);
        let from = across(start - self.origin);
        let along = across(end - start);
        let t = (-from.dot(along) / along.length_squared().max(1e-12)).clamp(0.0, 1.0);
        let depth = (radius * radius - (from + t * along).length_squared()).sqrt();
        let distance = (start.lerp(end, t) - self.origin).dot(self.direction) - depth;
        (distance > 0.0).then_some(distance)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_screen(camera: &Camera, aspect: f32, point: Vec3) -> Vec3 {
        camera.clip_from_focus(aspect).project_point3(point - camera.focus)
    }

    #[test]
    fn a_cut_centres_the_robot_upright_and_whole() {
        let mut camera = Camera::default();
        let centre = Vec3::new(900.0, -40.0, 0.9);
        camera.cut_to(centre, 1.8);
        for aspect in [0.4, 1.0, 2.5] {
            assert!(on_screen(&camera, aspect, centre).truncate().length() < 1e-5);
            assert!(on_screen(&camera, aspect, centre + Vec3::Z).y > 0.0);
            for reach in [Vec3::X, Vec3::Y, Vec3::Z, -Vec3::X, -Vec3::Y, -Vec3::Z] {
                let seen = on_screen(&camera, aspect, centre + 0.9 * reach);
                assert!(seen.abs().max_element() < 1.0 && seen.z > 0.0, "{seen}");
            }
        }
    }

    #[test]
    fn a_sprinter_stays_near_the_centre() {
        let mut camera = Camera::default();
        for frame in 0..100 {
            let centre = Vec3::new(frame as f32 * 10.0 / 30.0, 0.0, 1.0);
            camera.follow(centre, 1.0 / 30.0);
            assert!(on_screen(&camera, 1.0, centre).x.abs() < 0.35);
        }
    }

    #[test]
    fn no_drag_or_zoom_goes_under_the_floor_or_loses_the_robot() {
        for (drag, zoom) in [(-99.0, 1e9), (99.0, 1e-9)] {
            let mut camera = Camera::default();
            camera.orbit = camera.orbit.moved(Vec2::splat(drag), zoom);
            assert!(camera.eye().z >= 0.0 && (0.5..21.0).contains(&camera.eye().length()));
            assert!(camera.clip_from_focus(1.0).is_finite());
        }
    }
}
