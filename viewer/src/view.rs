//! The view's settings, and the part of the page's address after `#`, by which a link restores them.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use motiondeck_shared::field::field_named;
use motiondeck_shared::skeleton::Skeleton;
use motiondeck_shared::wire::Curve;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::camera::Orbit;

/// The speeds on offer, in order. An address may give any between the first and the last.
pub const SPEEDS: [f64; 6] = [0.1, 0.25, 0.5, 1.0, 2.0, 4.0];
/// The characters that an address percent-encodes in a name.
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/').remove(b'@');
/// The longest name: longer than any path, and short enough for one request.
const MAX_NAME_BYTES: usize = 8 << 10;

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
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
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
        let above = SPEEDS.into_iter().find(|&speed| speed > self.speed);
        let below = SPEEDS.into_iter().rfind(|&speed| speed < self.speed);
        self.speed = if faster { above } else { below }.unwrap_or(self.speed);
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

/// The clip, frame and view that a link restores.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Address {
    /// The clip's name, or `None` for the first clip.
    pub clip: Option<String>,
    /// The frame to pause on, or `None` to play.
    pub frame: Option<u32>,
    /// The view, of which only the settings that differ from the default are written.
    pub view: View,
}

impl FromStr for Address {
    type Err = String;

    fn from_str(hash: &str) -> Result<Self, String> {
        let mut address = Self::default();
        for pair in hash.trim_start_matches('#').split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            let refusal = |cause| format!("{cause}. Write the address as #clip=NAME&frame=N.");
            address.set(key, value).map_err(refusal)?;
        }
        Ok(address)
    }
}

impl Address {
    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let view = &mut self.view;
        let not = |what: &str| format!("`{value}` is not {what}");
        match key {
            "clip" => self.clip = Some(parse_name(value)?),
            "frame" => self.frame = Some(value.parse().map_err(|_| not("a frame number"))?),
            "speed" => {
                let is_offered =
                    |speed: &f64| (SPEEDS[0]..=SPEEDS[SPEEDS.len() - 1]).contains(speed);
                let speed = value.parse().ok().filter(is_offered);
                view.speed = speed.ok_or_else(|| not("a speed from 0.1 to 4"))?;
            }
            "loop" => {
                let range = numbers(value, '-').filter(|[first, last]: &[u32; 2]| first <= last);
                view.range = Some(range.ok_or_else(|| not("a range of frames, such as 10-50"))?);
            }
            "camera" => {
                let orbit = numbers(value, ',').and_then(parse_orbit);
                view.orbit = orbit.ok_or_else(|| not("an azimuth, an elevation and a distance"))?;
            }
            "show" => {
                let overlay = |name| Overlay::ALL.into_iter().find(|it| it.name() == name);
                let overlays = value.split(',').map(overlay).collect::<Option<_>>();
                let known = Overlay::ALL.map(Overlay::name).join(", ");
                view.overlays = overlays.ok_or_else(|| not(&format!("some of {known}")))?;
            }
            "plot" => {
                let (field, name) = value.split_once(':').unwrap_or_default();
                let field =
                    field_named(field).ok_or_else(|| not("a plot, such as dof_pos:knee"))?;
                view.plot = Some(Curve::Of(field, parse_name(name)?));
            }
            "body" => view.body = Some(parse_name(value)?),
            "over" | "beside" => {
                view.versus = Some(parse_name(value)?);
                view.side_by_side = key == "beside";
            }
            "fixed" => view.follows = false,
            _ => {
                return Err(format!(
                    "`{key}` is neither a clip, a frame nor a setting of the view"
                ));
            }
        }
        Ok(())
    }
}

fn parse_name(encoded: &str) -> Result<String, String> {
    match percent_decode_str(encoded).decode_utf8() {
        Ok(name) if name.len() <= MAX_NAME_BYTES => Ok(name.into_owned()),
        Ok(_) => Err("The name is too long".into()),
        Err(_) => Err(format!("`{encoded}` is not percent-encoded UTF-8")),
    }
}

fn numbers<T: FromStr, const N: usize>(text: &str, separator: char) -> Option<[T; N]> {
    let numbers: Option<Vec<T>> = text.split(separator).map(|it| it.parse().ok()).collect();
    numbers?.try_into().ok()
}

/// An orbit from two angles in degrees and a distance in robot heights, each clamped to its range.
fn parse_orbit(numbers @ [azimuth, elevation, distance]: [f32; 3]) -> Option<Orbit> {
    let orbit = Orbit::new(azimuth.to_radians(), elevation.to_radians(), distance);
    numbers.iter().all(|number| number.is_finite()).then_some(orbit)
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let view = &self.view;
        let default = View::default();
        let named =
            |key: &str, name: &String| format!("{key}{}", utf8_percent_encode(name, ESCAPED));
        let Orbit { azimuth, elevation, distance } = view.orbit;
        let azimuth = azimuth.to_degrees();
        let elevation = elevation.to_degrees();
        let overlays: Vec<_> = view.overlays.iter().map(|overlay| overlay.name()).collect();
        let parts = [
            self.clip.as_ref().map(|name| named("clip=", name)),
            self.frame.map(|frame| format!("frame={frame}")),
            (view.speed != default.speed).then(|| format!("speed={}", view.speed)),
            view.range.map(|[first, last]| format!("loop={first}-{last}")),
            (view.orbit != default.orbit)
                .then(|| format!("camera={azimuth:.1},{elevation:.1},{distance:.2}")),
            (!view.follows).then(|| "fixed".into()),
            (!overlays.is_empty()).then(|| format!("show={}", overlays.join(","))),
            view.body.as_ref().map(|name| named("body=", name)),
            view.plot.as_ref().and_then(|curve| match curve {
                Curve::Of(field, name) => Some(named(&format!("plot={}:", field.name()), name)),
                Curve::TrackingError => None,
            }),
            view.versus
                .as_ref()
                .map(|name| named(if view.side_by_side { "beside=" } else { "over=" }, name)),
        ];
        write!(f, "#{}", parts.into_iter().flatten().collect::<Vec<_>>().join("&"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(clip: Option<&str>, frame: u32) -> Address {
        Address { clip: clip.map(Into::into), frame: Some(frame), view: View::default() }
    }

    #[test]
    fn every_setting_survives_the_address() {
        let hash = "#clip=a&speed=0.5&loop=3-9&camera=90.0,45.0,3.00&fixed&show=axes,bones\
                    &body=left%20foot&plot=dof_vel:a%3Ab&beside=b";
        let address: Address = hash.parse().unwrap();
        assert_eq!((address.view.range, address.view.side_by_side), (Some([3, 9]), true));
        assert_eq!(address.view.orbit.azimuth, std::f32::consts::FRAC_PI_2);
        assert_eq!(address.to_string(), hash);
    }

    #[test]
    fn awkward_names_survive_the_address() {
        let address = at(Some("a/é & 50%+#=@3-9"), 7);
        let hash = "#clip=a/%C3%A9%20%26%2050%25%2B%23%3D@3-9&frame=7";
        assert_eq!(address.to_string(), hash);
        assert_eq!(hash.parse(), Ok(address));
    }

    #[test]
    fn either_part_may_be_missing_or_come_first() {
        assert_eq!("".parse(), Ok(Address::default()));
        assert_eq!("#frame=3".parse(), Ok(at(None, 3)));
        let both = at(Some("a/b+c"), 0);
        assert_eq!("#frame=0&clip=a%2Fb+c".parse(), Ok(both));
    }

    #[test]
    fn mistakes_are_named() {
        let long = format!("#clip={}", "x".repeat(MAX_NAME_BYTES + 1));
        for (hash, cause) in [
            ("#clip=a&frame=-1", "`-1` is not a frame"),
            ("#clip=a&frame=1.5", "`1.5` is not a frame"),
            ("#clip=%FF", "`%FF` is not percent-encoded"),
            ("#walk", "`walk` is neither"),
            ("#speed=NaN", "`NaN` is not a speed"),
            ("#loop=9-3", "`9-3` is not a range"),
            ("#camera=1,inf,2", "is not an azimuth"),
            ("#show=axes,grid", "is not some of axes, trail"),
            ("#plot=knee", "`knee` is not a plot"),
            (&long, "too long"),
        ] {
            let refusal = hash.parse::<Address>().unwrap_err();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
