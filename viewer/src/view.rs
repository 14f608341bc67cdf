//! How a clip is looked at. All of it goes into the address, so that a link restores it.

use std::collections::BTreeSet;

use motiondeck_shared::wire::Curve;

use crate::camera::Orbit;

/// The speeds on offer, in order. An address may give any between the first and the last.
pub const SPEEDS: [f64; 6] = [0.1, 0.25, 0.5, 1.0, 2.0, 4.0];

/// Something drawn to help the eye.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Aid {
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

impl Aid {
    /// In the order that they are offered.
    pub const ALL: [Self; 5] =
        [Self::Axes, Self::Trail, Self::Velocities, Self::Contacts, Self::Bones];

    /// Its word in an address.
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
    /// Seconds of the clip for each of the user's.
    pub speed: f64,
    /// The first and last frame to play, over and over.
    pub range: Option<[u32; 2]>,
    /// Where the camera is, seen from the robot.
    pub orbit: Orbit,
    /// Whether the camera goes with the robot.
    pub follows: bool,
    /// Those that are on.
    pub aids: BTreeSet<Aid>,
    /// The name of the selected body.
    pub body: Option<String>,
    /// What is plotted.
    pub plot: Option<Curve>,
    /// The name of the clip that is compared with this one.
    pub versus: Option<String>,
    /// Whether the two stand apart, and not one over the other.
    pub side_by_side: bool,
}

impl Default for View {
    fn default() -> Self {
        Self {
            speed: 1.0,
            range: None,
            orbit: Orbit::default(),
            follows: true,
            aids: BTreeSet::new(),
            body: None,
            plot: None,
            versus: None,
            side_by_side: false,
        }
    }
}

impl View {
    /// Turns an aid on or off.
    pub fn toggle(&mut self, aid: Aid) {
        if !self.aids.remove(&aid) {
            self.aids.insert(aid);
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

    /// Starts the range at a frame, and ends it at the clip's `last` if its end is in the way.
    pub fn loop_from(&mut self, frame: u32, last: u32) {
        let end = self.range.map(|[_, end]| end).filter(|&end| end >= frame);
        self.range = Some([frame, end.unwrap_or(last)]);
    }

    /// Ends it at a frame, likewise.
    pub fn loop_to(&mut self, frame: u32) {
        let start = self.range.map(|[start, _]| start).filter(|&start| start <= frame);
        self.range = Some([start.unwrap_or(0), frame]);
    }
}
