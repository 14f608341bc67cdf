//! A tracker's fast paths against the scalar reference.

use std::sync::Arc;

use fastrand::Rng;
use glam::{Quat, Vec3};
use motiondeck_shared::clip::Layout;
use motiondeck_shared::field::Field;
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::{Looping, QuatOrder, Query, Rows, Times, VelAt};
use motiondeck_shared::sample::{Outputs, Sample};
use motiondeck_shared::skeleton::Skeleton;
use motiondeck_shared::strided::Strided;
use motiondeck_shared::tracking::{
    ErrorField, Heading, PerRobotField, RobotField, TargetField, TrackerOptions, reference,
};

use super::backend::{Backend, on_both_backends};
use super::compact::mixed_dataset;
use super::fixtures::{dataset, signed, skeleton};
use super::sampling::LENGTHS;
use crate::simd::level;
use crate::{Dataset, Tracker, step_on_gpu, with_threads};

const BUDGET: u64 = 64 << 20;

on_both_backends!(random_trackers_match_the_reference, large_batches_match_the_reference);

fn random_trackers_match_the_reference(backend: &Backend) {
    let cache = backend.cache(BUDGET);
    let levels = level::available();
    let random = &mut Rng::with_seed(0);
    for dataset in Layout::ALL.map(mixed_dataset) {
        for round in 0..80 {
            let id = round % dataset.skeletons().len();
            let clips =
                Vec::from_iter((0..LENGTHS.len()).map(|at| (id * LENGTHS.len() + at) as u32));
            let pin = Arc::new(cache.pin(&dataset, &clips, "test").unwrap());
            let mut tracker =
                pin.tracker(&random_options(&dataset.skeletons()[id], random)).unwrap();
            tracker.set_level(random.choice(levels.clone()).unwrap());
            let envs = random.usize(1..50);
            let envs = Vec::from_iter((0..envs).map(|_| clips[random.usize(..clips.len())]));
            check(backend, tracker, &dataset, &envs, random);
        }
    }
}

/// Enough environments for several threads.
fn large_batches_match_the_reference(backend: &Backend) {
    let (dataset, _) = dataset(vec![skeleton(7, 1)], &[(0, 300), (0, 1)]);
    let pin = Arc::new(backend.cache(BUDGET).pin(&dataset, &[0, 1], "test").unwrap());
    let mut options = TrackerOptions::default();
    options.future = vec![0.5, 7.0];
    let clips = Vec::from_iter((0..1667).map(|env| env % 2));
    let tracker = pin.tracker(&options).unwrap();
    with_threads(3, || check(backend, tracker, &dataset, &clips, &mut Rng::with_seed(0)));
}

fn random_options(skeleton: &Skeleton, random: &mut Rng) -> TrackerOptions {
    fn some_of<T: Clone>(all: Vec<T>, random: &mut Rng) -> Option<Vec<T>> {
        let mut some = all;
        random.shuffle(&mut some);
        some.truncate(random.usize(1..=some.len()));
        random.bool().then_some(some)
    }
    let mut bodies: Vec<String> = skeleton.body_names().map(Into::into).collect();
    let mut options = TrackerOptions::default();
    options.bodies = some_of(bodies.clone(), random);
    options.anchor = random.choice(options.bodies.as_ref().unwrap_or(&bodies)).cloned();
    random.shuffle(&mut bodies);
    options.robot_bodies = random.bool().then_some(bodies);
    options.dofs = some_of(skeleton.dof_names().map(Into::into).collect(), random);
    options.quat = random.choice([QuatOrder::Xyzw, QuatOrder::Wxyz]).unwrap();
    options.heading = random.choice([Heading::Yaw, Heading::Twist]).unwrap();
    options.looping = random.choice([Looping::Never, Looping::Always, Looping::PerClip]).unwrap();
    options.vel_at = random.choice([VelAt::Link, VelAt::Com]).unwrap();
    options.targets = some_of(TargetField::ALL.to_vec(), random);
    options.errors = some_of(ErrorField::ALL.to_vec(), random);
    let has_future = |fields: &Vec<TargetField>| fields.iter().any(|field| field.is_future());
    if options.targets.as_ref().map_or(random.bool(), has_future) {
        options.future = (0..random.usize(1..5)).map(|_| 9.0 * random.f64() - 2.0).collect();
    }
    options
}

/// Runs a step from slices and, on a GPU, from device arrays too.
fn check(
    backend: &Backend,
    mut tracker: Tracker,
    dataset: &Dataset,
    clips: &[u32],
    random: &mut Rng,
) {
    let plan = &tracker.plan().clone();
    let envs = clips.len();
    let seconds = Vec::from_iter(clips.iter().map(|_| 6.0 * random.f64() - 2.0));
    let frames = Vec::from_iter(clips.iter().map(|_| random.i64(-2..12)));
    let origins = Vec::from_iter(clips.iter().map(|_| [(); 3].map(|()| signed(random))));
    let times = if random.bool() { Times::Seconds(&seconds) } else { Times::Frames(&frames) };
    let mut query = Query::new(clips, times);
    query.offset = random.bool().then_some(&origins);
    let sample = |plan: &Plan, rows: Rows| {
        let mut sample = Sample::default();
        dataset.read_through(plan, &rows, &mut Outputs::of(&mut sample, plan, &rows)).unwrap();
        sample
    };
    let rows = Rows::new(&query).unwrap();
    let present = sample(&plan.present, rows);
    let future = sample(&plan.future, rows.with_future(&plan.future_times));

    let mut robot: PerRobotField<Vec<f32>> = RobotField::ALL.map(|field| {
        let [items, floats] = plan.robot_shape(field);
        (0..envs * items * floats).map(|_| signed(random)).collect()
    });
    // A heading is ill-conditioned where it is about to vanish, so the anchor tilts by at most a
    // radian from the reference. Its quaternion is not of unit length.
    if let Some(rots) = present.get(Field::BodyRot) {
        let order = plan.present.quat;
        for env in 0..envs {
            let ours = Strided::contiguous(rots, plan.robot_rows.len(), 4);
            let tilt = Quat::from_scaled_axis(0.7 * Vec3::new(signed(random), signed(random), 0.0));
            let turn = Quat::from_rotation_z(7.0 * signed(random)) * tilt;
            let theirs = turn * ours.rotation(env, plan.anchor, order) * 1.1;
            let first = 4 * (env * plan.robot_bodies + plan.robot_rows[plan.anchor]);
            for (axis, value) in order.xyzw().into_iter().zip(theirs.to_array()) {
                robot[RobotField::BodyRot][first + axis] = value;
            }
        }
    }
    let arrays = RobotField::ALL.map(|field| {
        let [items, floats] = plan.robot_shape(field);
        Strided::contiguous(&robot[field], items, floats)
    });
    let [body_pos, body_rot, ..] = arrays;
    let targets = reference::targets(plan, envs, [&present, &future], [body_pos, body_rot]);
    let errors = reference::errors(plan, envs, &targets, &arrays.map(Some));
    let assert_matches = |found_targets: &[Vec<f32>], found_errors: &[Vec<f32>]| {
        let names = TargetField::ALL.map(TargetField::name).into_iter();
        let names = names.chain(ErrorField::ALL.map(ErrorField::name));
        let found = found_targets.iter().chain(found_errors);
        for ((name, found), expected) in names.zip(found).zip(targets.iter().chain(&errors)) {
            assert_close(name, found, expected);
        }
    };

    if let Backend::Cuda(gpu, _) = backend {
        let (targets, errors) = step_on_gpu(gpu, &tracker, &query, &robot).unwrap();
        assert_matches(&targets, &errors);
    }
    let [body_pos, body_rot, ..] = &robot;
    let found = tracker.targets(&query, body_pos, body_rot).unwrap().clone();
    let given = RobotField::ALL.map(|field| (field, &robot[field][..]));
    assert_matches(&found, tracker.errors(&given).unwrap());
}

/// All paths read the same bytes, so they differ by rounding at the scale of the largest value.
fn assert_close(name: &str, found: &[f32], expected: &[f32]) {
    assert_eq!(found.len(), expected.len(), "{name}");
    let limit = 2e-5 * expected.iter().fold(1.0, |scale, value| value.abs().max(scale));
    for (at, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).abs() <= limit, "{name}[{at}]: {found}, not {expected}");
    }
}
