//! A sample's clips, times and placements, from JSON or from safetensors.

use bytemuck::{Pod, pod_collect_to_vec};
use motiondeck_shared::query::{Query, Times};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;
use utoipa::ToSchema;

use super::choices::Choices;
use super::failure::{Code, Failure};

/// The keys of a request that hold arrays.
pub const ARRAY_KEYS: [&str; 5] = ["clips", "times", "frames", "yaw", "offset"];

/// What a [`Query`] borrows.
pub struct Inputs {
    clips: Vec<u32>,
    times: OwnedTimes,
    steps: Option<usize>,
    yaw: Option<Vec<f32>>,
    offset: Option<Vec<[f32; 3]>>,
}

enum OwnedTimes {
    Seconds(Vec<f64>),
    Frames(Vec<i64>),
}

/// Values, and K if they came as `[B, K]`.
type Flat<T> = (Vec<T>, Option<usize>);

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
    choices: Choices,
}

#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected [B] or [B][K] numbers (whole, for frames)")]
enum Grid<T> {
    List(Vec<T>),
    Rows(Vec<Vec<T>>),
}

fn bad(message: String) -> Failure {
    Code::BadRequest.because(message)
}

impl<T: Copy> Grid<T> {
    fn flatten(self, name: &str) -> Result<Flat<T>, Failure> {
        let rows = match self {
            Self::List(values) => return Ok((values, None)),
            Self::Rows(rows) => rows,
        };
        let steps = rows.first().map_or(0, Vec::len);
        match rows.iter().position(|row| row.len() != steps) {
            Some(at) => {
                Err(bad(format!("row {at} of `{name}` is not {steps} long, as the first is")))
            }
            None => Ok((rows.concat(), Some(steps))),
        }
    }
}

impl Inputs {
    /// Consecutive frames of one clip.
    pub fn frames_of(clip: u32, frames: std::ops::Range<u32>) -> Self {
        let clips = vec![clip; frames.len()];
        let times = OwnedTimes::Frames(frames.map(i64::from).collect());
        Self { clips, times, steps: None, yaw: None, offset: None }
    }

    pub fn from_json(request: SampleRequest) -> Result<(Self, Choices), Failure> {
        let SampleRequest { clips, times, frames, yaw, offset, choices } = request;
        let times = times.map(|grid| grid.flatten("times")).transpose()?;
        let frames = frames.map(|grid| grid.flatten("frames")).transpose()?;
        let (times, steps) = one_of(times, frames)?;
        Ok((Self { clips, times, steps, yaw, offset }, choices))
    }

    pub fn from_safetensors(body: &[u8]) -> Result<Self, Failure> {
        let file = SafeTensors::deserialize(body)
            .map_err(|error| bad(format!("the body is not valid safetensors: {error}")))?;
        if let Some(name) = file.names().into_iter().find(|name| !ARRAY_KEYS.contains(name)) {
            let known = ARRAY_KEYS.join(", ");
            return Err(bad(format!(
                "tensor `{name}` is unknown; use {known}, and put options in the query"
            )));
        }
        let tensor = |name| file.tensor(name).ok().map(|view| Tensor { name, view });
        let narrow = |values: Vec<f64>| values.into_iter().map(|value| value as f32).collect();

        let clips =
            tensor("clips").ok_or_else(|| bad("there is no `clips` tensor; add one".into()))?;
        let as_id =
            |id| u32::try_from(id).map_err(|_| bad(format!("`clips` holds {id}, which is no id")));
        let clips =
            clips.shaped(&[])?.integers()?.into_iter().map(as_id).collect::<Result<_, _>>()?;
        let times =
            tensor("times").map(|t| Ok::<_, Failure>((t.floats()?, t.steps()?))).transpose()?;
        let frames =
            tensor("frames").map(|t| Ok::<_, Failure>((t.integers()?, t.steps()?))).transpose()?;
        let (times, steps) = one_of(times, frames)?;
        let yaw = tensor("yaw").map(|t| t.shaped(&[])?.floats()).transpose()?.map(narrow);
        let offset = tensor("offset").map(|t| t.shaped(&[3])?.floats()).transpose()?.map(narrow);
        let offset = offset.map(|flat: Vec<f32>| pod_collect_to_vec(&flat));
        Ok(Self { clips, times, steps, yaw, offset })
    }

    pub fn query(&self) -> Query<'_> {
        let times = match &self.times {
            OwnedTimes::Seconds(seconds) => Times::Seconds(seconds),
            OwnedTimes::Frames(frames) => Times::Frames(frames),
        };
        let mut query = Query::new(&self.clips, times);
        query.steps = self.steps;
        query.yaw = self.yaw.as_deref();
        query.offset = self.offset.as_deref();
        query
    }
}

fn one_of(
    times: Option<Flat<f64>>,
    frames: Option<Flat<i64>>,
) -> Result<(OwnedTimes, Option<usize>), Failure> {
    match (times, frames) {
        (Some((seconds, steps)), None) => Ok((OwnedTimes::Seconds(seconds), steps)),
        (None, Some((frames, steps))) => Ok((OwnedTimes::Frames(frames), steps)),
        _ => Err(bad("give either `times` in seconds or `frames`, and not both".into())),
    }
}

struct Tensor<'a> {
    name: &'a str,
    view: TensorView<'a>,
}

impl Tensor<'_> {
    /// Checks that the shape is B and then `rest`.
    fn shaped(&self, rest: &[usize]) -> Result<&Self, Failure> {
        let expected: String = rest.iter().map(|size| format!(", {size}")).collect();
        match self.view.shape().split_first() {
            Some((_, found)) if found == rest => Ok(self),
            _ => Err(self.wrong_shape(&format!("[B{expected}]"))),
        }
    }

    fn steps(&self) -> Result<Option<usize>, Failure> {
        match *self.view.shape() {
            [_] => Ok(None),
            [_, steps] => Ok(Some(steps)),
            _ => Err(self.wrong_shape("[B] or [B, K]")),
        }
    }

    fn floats(&self) -> Result<Vec<f64>, Failure> {
        self.widened::<f32, f64>([Dtype::F32, Dtype::F64])
    }

    fn integers(&self) -> Result<Vec<i64>, Failure> {
        self.widened::<i32, i64>([Dtype::I32, Dtype::I64])
    }

    fn widened<Narrow: Pod, Wide: Pod + From<Narrow>>(
        &self,
        [narrow, wide]: [Dtype; 2],
    ) -> Result<Vec<Wide>, Failure> {
        match self.view.dtype() {
            found if found == wide => Ok(pod_collect_to_vec(self.view.data())),
            found if found == narrow => Ok(pod_collect_to_vec::<u8, Narrow>(self.view.data())
                .into_iter()
                .map(Wide::from)
                .collect()),
            found => Err(bad(format!("`{}` is {found}; send {narrow} or {wide}", self.name))),
        }
    }

    fn wrong_shape(&self, expected: &str) -> Failure {
        bad(format!("`{}` has shape {:?}; it must be {expected}", self.name, self.view.shape()))
    }
}
