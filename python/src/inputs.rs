//! The inputs of one `sample`, checked.

use motiondeck::{Query, Times};
use motiondeck_cache::cuda::{DeviceArrays, Element, Input};
use pyo3::prelude::*;

use crate::arrays::{Axes, Dtype, Place, View};
use crate::errors::refusal;

/// Clips, times or frames, yaw and offset as `_sampling.py` lends them, whether it is frames, and
/// the call's GPU.
pub type Lent<'py> = (Maybe<'py>, Bound<'py, PyAny>, Maybe<'py>, Maybe<'py>, bool, Option<u32>);
type Maybe<'py> = Option<Bound<'py, PyAny>>;

/// Inputs of the right types, in one place, whose shapes agree. Beside arrays on a GPU, a single
/// value for every row may be on the host.
pub struct Inputs {
    /// `[]`, `[B]` or `[B, K]`: what every result's shape starts with.
    pub batch: Axes<usize>,
    pub place: Place,
    pub in_frames: bool,
    /// With none, query i reads row i.
    pub clips: Option<View>,
    pub times: View,
    pub yaw: Option<View>,
    pub offset: Option<View>,
    /// The caller's name for `clips`.
    keyword: &'static str,
}

impl Inputs {
    pub fn new(
        (clips, times, yaw, offset, in_frames, gpu): &Lent,
        keyword: &'static str,
    ) -> PyResult<Self> {
        let view = |lent: &Maybe| lent.as_ref().map(View::of).transpose();
        let times = View::of(times)?;
        let clips = view(clips)?;
        let yaw = view(yaw)?;
        let offset = view(offset)?;
        let batch = match &clips {
            Some(clips) if times.shape.is_empty() => clips.shape.iter().take(1).copied().collect(),
            _ => times.shape.clone(),
        };
        let place = gpu.map_or(times.place, Place::Cuda);
        let in_frames = *in_frames;
        let mut inputs = Self { batch, place, in_frames, clips, times, yaw, offset, keyword };
        inputs.named().try_for_each(|(name, view)| inputs.check_kind(name, view))?;
        inputs.match_shapes()?;
        Ok(inputs)
    }

    /// B.
    pub fn queries(&self) -> usize {
        self.batch.first().copied().unwrap_or(1)
    }

    /// K.
    pub fn steps(&self) -> Option<usize> {
        self.batch.get(1).copied()
    }

    fn when(&self) -> &'static str {
        if self.in_frames { "frames" } else { "times" }
    }

    pub fn named(&self) -> impl Iterator<Item = (&'static str, &View)> {
        let names = [self.keyword, self.when(), "yaw", "offset"];
        let views =
            [self.clips.as_ref(), Some(&self.times), self.yaw.as_ref(), self.offset.as_ref()];
        names.into_iter().zip(views).filter_map(|(name, view)| Some((name, view?)))
    }

    fn check_kind(&self, name: &str, view: &View) -> PyResult<()> {
        let dtype = view.dtype;
        let place = view.place;
        let one_row: &[usize] = if name == "offset" { &[3] } else { &[] };
        let is_constant = place == Place::Host && view.shape[..] == *one_row;
        if place != self.place && !is_constant {
            return Err(refusal(format!(
                "`{name}` is on {place} and `{}` is on {}; move them to one device",
                self.when(),
                self.place
            )));
        }
        let is_integer = matches!(dtype, Dtype::Int(_) | Dtype::Uint(_));
        let fix = match name {
            // An empty list becomes an array of floats, whatever it is for.
            _ if view.count() == 0 => return Ok(()),
            "times" if is_integer => {
                "give float32 or float64 seconds, or frame numbers as `frames=`"
            }
            "times" | "yaw" | "offset" if matches!(dtype, Dtype::Float(4 | 8)) => return Ok(()),
            "times" | "yaw" | "offset" => "give float32 or float64",
            _ if is_integer => return Ok(()),
            "frames" if !is_integer => "give int32 or int64 frame numbers, or seconds as `times`",
            _ => "give int32 or int64",
        };
        Err(refusal(format!("`{name}` is {dtype}; {fix}")))
    }

    /// A single clip, time, yaw or offset stands for every row.
    fn match_shapes(&mut self) -> PyResult<()> {
        let when = self.when();
        let given = self.times.shape.clone();
        if given.len() > 2 {
            return Err(refusal(format!(
                "`{when}` has the shape {given:?}; give [B], or [B, K] for K in each clip"
            )));
        }
        let queries = self.queries();
        let each = [
            (self.keyword, &mut self.clips, &[][..]),
            ("yaw", &mut self.yaw, &[]),
            ("offset", &mut self.offset, &[3]),
        ];
        for (name, view, one) in each {
            let Some(view) = view else { continue };
            if view.shape[..] == *one {
                view.broadcast(queries);
            } else if view.shape.split_first() != Some((&queries, one))
                && (queries, view.count()) != (0, 0)
            {
                let shape = &view.shape;
                let wanted = [&[queries], one].concat();
                return Err(refusal(format!(
                    "`{name}` has the shape {shape:?} and `{when}` has {given:?}; give `{name}` the \
                     shape {wanted:?}, with one for each row of `{when}`"
                )));
            }
        }
        if given.is_empty() {
            self.times.broadcast(queries);
        }
        Ok(())
    }

    /// The first row's clip, where the host can see it.
    pub fn first_clip(&self) -> PyResult<Option<u32>> {
        match &self.clips {
            _ if self.queries() == 0 => Ok(None),
            None => Ok(Some(0)),
            Some(clips) if self.place == Place::Host => Ok(self.ids(clips, 1)?.pop()),
            Some(_) => Ok(None),
        }
    }

    fn ids(&self, clips: &View, rows: usize) -> PyResult<Vec<u32>> {
        let ids = clips.integers(rows);
        if let Some(at) = ids.iter().position(|&id| u32::try_from(id).is_err()) {
            let keyword = self.keyword;
            let id = ids[at];
            return Err(refusal(format!(
                "`{keyword}` holds {id} at index {at}, which is no id; ids count from 0"
            )));
        }
        Ok(ids.iter().map(|&id| id as u32).collect())
    }

    /// Reads host inputs once, so that another thread cannot change them after they are checked.
    pub fn with_query<T>(&self, work: impl FnOnce(&Query) -> PyResult<T>) -> PyResult<T> {
        let rows = self.queries();
        let clips = match &self.clips {
            Some(clips) => self.ids(clips, rows)?,
            None => (0..rows as u32).collect(),
        };
        let (frames, seconds);
        let times = if self.in_frames {
            frames = self.times.integers(rows);
            Times::Frames(&frames)
        } else {
            seconds = self.times.floats(|seconds| seconds);
            Times::Seconds(&seconds)
        };
        let [yaw, offset] =
            [&self.yaw, &self.offset].map(|view| Some(view.as_ref()?.floats(|value| value as f32)));
        let mut query = Query::new(&clips, times);
        query.steps = self.steps();
        query.yaw = yaw.as_deref();
        query.offset = offset.as_deref().map(|offset| offset.as_chunks().0);
        work(&query)
    }

    /// As the kernel reads them, with no outputs yet.
    pub fn on_device(&self) -> DeviceArrays {
        let input = |view: Option<&View>| {
            let view = view.filter(|view| view.count() > 0)?;
            let element = element(view.dtype)?;
            if view.place == Place::Host {
                return Some(Input::constant(element, &view.first_row()));
            }
            let (_, strides) = view.as_matrix();
            Some(Input { address: view.address as u64, element, strides, constant: None })
        };
        DeviceArrays {
            queries: self.queries(),
            steps: self.steps().unwrap_or(1),
            clips: input(self.clips.as_ref()).unwrap_or_default(),
            times: input(Some(&self.times)).unwrap_or_default(),
            in_frames: self.in_frames,
            yaw: input(self.yaw.as_ref()).unwrap_or_default(),
            offset: input(self.offset.as_ref()).unwrap_or_default(),
            ..DeviceArrays::default()
        }
    }
}

fn element(dtype: Dtype) -> Option<Element> {
    Some(match dtype {
        Dtype::Int(1) => Element::I8,
        Dtype::Int(2) => Element::I16,
        Dtype::Int(4) => Element::I32,
        Dtype::Int(8) => Element::I64,
        Dtype::Uint(1) => Element::U8,
        Dtype::Uint(2) => Element::U16,
        Dtype::Uint(4) => Element::U32,
        Dtype::Uint(8) => Element::U64,
        Dtype::Float(4) => Element::F32,
        Dtype::Float(8) => Element::F64,
        _ => return None,
    })
}
