//! Each library's rules against answers worked out by hand, and the reference against the same.

use std::f32::consts::{PI, TAU};
use std::sync::Arc;

use glam::{Quat, Vec3};
use motiondeck_shared::channel::{Blend, Channel};
use motiondeck_shared::clip::Layout;
use motiondeck_shared::field::Field;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::query::Blending::{self, Amp, Exact, MimicKit, Phc};
use motiondeck_shared::query::{Looping, Query, SampleOptions, Times};
use motiondeck_shared::sample::Sample;

use super::backend::{BUDGET, Backend, on_both_backends};
use super::fixtures::{assert_matches_reference, dataset_with, skeleton};
use super::variety::{BLENDINGS, mixed_skeleton, with_channels};
use crate::{Dataset, Pin};

on_both_backends!(
    each_library_picks_its_own_frames,
    velocities_follow_the_frames,
    small_turns_ignore_the_time,
    every_frames_own_time_matches_the_reference,
    extreme_times_give_finite_poses,
);

const FRAMES: usize = 14;
/// Of the root about Z, and of the one hinge. The last is held.
const ANGLES: [f32; 6] = [0.0, 0.0002, 0.0018, 0.4018, 3.0, -3.0];

/// Two clips at 30 fps, of which the second loops. At frame k the root's x is k².
struct Clips(Pin, Arc<Dataset>);

impl Clips {
    fn new(backend: &Backend, layout: Layout) -> Self {
        let frames = || (0..FRAMES).map(|frame| frame as f32);
        let angles = || (0..FRAMES).map(|frame| ANGLES[frame.min(ANGLES.len() - 1)]);
        let one_hot = frames().flat_map(|frame| frames().map(move |flag| f32::from(flag == frame)));
        let motion = |_, id| Motion {
            fps: 30.0,
            looping: id == 1,
            root_pos: frames().map(|frame| frame * frame * Vec3::X).collect(),
            root_rot: angles().map(Quat::from_rotation_z).collect(),
            dof_pos: angles().collect(),
            channels: vec![
                Channel::new("frame", &[], Blend::Hold, frames().collect()),
                Channel::new("flags", &[FRAMES], Blend::Either, one_hot.clone().collect()),
            ],
            ..Motion::default()
        };
        let (dataset, _) = dataset_with(layout, vec![skeleton(2, 0)], &[(0, FRAMES); 2], motion);
        Self(backend.cache(BUDGET).pin(&dataset, &[0, 1], "test").unwrap(), dataset)
    }

    fn at(&self, blending: Blending, clip: u32, frames: f64) -> Sample {
        let clips = [clip];
        let times = [frames / 30.0];
        let mut options = SampleOptions::default();
        options.blending = blending;
        options.looping = Looping::PerClip;
        options.channels = vec!["frame".into(), "flags".into()];
        let query = Query::new(&clips, Times::Seconds(&times));
        let mut found = Sample::default();
        self.0.sample_into(&query, &options, &mut found).unwrap();
        assert_matches_reference(&found, &self.1, &query, &options);
        found
    }
}

fn first(sample: &Sample, field: Field) -> f32 {
    sample.get(field).unwrap()[0]
}

fn each_library_picks_its_own_frames(backend: &Backend) {
    // The clip, the time in frames, the two frames read, and the root's x.
    let cases = [
        (Exact, 0, 7.0, [7, 7], 49.0),
        (Phc, 0, 2.25, [2, 3], 5.25),
        // In float32, 7/30 over 13/30 times 13 is just short of 7.
        (Phc, 0, 7.0, [6, 7], 49.0),
        (Phc, 0, 3.0, [3, 4], 9.0),
        (Phc, 0, -4.0, [0, 1], 0.0),
        (Phc, 0, 20.0, [13, 13], 169.0),
        // MimicKit rounds 1/30 before it multiplies, so its clip is one bit longer than PHC's.
        (MimicKit, 0, 3.0, [2, 3], 9.0),
        (MimicKit, 0, -4.0, [0, 1], 0.0),
        (MimicKit, 0, 20.0, [13, 13], 169.0),
        (MimicKit, 1, 28.25, [2, 3], 2.0 * 169.0 + 5.25),
        (MimicKit, 1, -0.5, [12, 13], -169.0 + 156.5),
        (Amp, 0, 2.25, [2, 3], 5.25),
        (Amp, 0, 2.75, [3, 4], 9.0 - 0.25 * 7.0),
        // Half way through the clip is exactly 6.5, which goes to the even frame.
        (Amp, 0, 6.5, [6, 7], 42.5),
        (Amp, 0, -4.0, [0, 1], -4.0),
        (Amp, 0, 12.75, [13, 13], 169.0),
        (Amp, 0, 20.0, [13, 13], 169.0),
    ];
    for layout in Layout::ALL {
        let clips = Clips::new(backend, layout);
        for case @ (blending, clip, time, frames, x) in cases {
            let found = clips.at(blending, clip, time);
            let flags = Vec::from_iter((0..FRAMES).map(|flag| f32::from(frames.contains(&flag))));
            assert_eq!(found.channel("frame").unwrap(), [frames[0] as f32], "{case:?}");
            assert_eq!(found.channel("flags").unwrap(), flags, "{case:?}");
            assert!((first(&found, Field::RootPos) - x).abs() < 2e-4, "{case:?}");
        }
    }
}

fn velocities_follow_the_frames(backend: &Backend) {
    // In metres a frame: a central difference is 2k, a forward one 2k + 1, and the last is 25.
    // The other layouts read what was stored, which here is central.
    for layout in Layout::ALL {
        let index = usize::from(layout.keeps_velocities());
        let clips = Clips::new(backend, layout);
        for case @ (blending, time, speeds) in [
            (Phc, 2.25, [4.5, 4.5]),
            (Amp, 2.75, [5.5, 5.5]),
            (MimicKit, 2.75, [5.0, 4.0]),
            (Phc, 20.0, [25.0; 2]),
            (Amp, 20.0, [25.0; 2]),
            (MimicKit, 20.0, [25.0; 2]),
        ] {
            let found = first(&clips.at(blending, 0, time), Field::RootVel) / 30.0;
            assert!((found - speeds[index]).abs() < 1e-4, "{layout:?} {case:?}: {found}");
        }
    }
}

fn small_turns_ignore_the_time(backend: &Backend) {
    let clips = Clips::new(backend, Layout::Bodies);
    let short_way = 3.0 + 0.25 * (TAU - 6.0);
    // The time in frames, the root's angle and the hinge's.
    for case @ (blending, time, root, hinge) in [
        (Exact, 0.25, 0.00005, 0.00005),
        (Exact, 1.25, 0.0006, 0.0006),
        (Phc, 0.25, 0.0, 0.00005),
        (Phc, 1.25, 0.001, 0.0006),
        (Phc, 2.25, 0.1018, 0.1018),
        (Phc, 4.25, short_way, 1.5),
        (Amp, 1.25, 0.001, 0.0006),
        (Amp, 1.75, -0.0982, -0.0982),
        (MimicKit, 0.25, 0.0, 0.0),
        (MimicKit, 1.25, 0.001, 0.001),
        (MimicKit, 4.25, short_way, short_way),
    ] {
        let found = clips.at(blending, 0, time);
        let rot = Quat::from_slice(found.get(Field::RootRot).unwrap());
        let error = (2.0 * rot.z.atan2(rot.w) - root + PI).rem_euclid(TAU) - PI;
        assert!(error.abs() < 5e-6, "{case:?}: {rot}");
        assert!((first(&found, Field::DofPos) - hinge).abs() < 5e-6, "{case:?}");
    }
}

/// Where one rounding changes the frame, on a motion slow enough for every kind of turn.
fn every_frames_own_time_matches_the_reference(backend: &Backend) {
    let slowed = |mut motion: Motion, id: u64| {
        let scale = [1e-4, 2e-3][id as usize];
        motion.fps = [30.0, 59.94][id as usize];
        motion.dof_pos.iter_mut().for_each(|value| *value *= scale);
        motion.root_rot.iter_mut().for_each(|rot| *rot = Quat::from_scaled_axis(scale * rot.xyz()));
        with_channels(motion, id)
    };
    for layout in Layout::ALL {
        let (dataset, _) = dataset_with(layout, vec![mixed_skeleton(5, 0)], &[(0, 90); 2], slowed);
        let pin = backend.cache(BUDGET).pin(&dataset, &[0, 1], "test").unwrap();
        let halves = |fps: f64| (0..200).map(move |half| f64::from(half) / 2.0 / fps);
        let times = Vec::from_iter(halves(30.0).chain(halves(59.94)));
        let mut query = Query::new(&[0, 1], Times::Seconds(&times));
        query.steps = Some(200);
        for blending in BLENDINGS {
            let mut options = SampleOptions::default();
            let mut found = Sample::default();
            options.blending = blending;
            options.channels = vec!["contacts".into()];
            pin.sample_into(&query, &options, &mut found).unwrap();
            assert_matches_reference(&found, &dataset, &query, &options);
        }
    }
}

fn extreme_times_give_finite_poses(backend: &Backend) {
    let times = [f64::MAX, f64::MIN, f64::MIN_POSITIVE, -f64::MIN_POSITIVE, -1e3].repeat(3);
    let mut query = Query::new(&[0, 1, 2], Times::Seconds(&times));
    query.steps = Some(5);
    for layout in Layout::ALL {
        let clips = [(0, 1), (0, 9), (0, 9)];
        let (dataset, _) = dataset_with(layout, vec![mixed_skeleton(5, 0)], &clips, with_channels);
        let pin = backend.cache(BUDGET).pin(&dataset, &[0, 1, 2], "test").unwrap();
        for blending in BLENDINGS {
            let mut options = SampleOptions::default();
            let mut found = Sample::default();
            options.blending = blending;
            options.looping = Looping::PerClip;
            pin.sample_into(&query, &options, &mut found).unwrap();
            let mut values = found.fields().flat_map(|field| found.get(field).unwrap());
            assert!(values.all(|value| value.is_finite()), "{layout:?} {blending:?}");
        }
    }
}
