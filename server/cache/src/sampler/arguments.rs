//! The arguments of a reset or a report: arrays on the host or on a GPU, checked and read.

use motiondeck_shared::error::{Error, Result};

use super::distribution::Draw;
use super::options::MAX_ROWS;
use crate::array::{Dtype, Location, View};
use crate::cuda::{CallerStream, Download, Downloader};

/// Which environments to reset, and what to use in place of their draws.
#[derive(Clone, Debug, Default)]
pub struct Reset {
    /// Distinct environment ids.
    pub envs: Vec<u32>,
    /// A clip id for each environment. Forced clips use up no draw.
    pub clips: Option<Vec<u32>>,
    /// A start for each environment, in seconds.
    pub starts: Option<Vec<f64>>,
    /// Whether these episodes are to count for nothing in the weights, the draws and the stats.
    /// They need `clips`, and start at zero unless `starts` says otherwise.
    pub is_evaluation: bool,
}

impl Reset {
    pub(super) fn force_starts(&self, draws: &mut [Draw]) {
        let starts = self.starts.iter().flatten();
        draws.iter_mut().zip(starts).for_each(|(draw, &start)| draw.start = start);
    }
}

/// How far some environments have got, and whether each has failed there.
pub struct Report {
    pub envs: Vec<u32>,
    pub times: Vec<f64>,
    pub failed: Vec<bool>,
}

/// `env_ids` and two arrays that go with it, some of which may still be on their way from a GPU.
pub struct Transfer {
    num_envs: usize,
    /// Each array that was given, copied if it was on the host.
    arrays: [Option<View>; 3],
    /// The arrays that are on a GPU, in the same order.
    download: Option<Download>,
}

impl Transfer {
    /// Checks shapes and types, and takes the values that the arrays have at this point of the
    /// stream. It does not wait for a GPU.
    pub fn start(
        num_envs: usize,
        named: [(&str, Option<View>); 3],
        downloader: &Downloader,
        stream: Option<&CallerStream>,
    ) -> Result<Self> {
        let given = || named.iter().filter_map(|(name, view)| Some((*name, view.as_ref()?)));
        given().try_for_each(|(name, view)| check_type(name, view))?;
        match &named[0].1 {
            Some(mask) if mask.dtype == Dtype::Bool && mask.shape[..] == [num_envs] => {}
            Some(mask) if mask.dtype == Dtype::Bool => {
                let size = mask.shape.first().map_or(String::new(), |size| format!("{size},"));
                return Err(Error::query(format!(
                    "`env_ids` is a mask of shape ({size}); give one of ({num_envs},), or ids"
                )));
            }
            ids => {
                let count = ids.as_ref().map_or(num_envs, |ids| ids.count());
                let mut lists = given().filter(|(_, view)| !view.shape.is_empty());
                lists.try_for_each(|(name, view)| check_length(name, view.count(), count))?;
            }
        }
        let on_gpu = Vec::from_iter(given().filter(|(_, view)| view.location != Location::Host));
        let download = match (on_gpu.first(), stream) {
            (None, _) => None,
            (Some(_), Some(stream)) => Some(downloader.start(stream, &on_gpu)?),
            (Some((name, view)), None) => {
                let why = format!("`{name}` is on {}; give a stream to read it on", view.location);
                return Err(Error::query(why));
            }
        };
        let copy =
            |view: View| if view.location == Location::Host { view.to_packed() } else { Ok(view) };
        let [ids, first, second] = named.map(|(_, view)| view.map(copy).transpose());
        Ok(Self { num_envs, arrays: [ids?, first?, second?], download })
    }

    /// Whether reading the values would not wait for a GPU.
    pub fn is_ready(&self) -> bool {
        self.download.as_ref().is_none_or(Download::is_ready)
    }

    /// Reads `env_ids`, `clips` and `starts`, with one sync unless the transfer is ready.
    pub fn into_reset(mut self) -> Result<Reset> {
        let envs = self.finish()?;
        let [_, clips, starts] = &self.arrays;
        let no_clip =
            |id| Error::not_found(format!("there is no clip {id}; clip ids count from 0"));
        let clips = self.pick("clips", clips, &envs, integers)?;
        let clips = clips.map(|clips| to_ids(clips, no_clip)).transpose()?;
        let starts = self.pick("starts", starts, &envs, floats)?;
        Ok(Reset { envs, clips, starts, is_evaluation: false })
    }

    /// Reads `env_ids`, `times` and `failed`, with one sync unless the transfer is ready.
    pub fn into_report(mut self) -> Result<Report> {
        let envs = self.finish()?;
        let [_, times, failed] = &self.arrays;
        let times = self.pick("times", times, &envs, floats)?.unwrap_or_default();
        let flags = self.pick("failed", failed, &envs, integers)?.unwrap_or_default();
        Ok(Report { envs, times, failed: flags.into_iter().map(|flag| flag != 0).collect() })
    }

    /// Brings every array to the host, and gives the environments that `env_ids` names.
    fn finish(&mut self) -> Result<Vec<u32>> {
        let copies = self.download.take().map(Download::finish).transpose()?;
        let on_gpu = self.arrays.iter_mut().flatten().filter(|it| it.location != Location::Host);
        on_gpu.zip(copies.into_iter().flatten()).for_each(|(view, copy)| *view = copy);
        match &self.arrays[0] {
            None => Ok((0..self.num_envs as u32).collect()),
            Some(mask) if mask.dtype == Dtype::Bool => Ok(nonzero(&mask.extent_bytes())),
            Some(ids) => to_ids(integers(ids)?, |id| {
                Error::query(format!("there is no environment {id}; `env_ids` count from 0"))
            }),
        }
    }

    /// A value for each of `envs`, if the array was given. It holds those, or one value for all, or
    /// beside a mask a value for every environment.
    fn pick<T: Copy>(
        &self,
        name: &str,
        view: &Option<View>,
        envs: &[u32],
        read: fn(&View) -> Result<Vec<T>>,
    ) -> Result<Option<Vec<T>>> {
        let Some(view) = view else { return Ok(None) };
        let mut values = read(view)?;
        let has_mask = self.arrays[0].as_ref().is_some_and(|ids| ids.dtype == Dtype::Bool);
        if view.shape.is_empty() {
            values = values.repeat(envs.len());
        } else if has_mask && values.len() == self.num_envs {
            values = envs.iter().map(|&env| values[env as usize]).collect();
        }
        check_length(name, values.len(), envs.len())?;
        Ok(Some(values))
    }
}

fn to_ids(values: Vec<i64>, refuse: impl Fn(i64) -> Error) -> Result<Vec<u32>> {
    values.into_iter().map(|id| u32::try_from(id).map_err(|_| refuse(id))).collect()
}

/// The indices at which a mask is set. Most of a reset's mask is clear, so it is skipped in blocks.
fn nonzero(mask: &[u8]) -> Vec<u32> {
    const BLOCK: usize = 64;
    let mut found = Vec::new();
    for (first, block) in (0..).step_by(BLOCK).zip(mask.chunks(BLOCK)) {
        if block.iter().fold(0, |any, flag| any | flag) != 0 {
            found.extend((first..).zip(block).filter(|(_, flag)| **flag != 0).map(|(env, _)| env));
        }
    }
    found
}

fn integers(view: &View) -> Result<Vec<i64>> {
    view.integers(usize::MAX)
}

fn floats(view: &View) -> Result<Vec<f64>> {
    view.floats(|value| value)
}

/// Reads an array of seconds on the host, which has at most one axis.
pub fn read_seconds(name: &str, view: &View) -> Result<Vec<f64>> {
    check_type(name, view).and_then(|()| floats(view))
}

fn check_type(name: &str, view: &View) -> Result<()> {
    let dtype = view.dtype;
    let is_integer = matches!(dtype, Dtype::Int(_) | Dtype::Uint(_));
    let (is_right, wanted) = match name {
        "env_ids" => (is_integer || dtype == Dtype::Bool, "integer ids or a boolean mask"),
        "failed" => (is_integer || dtype == Dtype::Bool, "booleans"),
        "clips" => (is_integer, "integer ids or names"),
        _ if is_integer => (false, "seconds as floats. For steps, multiply by their `dt`"),
        _ => (matches!(dtype, Dtype::Float(4 | 8)), "seconds, as float32 or float64"),
    };
    let fault = if !is_right && view.count() > 0 {
        format!("holds values of type {dtype}; give {wanted}")
    } else if view.count() > MAX_ROWS {
        format!("has {} entries; give at most {MAX_ROWS}", view.count())
    } else if view.shape.len() > 1 {
        format!("has the shape {:?}; flatten it to one axis", view.shape)
    } else {
        return Ok(());
    };
    Err(Error::query(format!("`{name}` {fault}")))
}

pub fn check_length(name: &str, found: usize, envs: usize) -> Result<()> {
    if found == envs {
        return Ok(());
    }
    Err(Error::query(format!(
        "`{name}` has {found} entries for {envs} environments; give one for each in `env_ids`"
    )))
}
