//! Telling flight from a floor that is in the wrong place.
//!
//! The height of a robot's lowest point is the floor's, plus an arc for each jump. A floor bends
//! slowly and an arc sharply, so a wide parabola that is pushed up from below touches the stance
//! and bridges the flight.

use std::ops::Range;

use itertools::{Itertools, izip};

use super::filter::{around, frames_in, max, min, reflected, runs};

const GRAVITY: f32 = 9.81;
/// A flight may last this much longer than a free fall from its height and back.
const ALLOWANCE_SECONDS: f32 = 0.5;
/// The parabola's curvature, in m/s². It follows any drift that accelerates less.
const FLOOR_ACCELERATION: f64 = 1.0;
/// A lower arc, in metres, cannot be told from the noise of walking.
const MIN_HEIGHT: f32 = 0.03;
/// The root falls at this many m/s² somewhere in a flight. It is well under gravity, because motion
/// from video is smoothed.
const MIN_FALL: f32 = 2.0;
/// A fall is measured over this long on each side of a frame.
const FALL_SECONDS: f64 = 0.1;
/// A dip that is over in twice this time is a heel or a hand that pokes through the floor.
const DIP_SECONDS: f64 = 1.0 / 30.0;
/// A robot rests if its root does not fall, and its lowest point stays within [`REST_BAND`] metres,
/// for this long on each side of a frame.
const REST_SECONDS: f64 = 0.25;
const REST_BAND: f32 = 0.05;
/// The clip is reflected this far past its ends, so that a flight that they cut is a whole arc.
const MARGIN_SECONDS: f64 = 1.5;

/// Whether a jump that rises this many metres explains this long off the floor.
pub fn lasts_as_a_jump(seconds: f64, rise: f32) -> bool {
    seconds as f32 <= 2.0 * (2.0 * rise / GRAVITY).sqrt() + ALLOWANCE_SECONDS
}

/// Whether each frame is in flight, and the floor's height in it, from the heights of the lowest
/// point and of the root. Under a flight the floor is straight, so moving it keeps the arc.
pub fn find(lowest: &[f32], root: &[f32], fps: f64) -> (Vec<bool>, Vec<f32>) {
    let margin = frames_in(MARGIN_SECONDS, fps);
    let clip = margin..margin + lowest.len();
    let dip = frames_in(DIP_SECONDS, fps);
    let lowest = reflected(&around(&around(lowest, dip, max), dip, min), margin);
    let root = reflected(root, margin);
    let falls = falls(&root, FALL_SECONDS, fps);

    let mut is_flying = vec![false; lowest.len()];
    let mut floor = lowest.clone();
    for (takeoff, landing) in touches(&lowest, &rests(&lowest, &root, fps), fps).tuple_windows() {
        let slope = (lowest[landing] - lowest[takeoff]) / (landing - takeoff) as f32;
        let chord = |frame: usize| lowest[takeoff] + slope * (frame - takeoff) as f32;
        let rise = |frame: usize| lowest[frame] - chord(frame) - MIN_HEIGHT;
        let is_flight = |arc: &Range<usize>| {
            let highest = arc.clone().map(rise).fold(0.0, f32::max);
            max(&falls[arc.clone()]) > MIN_FALL && lasts_as_a_jump(arc.len() as f64 / fps, highest)
        };
        let arcs = runs(takeoff + 1..landing, |frame| rise(frame) > 0.0);
        let (flights, others): (Vec<_>, Vec<_>) = arcs.into_iter().partition(is_flight);
        if !flights.is_empty() {
            (takeoff..landing).for_each(|frame| floor[frame] = chord(frame));
            others.into_iter().flatten().for_each(|frame| floor[frame] = lowest[frame]);
            flights.into_iter().for_each(|flight| is_flying[flight].fill(true));
        }
    }
    (is_flying[clip.clone()].into(), floor[clip].into())
}

/// The root's downward acceleration, measured over `seconds` on each side.
fn falls(root: &[f32], seconds: f64, fps: f64) -> Vec<f32> {
    let radius = frames_in(seconds, fps);
    let rate = (fps / radius as f64) as f32;
    around(root, radius, |heights| {
        (2.0 * heights[radius] - heights[0] - heights[2 * radius]) * rate * rate
    })
}

/// Whether the robot rests in each frame, at whatever height.
fn rests(lowest: &[f32], root: &[f32], fps: f64) -> Vec<bool> {
    let spreads = around(lowest, frames_in(REST_SECONDS, fps), |it| max(it) - min(it));
    let is_rest = |(spread, fall)| spread < REST_BAND && fall < MIN_FALL;
    izip!(spreads, falls(root, REST_SECONDS, fps)).map(is_rest).collect()
}

/// The frames that the parabola touches, and those that rest. Once the parabola is added to the
/// heights, the former are the corners of their lower convex hull.
fn touches(lowest: &[f32], rests: &[bool], fps: f64) -> impl Iterator<Item = usize> + use<> {
    let slope = |from: usize, to: usize| {
        let of_parabola = FLOOR_ACCELERATION * (from + to) as f64 / 2.0 / fps;
        f64::from(lowest[to] - lowest[from]) * fps / (to - from) as f64 + of_parabola
    };
    let mut touches = Vec::<usize>::new();
    for frame in 0..lowest.len() {
        while let [.., before, last] = touches[..]
            && !rests[last]
            && slope(before, last) > slope(last, frame)
        {
            touches.pop();
        }
        touches.push(frame);
    }
    touches.into_iter()
}
