//! What a caller asks of `sample`.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::field::{Field, field_named};

/// The largest yaw in radians. Beyond it, float32 cannot place a heading within a milliradian.
pub const MAX_YAW: f32 = 8192.0;
/// A future time within this many frames of a whole number of frames is taken for that number, so
/// that 0.1 s after a frame is exactly a frame at 50 fps.
const WHOLE_FRAME: f64 = 1e-4;

/// Where in its clip each row of a sample lies. Both kinds clamp to the clip, unless it loops.
#[derive(Clone, Copy, Debug)]
pub enum Times<'a> {
    /// Seconds from the clip's start.
    Seconds(&'a [f64]),
    /// Frame numbers.
    Frames(&'a [i64]),
}

/// The inputs that change from call to call: B clips, and B or B × K times.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Query<'a> {
    /// `[B]` dataset ids, all of one skeleton.
    pub clips: &'a [u32],
    /// `[B]`, or `[B, K]` in row-major order.
    pub times: Times<'a>,
    /// K, for several times a clip. It follows B in the shape of every field.
    pub steps: Option<usize>,
    /// `[B]` turns about the world's Z axis.
    pub yaw: Option<&'a [f32]>,
    /// `[B]` shifts, added after the turn.
    pub offset: Option<&'a [[f32; 3]]>,
}

impl<'a> Query<'a> {
    /// One time for each clip, with no turn or shift.
    pub fn new(clips: &'a [u32], times: Times<'a>) -> Self {
        Self { clips, times, steps: None, yaw: None, offset: None }
    }
}

/// The order of a quaternion's components.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
pub enum QuatOrder {
    /// Scalar last, as in Isaac Gym and SciPy.
    #[default]
    Xyzw,
    /// Scalar first, as in MuJoCo and Isaac Lab.
    Wxyz,
}

impl QuatOrder {
    /// Where x, y, z and w are among a quaternion's four floats.
    #[inline]
    pub fn xyzw(self) -> [usize; 4] {
        match self {
            Self::Xyzw => [0, 1, 2, 3],
            Self::Wxyz => [1, 2, 3, 0],
        }
    }
}

/// The point of each body whose linear velocity is reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum VelAt {
    /// The link's origin.
    #[default]
    Link,
    /// The centre of mass, which Isaac reports.
    Com,
}

/// Whether times outside a clip wrap, adding the root's horizontal travel for each lap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Looping {
    /// Times clamp.
    #[default]
    Never,
    /// Times wrap.
    Always,
    /// Times wrap in clips that their source marks as cycles.
    PerClip,
}

/// Parses `true`, `false` and `clip`, as `loop` takes them.
impl FromStr for Looping {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self, Error> {
        match word {
            "true" => Ok(Self::Always),
            "false" => Ok(Self::Never),
            "clip" => Ok(Self::PerClip),
            _ => Err(Error::query(format!("`loop` is `{word}`; use true, false or clip"))),
        }
    }
}

/// The rule that chooses a time's two frames and blends them. A trainer's rule is reproduced with
/// its faults. `kernels/launch.cuh` in the cache has the same order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Blending {
    /// motiondeck's own rule.
    #[default]
    Exact,
    /// The rule of PHC, ASAP and ProtoMotions.
    Phc,
    /// MimicKit's rule, whose velocities are the earlier frame's.
    MimicKit,
    /// Isaac Lab's rule for AMP, which starts from the nearest frame and so may extrapolate.
    Amp,
}

/// The choices that a caller usually keeps from call to call.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct SampleOptions {
    /// The fields to return. The default is all but [`Field::LocalRot`].
    pub fields: Option<Vec<Field>>,
    /// The clips' channels to return, such as `contacts`. Every clip in the call must have them.
    pub channels: Vec<String>,
    /// Selects and orders bodies by name.
    pub bodies: Option<Vec<String>>,
    /// Selects and orders dofs by name.
    pub dofs: Option<Vec<String>>,
    /// The order of the quaternions returned.
    pub quat: QuatOrder,
    /// What happens to times outside a clip.
    pub looping: Looping,
    /// Where linear velocities are taken, the root's included.
    pub vel_at: VelAt,
    /// The rule that chooses and blends frames.
    pub blending: Blending,
}

impl SampleOptions {
    /// Asks for fields and channels by name. A name that is no field's is taken for a channel's.
    pub fn set_fields(&mut self, mut names: Vec<String>) {
        self.fields = Some(names.iter().filter_map(|name| field_named(name)).collect());
        names.retain(|name| field_named(name).is_none());
        self.channels = names;
    }
}

/// A [`Query`] whose lengths agree and whose numbers are finite, seen as B × K rows.
#[derive(Clone, Copy, Debug)]
pub struct Rows<'a> {
    query: Query<'a>,
    steps: usize,
    /// If given, a query has one time, and its K rows are these many seconds later.
    future: Option<&'a [f64]>,
}

/// One row's inputs.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    /// The dataset id.
    pub clip: u32,
    /// Seconds, or a frame number: see [`Rows::in_frames`].
    pub time: f64,
    /// Seconds to add to `time`: see [`Rows::with_future`].
    pub later: f64,
    /// Zero if none was given.
    pub yaw: f32,
    /// Zero if none was given.
    pub offset: [f32; 3],
}

impl<'a> Rows<'a> {
    /// Checks a query.
    pub fn new(query: &Query<'a>) -> Result<Self, Error> {
        let clips = query.clips.len();
        let steps = query.steps.unwrap_or(1);
        let (name, given) = match query.times {
            Times::Seconds(times) => ("times", times.len()),
            Times::Frames(frames) => ("frames", frames.len()),
        };
        if clips.checked_mul(steps) != Some(given) {
            return Err(Error::query(format!(
                "`{name}` has {given} values for {clips} clips; give the shape [B], or [B, K] for \
                 K in each clip"
            )));
        }
        if let Times::Seconds(times) = query.times {
            check_each("times", times, given, "finite", |time| time.is_finite())?;
        }
        if let Some(yaw) = query.yaw {
            let rule = format_args!("finite and within ±{MAX_YAW} radians");
            check_each("yaw", yaw, clips, rule, |yaw| yaw.abs() <= MAX_YAW)?;
        }
        if let Some(offset) = query.offset {
            let finite = |offset: &[f32; 3]| offset.iter().all(|value| value.is_finite());
            check_each("offset", offset, clips, "finite", finite)?;
        }
        Ok(Self { query: *query, steps, future: None })
    }

    /// The rows at each of some finite numbers of seconds after these, which are one for each clip.
    pub fn with_future(mut self, future: &'a [f64]) -> Self {
        assert!(self.query.steps.is_none());
        self.query.steps = Some(future.len());
        Self { steps: future.len(), future: Some(future), ..self }
    }

    /// The query that was checked.
    pub fn query(&self) -> &Query<'a> {
        &self.query
    }

    /// `[B]` or `[B, K]`: what the shape of every output starts with.
    pub fn batch(&self) -> impl Iterator<Item = usize> + use<> {
        [self.query.clips.len()].into_iter().chain(self.query.steps)
    }

    /// How many rows there are: B × K.
    pub fn count(&self) -> usize {
        self.query.clips.len() * self.steps
    }

    /// Whether [`Row::time`] is a frame number.
    #[inline]
    pub fn in_frames(&self) -> bool {
        matches!(self.query.times, Times::Frames(_))
    }

    /// The inputs of a row below [`Self::count`].
    #[inline(always)]
    pub fn get(&self, row: usize) -> Row {
        let index = self.query_of(row);
        Row {
            clip: self.clip(row),
            time: self.time(row),
            later: self.later(row),
            yaw: self.query.yaw.map_or(0.0, |yaw| yaw[index]),
            offset: self.query.offset.map_or([0.0; 3], |offset| offset[index]),
        }
    }

    /// A row's [`Row::clip`] alone.
    #[inline(always)]
    pub fn clip(&self, row: usize) -> u32 {
        self.query.clips[self.query_of(row)]
    }

    /// A row's [`Row::time`] alone.
    #[inline(always)]
    pub fn time(&self, row: usize) -> f64 {
        let index = if self.future.is_some() { self.query_of(row) } else { row };
        match self.query.times {
            Times::Seconds(times) => times[index],
            Times::Frames(frames) => frames[index] as f64,
        }
    }

    /// A row's time with its [`Row::later`] added, in a clip of this rate.
    #[inline(always)]
    pub fn time_in(&self, row: usize, fps: f64) -> f64 {
        if self.future.is_none() {
            return self.time(row);
        }
        if !self.in_frames() {
            return self.time(row) + self.later(row);
        }
        let frames = self.later(row) * fps;
        let whole = frames.round_ties_even();
        self.time(row) + if (frames - whole).abs() < WHOLE_FRAME { whole } else { frames }
    }

    #[inline(always)]
    fn later(&self, row: usize) -> f64 {
        self.future.map_or(0.0, |future| future[row - self.query_of(row) * self.steps])
    }

    #[inline(always)]
    fn query_of(&self, row: usize) -> usize {
        // Division is slow enough to show in the SIMD path.
        if self.steps == 1 { row } else { row / self.steps }
    }
}

fn check_each<T: std::fmt::Debug>(
    name: &str,
    values: &[T],
    expected: usize,
    rule: impl std::fmt::Display,
    follows_rule: impl Fn(&T) -> bool,
) -> Result<(), Error> {
    if values.len() != expected {
        return Err(Error::query(format!(
            "`{name}` has {} values for {expected} clips; give one for each clip",
            values.len()
        )));
    }
    let Some(at) = values.iter().position(|value| !follows_rule(value)) else { return Ok(()) };
    Err(Error::query(format!("`{name}` holds {:?} at index {at}; it must be {rule}", values[at])))
}
