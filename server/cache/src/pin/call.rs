//! One `sample` over a caller's arrays, on the host or on the pin's GPU: checked and planned once,
//! and run any number of times.

use std::sync::Arc;

use motiondeck_shared::device::Device;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::field::ALL_FIELDS;
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::{Query, Rows, SampleOptions, Times};
use motiondeck_shared::sample::Outputs;

use super::{Kind, Pin};
use crate::array::{Axes, Dtype, Location, View};
use crate::cuda::{Arguments, CudaArena, DeviceArrays, FaultMark, Input, Launch};
use crate::table::TableView;

/// The arrays that a call reads, in place and with any strides.
///
/// A single key, time, yaw or offset stands for every query. Such a value may be on the host while
/// the call runs on a GPU.
#[derive(Clone)]
pub struct Inputs {
    /// Where the call runs, and where its other arrays are.
    pub location: Location,
    /// `[B]` integers: clip ids, or a pin's row numbers. With none, query `i` reads row `i`.
    pub keys: Option<View>,
    /// `[B]` or `[B, K]`: float seconds, or integer frame numbers.
    pub times: View,
    /// Whether `times` holds frame numbers.
    pub in_frames: bool,
    /// `[B]` turns about the world's Z axis, in radians.
    pub yaw: Option<View>,
    /// `[B, 3]` shifts, added after the turn.
    pub offset: Option<View>,
}

/// A sample that [`Pin::prepare`] has checked and planned. It keeps its arrays alive.
pub struct Call<'a> {
    /// The number of the pin that made the plan.
    pin: u64,
    skeleton: u32,
    plan: Plan<'a>,
    inputs: Checked,
    /// One array for each of the plan's outputs, once they have been set.
    out: Option<Vec<View>>,
}

/// Inputs of the right types and locations, each broadcast to a value for every query.
pub(super) struct Checked {
    inputs: Inputs,
    /// `[]`, `[B]` or `[B, K]`: what every output's shape starts with.
    batch: Axes<usize>,
    /// The caller's name for the keys.
    keyword: &'static str,
}

impl Pin {
    /// Checks a call's inputs and plans it. Give the call its outputs, and then [run](Self::run) it.
    pub fn prepare(&self, inputs: Inputs, options: &SampleOptions) -> Result<Call<'_>> {
        if inputs.keys.is_none() && !self.has_rows() {
            return Err(Error::query("`clips` is None; give ids or names"));
        }
        let keyword = if self.kind == Kind::Environments { "env_ids" } else { "clips" };
        let envs = (self.kind == Kind::Environments).then_some(self.table_layout.rows as usize);
        let inputs = Checked::new(inputs, keyword, envs)?;
        let (skeleton, plan) = self.plan(inputs.first_key()?, options)?;
        self.check_location(inputs.inputs.location)?;
        Ok(Call { pin: self.number, skeleton, plan, inputs, out: None })
    }

    /// Fails unless a call on this pin can run at `location`.
    pub(super) fn check_location(&self, location: Location) -> Result<()> {
        let ours = match self.device {
            Device::Cuda(gpu) => Location::Cuda(gpu),
            Device::Auto | Device::Cpu => Location::Host,
        };
        match location {
            Location::Host => {}
            theirs if theirs != ours => {
                return Err(Error::query(format!(
                    "the arrays are on {theirs} and the deck is on {ours}; move them there, or \
                     open the deck with device=\"cuda:N\" for their GPU"
                )));
            }
            _ if self.skeletons.len() > 1 => {
                return Err(Error::query(
                    "this pin has clips of several skeletons, and ids on a GPU cannot choose the \
                     shapes of a result; make one pin for each skeleton",
                ));
            }
            _ => {}
        }
        Ok(())
    }

    /// Reads a call's inputs as they are now, and fills its outputs.
    ///
    /// On a GPU this queues one launch on `stream` and returns, with no copy, allocation or wait,
    /// and it can be captured in a graph. The host never sees those inputs, so a bad row comes out
    /// as NaN and a later call fails. On the host, `stream` is ignored.
    ///
    /// # Safety
    /// Nothing else uses the outputs or writes the inputs until the call has ended. On a GPU,
    /// `stream` is a live `CUstream` of that GPU, or 0 for its default stream, and the arrays stay
    /// allocated until the stream has passed.
    pub unsafe fn run(&self, call: &Call, stream: usize) -> Result<()> {
        let Call { skeleton, plan, inputs, .. } = call;
        let out = call.out.as_ref().filter(|_| call.pin == self.number).ok_or_else(|| {
            Error::query("the call has no outputs, or another pin prepared it; prepare it again")
        })?;
        if call.location() == Location::Host {
            // SAFETY: `set_outputs` found that none overlap, and the caller keeps others out.
            return self.run_into(call, out.iter().map(|view| unsafe { view.floats_mut() }));
        }
        let mut arrays = inputs.on_device();
        let mut addresses = out.iter().map(|view| view.address as u64);
        let fields = ALL_FIELDS.into_iter().filter(|&field| plan.wanted[field]);
        fields.zip(&mut addresses).for_each(|(field, address)| arrays.out[field] = address);
        arrays.channels.iter_mut().zip(addresses).for_each(|(ours, address)| *ours = address);
        // SAFETY: the arrays are on the pin's GPU and of its plan's shapes, and the caller vouches
        // for the rest.
        unsafe {
            self.launch(*skeleton, stream, |arena, table, fault| {
                Launch::new(arena, table, plan, &arrays, fault)
            })
        }
    }

    /// Queues a kernel that may read the clips of a pin on a GPU. `arguments` is given the arena's
    /// address, the pin's table for that skeleton, and where to mark a bad row.
    ///
    /// # Safety
    /// The stream, and the arrays that the arguments name, are as [`Self::run`] asks.
    pub(crate) unsafe fn launch<A: Arguments>(
        &self,
        skeleton: u32,
        stream: usize,
        arguments: impl FnOnce(u64, &TableView, FaultMark) -> Result<A>,
    ) -> Result<()> {
        let streams = &self.shared()?.streams;
        self.read_table(skeleton, |pinned, table| {
            let arena: &CudaArena = pinned.arena().downcast().expect("the pin is on a GPU");
            let arguments = |fault| arguments(arena.addresses.base, &table, fault);
            // SAFETY: a release or an assignment follows what `streams` has queued, and the caller
            // vouches for the rest.
            unsafe { streams.launch(arena, stream, arguments) }
        })
    }

    /// Has the driver compile a kernel ahead of its first [launch](Self::launch).
    pub(crate) fn load_kernel<A: Arguments>(&self) -> Result<()> {
        let pinned = self.with_table(|table| Arc::clone(&table.pinned))?;
        pinned.arena().downcast().map_or(Ok(()), CudaArena::load_kernel::<A>)
    }

    /// Runs a call on the host into a slice for each of its outputs, in place of any that were set.
    ///
    /// # Panics
    /// If the call is on a GPU or of another pin, or a slice is not of its output's size.
    pub fn run_into<'o>(
        &self,
        call: &Call,
        outputs: impl IntoIterator<Item = &'o mut [f32]>,
    ) -> Result<()> {
        assert!(call.pin == self.number && call.location() == Location::Host);
        call.inputs.with_query(|query| {
            let rows = Rows::new(query)?;
            let outputs = Outputs::over(&call.plan, &rows, outputs.into_iter());
            self.fill_planned(call.skeleton, [(&call.plan, &rows, outputs)])
        })
    }
}

impl Call<'_> {
    /// Where the call runs.
    pub fn location(&self) -> Location {
        self.inputs.inputs.location
    }

    /// The name and shape of each array that the call fills: its fields, then its channels.
    pub fn outputs(&self) -> impl Iterator<Item = (&str, Axes<usize>)> {
        let batch = self.inputs.batch.iter().copied();
        self.plan
            .outputs()
            .map(move |output| (output.name, batch.clone().chain(output.shape()).collect()))
    }

    /// Gives the call a float32 array for each of its [outputs](Self::outputs), in their order.
    pub fn set_outputs(&mut self, arrays: Vec<View>) -> Result<()> {
        let name = |at: usize| match self.plan.outputs().nth(at) {
            Some(output) => format!("out['{}']", output.name),
            None => self.inputs.named().nth(at - arrays.len()).map_or("", |(name, _)| name).into(),
        };
        let wanted = self.plan.outputs().count();
        if arrays.len() != wanted {
            let given = arrays.len();
            return Err(Error::query(format!("there are {given} output arrays; give {wanted}")));
        }
        for (at, ((_, shape), array)) in self.outputs().zip(&arrays).enumerate() {
            if let Some(fault) = output_fault(array, &shape, self.location()) {
                return Err(Error::query(format!("`{}` {fault}", name(at))));
            }
        }
        let all = arrays.iter().chain(self.inputs.named().map(|(_, input)| input));
        let extents: Vec<_> = all.map(|view| view.extent()).collect();
        for (at, ours) in extents[..wanted].iter().enumerate() {
            let overlaps =
                |&other: &usize| ours.start < extents[other].end && extents[other].start < ours.end;
            if let Some(other) = (0..at).chain(wanted..extents.len()).find(overlaps) {
                return Err(Error::query(format!(
                    "`{}` shares memory with `{}`; give it an array of its own",
                    name(at),
                    name(other)
                )));
            }
        }
        self.out = Some(arrays);
        Ok(())
    }

    /// The call with no borrow of its pin, so that the two can be stored side by side.
    pub fn into_owned(self) -> Call<'static> {
        let Self { pin, skeleton, plan, inputs, out } = self;
        Call { pin, skeleton, plan: plan.into_owned(), inputs, out }
    }
}

/// Why an array cannot take an output, if it cannot.
pub(super) fn output_fault(view: &View, shape: &[usize], location: Location) -> Option<String> {
    Some(if view.location != location {
        format!("is on {} and the inputs are on {location}; move them to one device", view.location)
    } else if view.dtype != Dtype::Float(4) {
        format!("is {}; give float32", view.dtype)
    } else if view.shape[..] != *shape {
        format!("has the shape {:?}; give {shape:?}", view.shape)
    } else if !view.is_writable {
        "is read-only; give an array that can be written".into()
    } else if !view.is_contiguous() || !view.is_aligned() {
        "is not contiguous and aligned; give a whole array, or a range of its rows".into()
    } else {
        return None;
    })
}

impl Checked {
    /// `envs` is the number of a sampler's environments, all of which a call with no keys samples.
    fn new(inputs: Inputs, keyword: &'static str, envs: Option<usize>) -> Result<Self> {
        let batch = match (&inputs.keys, envs, inputs.times.shape.first()) {
            (Some(keys), _, None) => keys.shape.iter().take(1).copied().collect(),
            (None, Some(envs), None) => Axes::from_slice(&[envs]),
            (None, Some(envs), Some(&rows)) if rows != envs => {
                return Err(Error::query(format!(
                    "there are {rows} rows of times for {envs} environments; give one for each, \
                     or name some with `env_ids`"
                )));
            }
            _ => inputs.times.shape.clone(),
        };
        Self::with_batch(inputs, keyword, batch)
    }

    /// `batch` is the shape of the times, unless there is only one.
    pub fn with_batch(inputs: Inputs, keyword: &'static str, batch: Axes<usize>) -> Result<Self> {
        let mut checked = Self { inputs, batch, keyword };
        checked.named().try_for_each(|(name, view)| checked.check_array(name, view))?;
        checked.broadcast()?;
        Ok(checked)
    }

    fn queries(&self) -> usize {
        self.batch.first().copied().unwrap_or(1)
    }

    fn times_name(&self) -> &'static str {
        if self.inputs.in_frames { "frames" } else { "times" }
    }

    /// The arrays that were given, each with the caller's name for it.
    fn named(&self) -> impl Iterator<Item = (&'static str, &View)> {
        let Inputs { keys, times, yaw, offset, .. } = &self.inputs;
        let names = [self.keyword, self.times_name(), "yaw", "offset"];
        let views = [keys.as_ref(), Some(times), yaw.as_ref(), offset.as_ref()];
        names.into_iter().zip(views).filter_map(|(name, view)| Some((name, view?)))
    }

    fn check_array(&self, name: &str, view: &View) -> Result<()> {
        let one_row: &[usize] = if name == "offset" { &[3] } else { &[] };
        let is_constant = view.location == Location::Host && view.shape[..] == *one_row;
        if view.location != self.inputs.location && !is_constant {
            let when = self.times_name();
            let others =
                if name == when { "the other arrays are".into() } else { format!("`{when}` is") };
            return Err(Error::query(format!(
                "`{name}` is on {} and {others} on {}; move them to one device",
                view.location, self.inputs.location
            )));
        }
        // A misaligned read in a kernel would end the caller's whole CUDA context.
        if view.location != Location::Host && !view.is_aligned() {
            return Err(Error::query(format!(
                "the values of `{name}` are not aligned to their size of {} bytes; pass a copy",
                view.dtype.bytes()
            )));
        }
        let is_integer =
            matches!(view.dtype, Dtype::Int(1 | 2 | 4 | 8) | Dtype::Uint(1 | 2 | 4 | 8));
        let is_float = matches!(view.dtype, Dtype::Float(4 | 8));
        let (is_right, fix) = match name {
            "times" if is_integer => {
                (false, "give float32 or float64 seconds, or frame numbers as `frames=`")
            }
            "times" | "yaw" | "offset" => (is_float, "give float32 or float64"),
            "frames" => (is_integer, "give int32 or int64 frame numbers, or seconds as `times`"),
            _ => (is_integer, "give int32 or int64"),
        };
        // An empty list becomes an array of floats, whatever it is for.
        if is_right || view.count() == 0 {
            return Ok(());
        }
        Err(Error::query(format!("`{name}` is {}; {fix}", view.dtype)))
    }

    /// Checks that the shapes agree, and repeats each single value for every query.
    fn broadcast(&mut self) -> Result<()> {
        let when = self.times_name();
        let queries = self.queries();
        let Inputs { keys, times, yaw, offset, .. } = &mut self.inputs;
        let given = &times.shape;
        if given.len() > 2 {
            return Err(Error::query(format!(
                "`{when}` has the shape {given:?}; give [B], or [B, K] for K in each clip"
            )));
        }
        let others = [(self.keyword, keys, &[][..]), ("yaw", yaw, &[]), ("offset", offset, &[3])];
        for (name, view, one_row) in others {
            let Some(view) = view else { continue };
            let shape = &view.shape;
            if shape[..] == *one_row {
                view.broadcast(queries);
            } else if shape.split_first() != Some((&queries, one_row))
                && (queries, view.count()) != (0, 0)
            {
                let wanted = [&[queries], one_row].concat();
                return Err(Error::query(format!(
                    "`{name}` has the shape {shape:?} and `{when}` has {given:?}; give `{name}` the \
                     shape {wanted:?}, with one for each row of `{when}`"
                )));
            }
        }
        if given.is_empty() {
            times.broadcast(queries);
        }
        Ok(())
    }

    /// The first query's key, if the host can see it.
    fn first_key(&self) -> Result<Option<u32>> {
        let is_visible = self.inputs.keys.is_none() || self.inputs.location == Location::Host;
        Ok(self.keys(usize::from(is_visible).min(self.queries()))?.pop())
    }

    /// The first keys, which are on the host or implied.
    fn keys(&self, count: usize) -> Result<Vec<u32>> {
        let Some(keys) = self.inputs.keys.as_ref().filter(|_| count > 0) else {
            return Ok((0..count as u32).collect());
        };
        let keys = keys.integers(count)?;
        if let Some(at) = keys.iter().position(|&key| u32::try_from(key).is_err()) {
            return Err(Error::query(format!(
                "`{}` holds {} at index {at}, which is no id; ids count from 0",
                self.keyword, keys[at]
            )));
        }
        Ok(keys.iter().map(|&key| key as u32).collect())
    }

    /// Reads host inputs once, so that another thread cannot change them after they are checked.
    pub fn with_query(&self, work: impl FnOnce(&Query) -> Result<()>) -> Result<()> {
        let Inputs { times, in_frames, yaw, offset, .. } = &self.inputs;
        let keys = self.keys(self.queries())?;
        let frames;
        let seconds;
        let times = if *in_frames {
            frames = times.integers(usize::MAX)?;
            Times::Frames(&frames)
        } else {
            seconds = times.floats(|seconds| seconds)?;
            Times::Seconds(&seconds)
        };
        let narrow = |view: &View| view.floats(|value| value as f32);
        let yaw = yaw.as_ref().map(narrow).transpose()?;
        let offset = offset.as_ref().map(narrow).transpose()?;
        let mut query = Query::new(&keys, times);
        query.steps = self.batch.get(1).copied();
        query.yaw = yaw.as_deref();
        query.offset = offset.as_deref().map(|offset| offset.as_chunks().0);
        work(&query)
    }

    /// The inputs as the kernel reads them, with no outputs yet.
    pub fn on_device(&self) -> DeviceArrays {
        let Inputs { keys, times, in_frames, yaw, offset, .. } = &self.inputs;
        let input = |view: &Option<View>| view.as_ref().map(Input::of).unwrap_or_default();
        DeviceArrays {
            queries: self.queries(),
            steps: self.batch.get(1).copied().unwrap_or(1),
            clips: input(keys),
            times: Input::of(times),
            in_frames: *in_frames,
            yaw: input(yaw),
            offset: input(offset),
            ..DeviceArrays::default()
        }
    }
}
