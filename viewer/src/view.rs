//! The view's settings. All of them go into the address, so that a link restores them.

use std::collections::BTreeSet;

use motiondeck_shared::skeleton::Skeleton;
use motiondeck_shared::wire::Curve;

use crate::camera::Orbit;

/// The speeds on offer, in order. An address may give any between the first and the last.
pub const SPEEDS: [f64; 6] = [0.1, 0.25, 0.5, 1.0, 2.0, 4.0];

/// Something that the user can have drawn over the robot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Overlay {
    /// Each joint's axis.
    Axes,
    /// The root's path for some seconds either side of the playhead.
    Trail,
    /// Each body's linear velocity.
    Velocities,
    /// Where the robot touches the floor.
    Contacts,
    /// Bones in place of the robot's own shapes.
    Bones,
}

impl Overlay {
    /// Every overlay, in the toolbar's order.
    pub const ALL: [Self; 5] =
        [Self::Axes, Self::Trail, Self::Velocities, Self::Contacts, Self::Bones];

    /// The overlay's name in an address.
    pub fn name(self) -> &'static str {
        match self {
            Self::Axes => "axes",
            Self::Trail => "trail",
            Self::Velocities => "velocities",
            Self::Contacts => "contacts",
            Self::Bones => "bones",
        }
    }
}

/// Everything but the clip and the frame.
#[derive(Clone, Debug, PartialEq)]
pub struct View {
    /// The playback speed, where 1 is real time.
    pub speed: f64,
    /// The first and last frame of the loop.
    pub range: Option<[u32; 2]>,
    pub orbit: Orbit,
    /// Whether the camera follows the robot.
    pub follows: bool,
    pub overlays: BTreeSet<Overlay>,
    /// The name of the selected body.
    pub body: Option<String>,
    pub plot: Option<Curve>,
    /// The name of the clip that is compared with this one.
    pub versus: Option<String>,
    /// Whether the compared clip stands beside this one, and not over it.
    pub side_by_side: bool,
}

impl Default for View {
    fn default() -> Self {
        Self {
            speed: 1.0,
            range: None,
            orbit: Orbit::default(),
            follows: true,
            overlays: BTreeSet::new(),
            body: None,
            plot: None,
            versus: None,
            side_by_side: false,
        }
    }
}

impl View {
    /// The index of the selected body, if the skeleton has it.
    pub fn selected_body(&self, skeleton: &Skeleton) -> Option<usize> {
        skeleton.body_names().position(|name| Some(name) == self.body.as_deref())
    }

    pub fn toggle(&mut self, overlay: Overlay) {
        if !self.overlays.remove(&overlay) {
            self.overlays.insert(overlay);
        }
    }

    /// Goes to the next speed on offer, if there is one that way.
    pub fn change_speed(&mut self, faster: bool) {
        let next = if faster {
            SPEEDS.into_iter().find(|&speed| speed > self.speed)
        } else {
            SPEEDS.into_iter().rfind(|&speed| speed < self.speed)
        };
        self.speed = next.unwrap_or(self.speed);
    }

    /// Starts the loop at `frame`. If the loop ended before that, it now ends at the clip's `last`.
    pub fn loop_from(&mut self, frame: u32, last: u32) {
        let end = self.range.map(|[_, end]| end).filter(|&end| end >= frame);
        self.range = Some([frame, end.unwrap_or(last)]);
    }

    /// Ends the loop at `frame`. If the loop started after that, it now starts at frame 0.
    pub fn loop_to(&mut self, frame: u32) {
        let start = self.range.map(|[start, _]| start).filter(|&start| start <= frame);
        self.range = Some([start.unwrap_or(0), frame]);
    }
}
