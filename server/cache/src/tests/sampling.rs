//! Each fast path against the scalar reference. The reference itself is checked against MuJoCo by
//! the end-to-end tests.

use std::sync::Arc;

use fastrand::Rng;
use motiondeck_shared::clip::Layout;
use motiondeck_shared::field::{ALL_FIELDS, Field};
use motiondeck_shared::query::{Blending, Looping, QuatOrder, Query, SampleOptions, Times, VelAt};
use motiondeck_shared::sample::Sample;

use super::backend::{Backend, on_both_backends};
use super::fixtures::{
    assert_intact, assert_matches_reference, dataset, dataset_of_pages, dataset_with, skeleton,
};
use super::variety::{BLENDINGS, CHANNELS, mixed_skeleton, with_channels};
use crate::cpu::CpuArena;
use crate::simd::level;
use crate::{Cache, CacheBackend, Dataset, Error, PAGE_BYTES, Pin, with_threads};

const BUDGET: u64 = 64 << 20;
/// The frames of each skeleton's clips.
pub const LENGTHS: [usize; 5] = [1, 2, 3, 5, 400];

on_both_backends!(
    random_requests_match_the_reference,
    large_batches_match_the_reference,
    page_lists_and_tables_may_span_many_pages,
    the_bodies_layout_may_lie_on_scattered_pages,
    extreme_times_give_finite_poses,
    bad_requests_are_refused_by_name,
    a_clip_without_the_channel_is_refused_by_name,
);

fn sample(pin: &Pin, query: &Query, options: &SampleOptions) -> Result<Sample, Error> {
    let mut found = Sample::default();
    pin.sample_into(query, options, &mut found).map(|()| found)
}

fn check(pin: &Pin, dataset: &Dataset, query: &Query, options: &SampleOptions) {
    assert_matches_reference(&sample(pin, query, options).unwrap(), dataset, query, options);
}

fn random_options(dataset: &Dataset, skeleton: u32, random: &mut Rng) -> SampleOptions {
    fn some_of<T: Clone>(all: Vec<T>, random: &mut Rng) -> Option<Vec<T>> {
        let count = if all.is_empty() { 0 } else { random.usize(0..=all.len()) };
        random.bool().then(|| (0..count).map(|_| all[random.usize(..all.len())].clone()).collect())
    }
    let skeleton = &dataset.skeletons()[skeleton as usize];
    let mut options = SampleOptions::default();
    options.fields = some_of(ALL_FIELDS.to_vec(), random);
    options.channels = some_of(CHANNELS.map(Into::into).to_vec(), random).unwrap_or_default();
    options.bodies = some_of(skeleton.body_names().map(Into::into).collect(), random);
    options.dofs = some_of(skeleton.dof_names().map(Into::into).collect(), random);
    options.quat = random.choice([QuatOrder::Xyzw, QuatOrder::Wxyz]).unwrap();
    options.looping = random.choice([Looping::Never, Looping::Always, Looping::PerClip]).unwrap();
    options.vel_at = random.choice([VelAt::Link, VelAt::Com]).unwrap();
    options.blending = random.choice(BLENDINGS).unwrap();
    options
}

fn check_random_requests(cache: &Cache) {
    Layout::ALL.into_iter().for_each(|layout| check_layout(cache, layout));
}

/// One pin holds several skeletons, from a lone root to the largest allowed.
fn check_layout(cache: &Cache, layout: Layout) {
    let hinged = [1, 2, 7, 24, 30, 256].map(|bodies| skeleton(bodies, bodies as u64));
    let mixed = [2, 7, 24, 256].map(|bodies| mixed_skeleton(bodies, bodies as u64));
    let skeletons = [&hinged[..], &mixed].concat();
    let clips: Vec<_> =
        (0..skeletons.len() as u32).flat_map(|id| LENGTHS.map(|frames| (id, frames))).collect();
    check_requests(cache, &dataset_with(layout, skeletons, &clips, with_channels).0);
}

/// Checks random requests on a dataset that has a clip of each of [`LENGTHS`] for each skeleton.
pub fn check_requests(cache: &Cache, dataset: &Arc<Dataset>) {
    let pin = cache.pin(dataset, &Vec::from_iter(dataset.live_ids()), "test").unwrap();
    let random = &mut Rng::with_seed(0);
    for round in 0..300 {
        let skeleton = round % dataset.skeletons().len() as u32;
        let ids: Vec<u32> =
            (0..random.usize(1..50)).map(|_| 5 * skeleton + random.u32(..5)).collect();
        let steps = random.bool().then(|| random.usize(0..4));
        let rows = ids.iter().flat_map(|&id| vec![&dataset[id]; steps.unwrap_or(1)]);
        let options = random_options(dataset, skeleton, random);
        // Extrapolating multiplies the rounding errors too.
        let earliest = if options.blending == Blending::Amp { -1.5 } else { f64::MIN };
        let place = |clip: &crate::ClipRecord| {
            (((3.0 * random.f64() - 1.0) * f64::from(clip.frames)).max(earliest), clip.fps)
        };
        let (seconds, frames): (Vec<_>, Vec<_>) =
            rows.map(place).map(|(at, fps)| (at / fps, at as i64)).unzip();
        let yaw: Vec<_> = ids.iter().map(|_| 200.0 * random.f32() - 100.0).collect();
        let offset: Vec<_> =
            ids.iter().map(|_| [random.f32(), random.f32(), random.f32()]).collect();

        let mut query = Query::new(
            &ids,
            if random.bool() { Times::Seconds(&seconds) } else { Times::Frames(&frames) },
        );
        query.steps = steps;
        query.yaw = random.bool().then_some(&yaw);
        query.offset = random.bool().then_some(&offset);
        check(&pin, dataset, &query, &options);
    }
}

fn random_requests_match_the_reference(backend: &Backend) {
    check_random_requests(&backend.cache(BUDGET));
}

#[test]
fn older_instruction_sets_match_the_reference() {
    for level in level::available().into_iter().skip(1) {
        let reserve = |bytes| {
            let mut arena = CpuArena::new(bytes)?;
            arena.level = level;
            Ok(arena)
        };
        check_random_requests(&Cache::open(BUDGET, CpuArena::granularity(), "", reserve).unwrap());
    }
}

/// Enough rows for several threads on the CPU, and for several turns of CUDA's staging memory.
fn large_batches_match_the_reference(backend: &Backend) {
    for layout in Layout::ALL {
        let (dataset, _) = dataset_with(
            layout,
            vec![skeleton(30, 1)],
            &[(0, 300), (0, 700), (0, 1)],
            with_channels,
        );
        let pin = backend.cache(BUDGET).pin(&dataset, &[0, 1], "test").unwrap();
        let mut clips: Vec<u32> = (0..1667).map(|row| row % 2).collect();
        let times: Vec<f64> = (0..3 * 1667).map(|row| f64::from(row) * 0.07).collect();
        let mut options = SampleOptions::default();
        options.channels = vec!["object".into(), "contacts".into()];
        let mut query = Query::new(&clips, Times::Seconds(&times));
        query.steps = Some(3);
        with_threads(3, || check(&pin, &dataset, &query, &options));

        clips[1666] = 2;
        let query = Query::new(&clips, Times::Seconds(&times[..1667]));
        let refusal = with_threads(3, || sample(&pin, &query, &options)).unwrap_err();
        assert!(refusal.to_string().contains("clip 2"), "{refusal}");
    }
}

/// Its frames are large, so most pairs of them lie on two pages.
fn the_bodies_layout_may_lie_on_scattered_pages(backend: &Backend) {
    let (small, _) = dataset_of_pages(&[1]);
    let cache = backend.cache(BUDGET);
    let many = Arc::new(small.repeated(&[0], 200).unwrap());
    let all = cache.pin(&many, &Vec::from_iter(0..200), "test").unwrap();
    let _thirds = cache.pin(&many, &Vec::from_iter((0..200).step_by(3)), "test").unwrap();
    drop(all);
    cache.trim().unwrap();

    let (dataset, _) =
        dataset_with(Layout::Bodies, vec![skeleton(40, 1)], &[(0, 99)], with_channels);
    let pin = cache.pin(&dataset, &[0], "test").unwrap();
    let times = Vec::from_iter((0..99).map(|frame| f64::from(frame) + 0.5));
    check(&pin, &dataset, &Query::new(&[0; 99], Times::Seconds(&times)), &SampleOptions::default());
}

fn page_lists_and_tables_may_span_many_pages(backend: &Backend) {
    // At 1,017 pages the header's halves lie on two pages, and above 1,024 the list itself does.
    let (long, _) = dataset(vec![skeleton(4, 0)], &[(0, 148_600), (0, 320_000)]);
    assert_eq!(long[0].resident_bytes(), 1017 * PAGE_BYTES as u64);
    let (small, _) = dataset_of_pages(&[1, 1, 1]);
    let many = Arc::new(small.repeated(&[0, 1, 2], 500).unwrap());

    // Holding every other page first scatters the long clips.
    let cache = backend.cache(BUDGET);
    let all = cache.pin(&many, &Vec::from_iter(0..1500), "test").unwrap();
    let evens = Vec::from_iter((0..1500).step_by(2));
    let half = cache.pin(&many, &evens, "test").unwrap();
    drop(all);
    cache.trim().unwrap();
    assert_intact(&cache.pin(&long, &[0, 1], "test").unwrap(), &long, &[0, 1]);
    assert_intact(&half, &many, &evens);
}

fn extreme_times_give_finite_poses(backend: &Backend) {
    let (dataset, _) = dataset(vec![skeleton(7, 1)], &[(0, 1), (0, 9), (0, 9)]);
    let pin = backend.cache(BUDGET).pin(&dataset, &[0, 1, 2], "test").unwrap();
    let seconds = [f64::MAX, f64::MIN, f64::MIN_POSITIVE, -f64::MIN_POSITIVE].repeat(3);
    let frames = [i64::MAX, i64::MIN, 0, -1].repeat(3);
    for times in [Times::Seconds(&seconds), Times::Frames(&frames)] {
        for looping in [Looping::Never, Looping::Always] {
            let mut query = Query::new(&[0, 1, 2], times);
            let mut options = SampleOptions::default();
            query.steps = Some(4);
            options.looping = looping;
            let found = sample(&pin, &query, &options).unwrap();
            assert!(found.get(Field::BodyPos).unwrap().iter().all(|value| value.is_finite()));
            check(&pin, &dataset, &query, &options);
        }
    }
}

fn bad_requests_are_refused_by_name(backend: &Backend) {
    let (dataset, _) = dataset(vec![skeleton(4, 0), skeleton(7, 1)], &[(0, 9), (0, 9), (1, 9)]);
    let pin = backend.cache(BUDGET).pin(&dataset, &[0, 2], "test").unwrap();
    let refusal = |clips: &[u32], times: &[f64], options: &SampleOptions| {
        let mut out =
            sample(&pin, &Query::new(&[0], Times::Frames(&[0])), &SampleOptions::default())
                .unwrap();
        let error = pin
            .sample_into(&Query::new(clips, Times::Seconds(times)), options, &mut out)
            .unwrap_err();
        assert_eq!(out.fields().count(), 0, "no stale or partial answer is left");
        error.to_string()
    };
    let mut options = SampleOptions::default();
    assert!(
        refusal(&[0, 1], &[0.0; 2], &options)
            .contains("clip 1 (`000001`) is not among the 2 pinned")
    );
    assert!(refusal(&[0, 2], &[0.0; 2], &options).contains("different skeletons"));
    assert!(refusal(&[0, u32::MAX], &[0.0; 2], &options).contains("there is no clip 4294967295"));
    assert!(refusal(&[0, 0], &[0.0, f64::NAN], &options).contains("NaN at index 1"));
    assert!(refusal(&[0, 0], &[0.0], &options).contains("1 values for 2 clips"));
    options.bodies = Some(vec!["tail".into()]);
    assert!(refusal(&[0], &[0.0], &options).contains("`tail` is not one of the skeleton's bodies"));
}

fn a_clip_without_the_channel_is_refused_by_name(backend: &Backend) {
    let only_first = |motion, id| if id == 0 { with_channels(motion, id) } else { motion };
    let (dataset, _) = dataset_with(Layout::Joints, vec![skeleton(4, 0)], &[(0, 9); 2], only_first);
    let pin = backend.cache(BUDGET).pin(&dataset, &[0, 1], "test").unwrap();
    let mut options = SampleOptions::default();
    options.channels = vec!["contacts".into()];
    let refusal = |clips: &[u32]| {
        sample(&pin, &Query::new(clips, Times::Frames(&[0, 0])), &options).unwrap_err().to_string()
    };
    assert!(refusal(&[0, 1]).contains("`000000` and `000001` do not both have a `contacts`"));
    assert!(refusal(&[1, 0]).contains("there is no field `contacts`"));
}
