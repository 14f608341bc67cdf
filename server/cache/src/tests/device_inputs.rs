//! The kernel reading a caller's arrays as they are: of any type, and with any strides.

#![expect(unsafe_code, reason = "plays a caller with arrays of its own")]
#![expect(clippy::undocumented_unsafe_blocks, reason = "the stand-in checks every access")]

use std::sync::Arc;

use motiondeck_shared::field::Field;
use motiondeck_shared::query::{Query, SampleOptions, Times};
use motiondeck_standin::Gpu as StandIn;

use super::cuda::cache;
use super::fixtures::{assert_matches_reference, dataset_of_pages};
use crate::array::{Element, Location, RawArray, View};
use crate::cuda::{DeviceBuffer, Gpu};
use crate::{Inputs, Pin, Pins, Result};

/// A pin whose three rows are on the clips of the same numbers.
struct Rig {
    pin: Pin,
    gpu: Gpu,
    _driver: StandIn,
}

impl Rig {
    fn new() -> Self {
        let (driver, gpu, cache) = cache();
        let (dataset, _) = dataset_of_pages(&[1; 3]);
        let pin = Pins::new(Arc::new(cache)).slots(&dataset, &[0, 1, 2], "trainer").unwrap();
        Self { pin, gpu, _driver: driver }
    }

    /// A view that starts at the value `first`, with each axis's size and its stride in values.
    fn view<T: Element>(&self, values: &[T], first: usize, axes: &[(usize, i64)]) -> View {
        self.edited(values, |array| {
            array.address += first * size_of::<T>();
            array.shape = axes.iter().map(|axis| axis.0).collect();
            array.strides = axes.iter().map(|axis| axis.1 * size_of::<T>() as i64).collect();
        })
    }

    fn list<T: Element>(&self, values: &[T]) -> View {
        self.edited(values, |_| {})
    }

    fn edited<T: Element>(&self, values: &[T], edit: impl FnOnce(&mut RawArray)) -> View {
        let buffer = DeviceBuffer::new(&self.gpu, values).unwrap();
        let mut array = self.array::<T>(&buffer, &[values.len()]);
        edit(&mut array);
        unsafe { View::new(array, buffer) }
    }

    fn array<T: Element>(&self, buffer: &DeviceBuffer, shape: &[usize]) -> RawArray {
        let location = Location::Cuda(self.gpu.ordinal());
        RawArray::contiguous(buffer.address() as usize, location, T::DTYPE, shape)
    }

    fn root_pos(&self, inputs: Inputs) -> Result<Vec<f32>> {
        let mut options = SampleOptions::default();
        options.fields = Some(vec![Field::RootPos]);
        let mut call = self.pin.prepare(inputs, &options)?.into_owned();
        let (_, shape) = call.outputs().next().unwrap();
        let mut found = vec![0.0; shape.iter().product()];
        let out = Arc::new(DeviceBuffer::new(&self.gpu, &found)?);
        call.set_outputs(vec![unsafe { View::new(self.array::<f32>(&out, &shape), out.clone()) }])?;
        unsafe { self.pin.run(&call, 0) }?;
        out.copy_to(&mut found)?;
        Ok(found)
    }

    #[track_caller]
    fn assert_means(&self, inputs: Inputs, query: &Query) {
        let options = SampleOptions::default();
        let expected = self.pin.sample(query, &options).unwrap();
        assert_matches_reference(&expected, &self.pin.dataset().unwrap(), query, &options);
        assert_eq!(self.root_pos(inputs).unwrap(), expected.get(Field::RootPos).unwrap());
    }
}

fn of(keys: View, times: View) -> Inputs {
    let location = times.location;
    Inputs { location, keys: Some(keys), times, in_frames: false, yaw: None, offset: None }
}

#[test]
fn every_integer_type_serves_for_clips_and_for_frames() {
    let rig = Rig::new();
    macro_rules! check {
        ($($type:ty),+) => {$(
            let clips = rig.list::<$type>(&[2, 0, 1, 1]);
            let frames = rig.list::<$type>(&[7, <$type>::MIN, <$type>::MAX, !0]);
            let meant = [7, <$type>::MIN, <$type>::MAX, !0].map(|frame| i128::from(frame).min(999) as i64);
            let query = Query::new(&[2, 0, 1, 1], Times::Frames(&meant));
            rig.assert_means(Inputs { in_frames: true, ..of(clips, frames) }, &query);
        )+};
    }
    check!(i64, u64, i32, u32, i16, u16, i8, u8);
}

#[test]
fn views_may_be_reversed_transposed_and_broadcast() {
    let rig = Rig::new();
    let clips = rig.view(&[1i64, -1, 2], 2, &[(2, -2)]);
    let times = rig.view(&[0.5f32, 1.5, 2.5, 3.5, 4.5, 5.5], 0, &[(2, 1), (3, 2)]);
    let yaw = Some(rig.view(&[0.75f64], 0, &[(2, 0)]));
    let offset = Some(rig.view(&[1.0f64, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0], 2, &[(2, 4), (3, -1)]));
    let mut query = Query::new(&[2, 1], Times::Seconds(&[0.5, 2.5, 4.5, 1.5, 3.5, 5.5]));
    query.steps = Some(3);
    query.yaw = Some(&[0.75; 2][..]);
    query.offset = Some(&[[3.0, 2.0, 1.0], [7.0, 6.0, 5.0]]);
    rig.assert_means(Inputs { yaw, offset, ..of(clips, times) }, &query);
}

#[test]
fn with_no_keys_each_query_reads_its_own_row() {
    let rig = Rig::new();
    let times = rig.view(&[0.25f64, 9.0], 0, &[(3, 0), (2, 1)]);
    let mut query = Query::new(&[0, 1, 2], Times::Seconds(&[0.25, 9.0, 0.25, 9.0, 0.25, 9.0]));
    query.steps = Some(2);
    rig.assert_means(Inputs { keys: None, ..of(times.clone(), times) }, &query);
}

#[test]
fn promise_4_a_key_beyond_the_rows_is_rejected_and_never_wraps() {
    let rig = Rig::new();
    let ids = [1, 3, (1 << 32) + 1, 1 - (1 << 32), -1, i64::MIN, i64::MAX, u32::MAX.into()];
    let inputs = of(rig.list(&ids), rig.list(&[0f32; 8]));
    let found = rig.root_pos(inputs.clone()).unwrap();
    assert!(found[..3].iter().all(|value| value.is_finite()));
    assert!(found[3..].iter().all(|value| value.is_nan()), "{found:?}");
    assert!(rig.root_pos(inputs).unwrap_err().to_string().contains("NaN rows"));
}

#[test]
fn promise_4_a_number_that_is_not_finite_gives_nan_and_the_release_says_so() {
    let rig = Rig::new();
    let times = rig.list(&[f64::NAN, f64::INFINITY, 0.0, 0.0, 0.0]);
    let yaw = Some(rig.list(&[0.0, 0.0, f32::NAN, 0.0, 0.0]));
    let mut offset = [0.0; 15];
    offset[10] = f32::INFINITY;
    let offset = Some(rig.view(&offset, 0, &[(5, 3), (3, 1)]));
    let found = rig.root_pos(Inputs { yaw, offset, ..of(rig.list(&[0; 5]), times) }).unwrap();
    assert!(found.chunks(3).map(|row| row[0].is_nan()).eq([true, true, true, true, false]));
    assert!(rig.pin.release(false).unwrap_err().to_string().contains("NaN rows"));
}

#[test]
fn inputs_that_the_kernel_cannot_read_are_refused_by_name() {
    let rig = Rig::new();
    let ids = || rig.list(&[0i32; 2]);
    let times = || rig.list(&[0f32; 2]);
    let shifted = rig.edited(&[0i32; 3], |array| {
        array.address += 2;
        array.shape[0] = 2;
    });
    let odd = rig.edited(&[0f32; 3], |array| {
        array.strides[0] = 5;
        array.shape[0] = 2;
    });
    for (inputs, why) in [
        (of(times(), times()), "`clips` is float32"),
        (Inputs { in_frames: true, ..of(ids(), times()) }, "`frames` is float32"),
        (of(shifted, times()), "`clips` are not aligned"),
        (of(ids(), odd), "`times` are not aligned"),
    ] {
        let refusal = rig.root_pos(inputs).unwrap_err().to_string();
        assert!(refusal.contains(why), "{refusal}");
    }
}

#[test]
fn a_call_runs_only_on_the_pin_that_planned_it() {
    let [ours, other] = [(); 2].map(|()| Rig::new());
    let inputs = of(View::from_vec(vec![0], &[1]), View::from_vec(vec![0.0], &[1]));
    let mut call = ours.pin.prepare(inputs, &SampleOptions::default()).unwrap();
    let zeros = |shape: &[usize]| View::from_vec(vec![0f32; shape.iter().product()], shape);
    call.set_outputs(call.outputs().map(|(_, shape)| zeros(&shape)).collect()).unwrap();
    unsafe { ours.pin.run(&call, 0) }.unwrap();
    assert!(unsafe { other.pin.run(&call, 0) }.unwrap_err().to_string().contains("another pin"));
}
