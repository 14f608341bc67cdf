//! The kernel reading a caller's arrays as they are: of any type, and with any strides.

use bytemuck::Pod;
use motiondeck_shared::field::Field;
use motiondeck_shared::query::{Query, SampleOptions, Times};
use motiondeck_shared::sample::Sample;
use motiondeck_standin::Gpu as StandIn;

use super::cuda::cache;
use super::fixtures::{assert_matches_reference, dataset_of_pages};
use crate::cuda::{DeviceArrays, DeviceBuffer, Element, Gpu, Input};
use crate::{Pin, Reader, Result};

/// A pin of three clips, and the arrays that a test has put on its device.
struct Rig {
    buffers: Vec<DeviceBuffer>,
    pin: Pin,
    gpu: Gpu,
    _driver: StandIn,
}

impl Rig {
    fn new() -> Self {
        let (driver, gpu, cache) = cache();
        let (dataset, _) = dataset_of_pages(&[1; 3]);
        let pin = cache.pin(&dataset, &[0, 1, 2], "trainer").unwrap();
        Self { buffers: Vec::new(), pin, gpu, _driver: driver }
    }

    /// A view that starts at the value `first`, with strides in values.
    fn view<T: Pod>(
        &mut self,
        element: Element,
        values: &[T],
        first: u64,
        strides: [i64; 2],
    ) -> Input {
        let buffer = DeviceBuffer::new(&self.gpu, values).unwrap();
        let size = size_of::<T>();
        let address = buffer.address() + first * size as u64;
        self.buffers.push(buffer);
        Input {
            address,
            element,
            strides: strides.map(|stride| stride * size as i64),
            constant: None,
        }
    }

    fn list<T: Pod>(&mut self, element: Element, values: &[T]) -> Input {
        self.view(element, values, 0, [1, 0])
    }

    fn root_pos(&self, mut arrays: DeviceArrays) -> Result<Vec<f32>> {
        let (dataset, model) = self.pin.model(None)?;
        let (skeleton, plan) = dataset.plan(&[model], &SampleOptions::default())?;
        let mut found = vec![0.0; 3 * arrays.queries * arrays.steps];
        let out = DeviceBuffer::new(&self.gpu, &found)?;
        arrays.out[Field::RootPos] = out.address();
        #[expect(unsafe_code)]
        // SAFETY: the default stream always exists, and the copy below waits for it.
        unsafe { self.pin.launch(std::ptr::null_mut(), (skeleton, &plan), &arrays) }?;
        out.copy_to(&mut found)?;
        Ok(found)
    }

    #[track_caller]
    fn assert_means(&self, arrays: DeviceArrays, query: &Query) {
        let options = SampleOptions::default();
        let mut expected = Sample::default();
        self.pin.sample(query, &options, &mut expected).unwrap();
        assert_matches_reference(&expected, &self.pin.model(None).unwrap().0, query, &options);
        assert_eq!(self.root_pos(arrays).unwrap(), expected.get(Field::RootPos).unwrap());
    }
}

fn of(queries: usize, clips: Input, times: Input) -> DeviceArrays {
    DeviceArrays { queries, steps: 1, clips, times, ..DeviceArrays::default() }
}

#[test]
fn every_integer_type_serves_for_clips_and_for_frames() {
    let mut rig = Rig::new();
    macro_rules! check {
        ($($element:ident $type:ty),+) => {$(
            assert_eq!(Element::$element.bytes(), size_of::<$type>());
            let clips = rig.list::<$type>(Element::$element, &[2, 0, 1, 1]);
            let frames = rig.list::<$type>(Element::$element, &[7, <$type>::MIN, <$type>::MAX, !0]);
            let meant = [7, <$type>::MIN, <$type>::MAX, !0].map(|frame| i128::from(frame).min(999) as i64);
            let query = Query::new(&[2, 0, 1, 1], Times::Frames(&meant));
            rig.assert_means(DeviceArrays { in_frames: true, ..of(4, clips, frames) }, &query);
        )+};
    }
    check!(I64 i64, U64 u64, I32 i32, U32 u32, I16 i16, U16 u16, I8 i8, U8 u8);
}

#[test]
fn views_may_be_reversed_transposed_and_broadcast() {
    let mut rig = Rig::new();
    let arrays = DeviceArrays {
        queries: 2,
        steps: 3,
        clips: rig.view(Element::I64, &[1i64, -1, 2], 2, [-2, 0]),
        times: rig.view(Element::F32, &[0.5f32, 1.5, 2.5, 3.5, 4.5, 5.5], 0, [1, 2]),
        yaw: rig.view(Element::F64, &[0.75f64], 0, [0, 0]),
        offset: rig.view(Element::F64, &[1.0f64, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0], 2, [4, -1]),
        ..DeviceArrays::default()
    };
    let mut query = Query::new(&[2, 1], Times::Seconds(&[0.5, 2.5, 4.5, 1.5, 3.5, 5.5]));
    query.steps = Some(3);
    query.yaw = Some(&[0.75; 2][..]);
    query.offset = Some(&[[3.0, 2.0, 1.0], [7.0, 6.0, 5.0]]);
    rig.assert_means(arrays, &query);
}

#[test]
fn with_no_clips_each_query_reads_its_own_index() {
    let mut rig = Rig::new();
    let times = rig.view(Element::F64, &[0.25f64, 9.0], 0, [0, 1]);
    let mut query = Query::new(&[0, 1, 2], Times::Seconds(&[0.25, 9.0, 0.25, 9.0, 0.25, 9.0]));
    query.steps = Some(2);
    rig.assert_means(DeviceArrays { steps: 2, ..of(3, Input::default(), times) }, &query);
}

#[test]
fn promise_4_an_id_beyond_32_bits_is_rejected_and_never_wraps() {
    let mut rig = Rig::new();
    let ids = [1, (1 << 32) + 1, 1 - (1 << 32), -1, i64::MIN, i64::MAX, u32::MAX.into()];
    let clips = rig.list(Element::I64, &ids);
    let times = rig.list(Element::F32, &[0f32; 7]);
    let found = rig.root_pos(of(7, clips, times)).unwrap();
    assert!(found[..3].iter().all(|value| value.is_finite()));
    assert!(found[3..].iter().all(|value| value.is_nan()), "{found:?}");
    assert!(rig.root_pos(of(1, clips, times)).unwrap_err().to_string().contains("NaN rows"));
}

#[test]
fn inputs_that_the_kernel_cannot_read_are_refused_by_name() {
    let mut rig = Rig::new();
    let ids = rig.list(Element::I32, &[0; 4]);
    let times = rig.list(Element::F32, &[0f32; 4]);
    let shifted = Input { address: ids.address + 2, ..ids };
    for (arrays, why) in [
        (of(2, times, times), "`clips` holds floats"),
        (DeviceArrays { in_frames: true, ..of(2, ids, times) }, "`frames` holds floats"),
        (of(2, shifted, times), "`clips` are not aligned"),
        (of(2, ids, Input { strides: [5, 0], ..times }), "`times` are not aligned"),
        (of(2, ids, Input::default()), "give `times`"),
    ] {
        let refusal = rig.root_pos(arrays).unwrap_err().to_string();
        assert!(refusal.contains(why), "{refusal}");
    }
}
