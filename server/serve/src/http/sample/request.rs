//! A sample request: its arrays from JSON or safetensors, and its options from JSON or the query.

use std::collections::BTreeMap;
use std::ops::Range;

use bytemuck::{Pod, pod_collect_to_vec};
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::query::{QuatOrder, Query, SampleOptions, Times, VelAt};
use motiondeck_shared::skeleton::MAX_DOFS;
use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;
use serde::de::IgnoredAny;
use utoipa::{IntoParams, ToSchema};

/// The keys of a request that hold arrays.
pub const ARRAY_KEYS: [&str; 5] = ["clips", "times", "frames", "yaw", "offset"];
const OPTION_KEYS: [&str; 8] =
    ["lease", "hash", "fields", "bodies", "dofs", "quat", "loop", "vel_at"];

#[derive(Deserialize, ToSchema)]
pub struct SampleRequest {
    /// [B] dataset ids.
    clips: Vec<u32>,
    /// [B] or [B][K] seconds.
    #[schema(inline)]
    times: Option<Grid<f64>>,
    /// [B] or [B][K] frame numbers, in place of `times`.
    #[schema(inline)]
    frames: Option<Grid<i64>>,
    /// [B] turns about the world's Z axis.
    yaw: Option<Vec<f32>>,
    /// [B][3] shifts, added after the turn.
    offset: Option<Vec<[f32; 3]>>,
    #[serde(flatten)]
    params: SampleParams,
}

#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected [B] or [B][K] numbers (whole, for frames)")]
enum Grid<T> {
    List(Vec<T>),
    Rows(Vec<Vec<T>>),
}

#[derive(Deserialize, IntoParams, ToSchema)]
#[into_params(parameter_in = Query)]
#[schema(as = Choices)]
pub struct SampleParams {
    /// A lease that holds the clips. Using it renews it.
    pub lease: Option<String>,
    /// The dataset's hash. The request is refused if that has changed.
    pub hash: Option<String>,
    /// The fields and channels to return; by default all fields but `local_rot`. In a query, with commas between.
    #[param(value_type = Option<String>)]
    fields: Option<Names>,
    /// Selects and orders bodies. In a query, with commas between.
    #[param(value_type = Option<String>)]
    bodies: Option<Names>,
    /// Selects and orders dofs. In a query, with commas between.
    #[param(value_type = Option<String>)]
    dofs: Option<Names>,
    /// The order of the quaternions returned.
    #[param(inline)]
    quat: Option<QuatOrder>,
    /// `true` to wrap times, or `clip` to follow each clip's own flag.
    #[serde(rename = "loop")]
    #[param(value_type = Option<String>)]
    looping: Option<Loop>,
    /// Where linear velocities are taken.
    #[param(inline)]
    vel_at: Option<VelAt>,
    #[serde(flatten)]
    #[param(ignore, value_type = Object)]
    #[schema(ignore, value_type = Object)]
    others: BTreeMap<String, IgnoredAny>,
}

#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "`fields`, `bodies` and `dofs` must be lists of names")]
enum Names {
    List(Vec<String>),
    WithCommas(String),
}

#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "`loop` must be true, false or \"clip\"")]
enum Loop {
    Flag(bool),
    Word(String),
}

impl SampleParams {
    /// Refuses any key that is neither an option nor one of the route's `other_keys`.
    pub fn options(&self, other_keys: &[&str]) -> Result<SampleOptions> {
        if let Some(key) = self.others.keys().find(|key| !other_keys.contains(&key.as_str())) {
            let known = [other_keys, &OPTION_KEYS].concat().join(", ");
            return Err(Error::query(format!("`{key}` is unknown here; use {known}")));
        }
        let mut options = SampleOptions::default();
        self.fields.iter().for_each(|names| options.set_fields(names.to_vec()));
        options.bodies = self.bodies.as_ref().map(Names::to_vec);
        options.dofs = self.dofs.as_ref().map(Names::to_vec);
        options.quat = self.quat.unwrap_or_default();
        options.vel_at = self.vel_at.unwrap_or_default();
        match &self.looping {
            Some(Loop::Flag(flag)) => options.looping = flag.to_string().parse()?,
            // Python writes `True` in a query.
            Some(Loop::Word(word)) => options.looping = word.to_lowercase().parse()?,
            None => {}
        }
        Ok(options)
    }
}

impl Names {
    fn to_vec(&self) -> Vec<String> {
        match self {
            Self::List(names) => names.clone(),
            // One name too many is enough for the plan to refuse the list.
            Self::WithCommas(text) => {
                text.split_terminator(',').take(MAX_DOFS + 1).map(|it| it.trim().into()).collect()
            }
        }
    }
}

/// The arrays that a [`Query`] borrows.
pub struct Inputs {
    clips: Vec<u32>,
    times: Option<Flat<f64>>,
    frames: Option<Flat<i64>>,
    yaw: Option<Vec<f32>>,
    offset: Option<Vec<[f32; 3]>>,
}

/// An array's values, and K if it came as `[B, K]`.
type Flat<T> = (Vec<T>, Option<usize>);

impl Inputs {
    /// Consecutive frames of one clip.
    pub fn frames_of(clip: u32, frames: Range<u32>) -> Self {
        let clips = vec![clip; frames.len()];
        let frames = Some((frames.map(i64::from).collect(), None));
        Self { clips, times: None, frames, yaw: None, offset: None }
    }

    pub fn from_json(request: SampleRequest) -> Result<(Self, SampleParams)> {
        let SampleRequest { clips, times, frames, yaw, offset, params } = request;
        let times = times.map(|grid| grid.flatten("times")).transpose()?;
        let frames = frames.map(|grid| grid.flatten("frames")).transpose()?;
        Ok((Self { clips, times, frames, yaw, offset }, params))
    }

    pub fn from_safetensors(body: &[u8]) -> Result<Self> {
        let file = SafeTensors::deserialize(body)
            .map_err(|error| Error::query(format!("the body is not valid safetensors: {error}")))?;
        if let Some(name) = file.names().into_iter().find(|name| !ARRAY_KEYS.contains(name)) {
            let known = ARRAY_KEYS.join(", ");
            let why =
                format!("tensor `{name}` is unknown; use {known}, and put options in the query");
            return Err(Error::query(why));
        }
        let floats = |name| read_tensor::<f32, f64>(&file, name, [Dtype::F32, Dtype::F64]);
        let integers = |name| read_tensor::<i32, i64>(&file, name, [Dtype::I32, Dtype::I64]);
        let narrow =
            |(values, _): Flat<f64>| Vec::from_iter(values.into_iter().map(|it| it as f32));
        let no_id = |id| Error::query(format!("`clips` holds {id}, which is no id"));
        let (clips, _) =
            integers("clips")?.ok_or(Error::query("there is no `clips` tensor; add one"))?;
        let clips = clips.into_iter().map(|id| u32::try_from(id).map_err(|_| no_id(id)));
        Ok(Self {
            clips: clips.collect::<Result<_>>()?,
            times: floats("times")?,
            frames: integers("frames")?,
            yaw: floats("yaw")?.map(narrow),
            offset: floats("offset")?.map(|offset| pod_collect_to_vec(&narrow(offset))),
        })
    }

    pub fn query(&self) -> Result<Query<'_>> {
        let (times, steps) = match (&self.times, &self.frames) {
            (Some((seconds, steps)), None) => (Times::Seconds(seconds), steps),
            (None, Some((frames, steps))) => (Times::Frames(frames), steps),
            _ => {
                return Err(Error::query(
                    "give either `times` in seconds or `frames`, and not both",
                ));
            }
        };
        let mut query = Query::new(&self.clips, times);
        query.steps = *steps;
        query.yaw = self.yaw.as_deref();
        query.offset = self.offset.as_deref();
        Ok(query)
    }
}

impl<T: Copy> Grid<T> {
    fn flatten(self, name: &str) -> Result<Flat<T>> {
        let rows = match self {
            Self::List(values) => return Ok((values, None)),
            Self::Rows(rows) => rows,
        };
        let steps = rows.first().map_or(0, Vec::len);
        if let Some(at) = rows.iter().position(|row| row.len() != steps) {
            let why = format!("row {at} of `{name}` is not {steps} long, as the first is");
            return Err(Error::query(why));
        }
        Ok((rows.concat(), Some(steps)))
    }
}

/// Checks a tensor's shape and type, if there is one of this name, and widens its values.
fn read_tensor<Narrow: Pod, Wide: Pod + From<Narrow>>(
    file: &SafeTensors,
    name: &str,
    [narrow, wide]: [Dtype; 2],
) -> Result<Option<Flat<Wide>>> {
    let Ok(tensor) = file.tensor(name) else { return Ok(None) };
    let shape = tensor.shape();
    let (fits, expected) = match name {
        "times" | "frames" => (matches!(shape, [_] | [_, _]), "[B] or [B, K]"),
        "offset" => (matches!(shape, [_, 3]), "[B, 3]"),
        _ => (matches!(shape, [_]), "[B]"),
    };
    if !fits {
        return Err(Error::query(format!("`{name}` has shape {shape:?}; it must be {expected}")));
    }
    let values = match tensor.dtype() {
        found if found == wide => pod_collect_to_vec(tensor.data()),
        found if found == narrow => {
            pod_collect_to_vec::<u8, Narrow>(tensor.data()).into_iter().map(Wide::from).collect()
        }
        found => return Err(Error::query(format!("`{name}` is {found}; send {narrow} or {wide}"))),
    };
    Ok(Some((values, shape.get(1).copied())))
}
