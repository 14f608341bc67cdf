//! The `compact` layout: which clips it shrinks, and that its samples are those of `bodies`.

use std::sync::Arc;

use glam::Vec3;
use motiondeck_shared::channel::{Blend, Channel};
use motiondeck_shared::clip::{Clip, Form, Layout, encode};
use motiondeck_shared::field::{ALL_FIELDS, Field};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::query::{Blending, Query, SampleOptions, Times};
use motiondeck_shared::rotation::{exp, own_turn};
use motiondeck_shared::sample::Sample;
use motiondeck_shared::skeleton::Skeleton;
use motiondeck_shared::tables::Tables;

use super::backend::{Backend, on_both_backends};
use super::fixtures::{dataset_with, motion};
use super::sampling::{LENGTHS, check_requests};
use super::variety::{mixed_skeleton, with_channels};
use crate::Dataset;

const BUDGET: u64 = 64 << 20;

on_both_backends!(every_kind_of_clip_matches_the_reference, samples_are_those_of_the_bodies_layout);

/// What a clip has recorded, which decides how it is stored.
#[derive(Clone, Copy, Debug)]
enum Recording {
    Nothing,
    /// PHC's dof velocities, with a last frame of its own.
    ForwardDifferences,
    /// A body that is a millimetre from where its joints put it.
    StrayBody,
    /// A velocity that 16 bits cannot hold to their accuracy.
    Teleport,
}

const RECORDINGS: [Recording; 4] =
    [Recording::Nothing, Recording::ForwardDifferences, Recording::StrayBody, Recording::Teleport];

impl Recording {
    fn of(self, mut motion: Motion, skeleton: &Skeleton) -> Motion {
        // Over a narrower span, 16 bits place the end of a long chain well enough.
        motion.dof_pos.iter_mut().for_each(|value| *value *= 0.2);
        let mut bodies = Tables::new(&motion, skeleton).bodies;
        let last = bodies.last_mut().unwrap();
        match self {
            Self::Nothing => {}
            Self::ForwardDifferences => motion.recorded.dof_vel = forward(&motion, skeleton),
            Self::StrayBody => last.pos[0] += 1e-3 * Vec3::X,
            Self::Teleport => last.vel[0] = 300.0 * Vec3::X,
        }
        motion.recorded.bodies = bodies;
        motion
    }
}

fn forward(motion: &Motion, skeleton: &Skeleton) -> Vec<f32> {
    let mut rates = Vec::new();
    for frame in 1..motion.frames() {
        let [from, to] = [motion.dofs(frame - 1), motion.dofs(frame)];
        let mut steps = Vec::from_iter(from.iter().zip(to).map(|(from, to)| to - from));
        for dof in skeleton.balls() {
            own_turn(exp(&from[dof..]), exp(&to[dof..])).write_to_slice(&mut steps[dof..]);
        }
        rates.extend(steps.iter().map(|step| step * motion.fps as f32));
    }
    rates.extend((0..skeleton.dof_count()).map(|dof| (dof % 7) as f32 - 3.0));
    rates
}

/// Clips of every length on each skeleton, which take turns at the recordings.
pub fn mixed_dataset(layout: Layout) -> Arc<Dataset> {
    let skeletons = [2, 7, 12, 24].map(|bodies| mixed_skeleton(bodies, bodies as u64));
    let clips = Vec::from_iter((0..4).flat_map(|id| LENGTHS.map(|frames| (id, frames))));
    let recorded = |motion, id: u64| {
        let skeleton = &skeletons[id as usize / LENGTHS.len()];
        with_channels(RECORDINGS[id as usize % 4].of(motion, skeleton), id)
    };
    dataset_with(layout, skeletons.to_vec(), &clips, recorded).0
}

#[test]
fn a_clip_stores_only_what_its_joints_cannot_give() {
    // A frame of twelve bodies is the root, 16-bit dofs, and 16-bit velocities.
    let skeleton = &mixed_skeleton(12, 1);
    let dofs = skeleton.dof_count();
    let compact = 20 + 2 * dofs.next_multiple_of(2) + 12 * 12;
    let tables = 4 * (13 * 12 + 2 * dofs);
    let expected = [compact + 2 * dofs, compact, tables, tables];
    for (recording, frame_bytes) in RECORDINGS.into_iter().zip(expected) {
        let [short, long] = [100, 200].map(|frames| {
            let motion = recording.of(motion(skeleton, frames, 0), skeleton);
            encode(&motion, skeleton, Layout::Compact).unwrap().len()
        });
        assert_eq!(long - short, 100 * frame_bytes, "{recording:?}");
    }
}

#[test]
fn a_channel_takes_16_bits_only_where_they_are_accurate() {
    let skeleton = &mixed_skeleton(2, 1);
    let plain = Recording::Nothing.of(motion(skeleton, 100, 0), skeleton);
    let plain_bytes = encode(&plain, skeleton, Layout::Compact).unwrap().len().next_multiple_of(16);
    for (largest, value_bytes, limit) in [(1e-3, 2, 1e-7), (7.9, 2, 1.3e-4), (8.1, 4, 0.0)] {
        let values = Vec::from_iter((0..300).map(|at| largest * (at as f32).sin()));
        let channel = Channel::new("transl", &[3], Blend::Linear, values.clone());
        let motion = Motion { channels: vec![channel], ..plain.clone() };
        let bytes = encode(&motion, skeleton, Layout::Compact).unwrap();
        assert_eq!(bytes.len() - plain_bytes, 16 + 300 * value_bytes);

        let form = Form { layout: Layout::Compact, skeleton, channels: &motion.channel_specs() };
        let found = &Clip::parse(&bytes, form).unwrap().decode().channels[0].values;
        assert_eq!(found[0], 0.0);
        assert!(found.iter().zip(values).all(|(found, value)| (found - value).abs() <= limit));
    }
}

#[test]
fn a_clip_whose_header_lies_does_not_parse() {
    let skeleton = &mixed_skeleton(7, 1);
    let motion = with_channels(Recording::Nothing.of(motion(skeleton, 9, 0), skeleton), 0);
    let form = Form { layout: Layout::Compact, skeleton, channels: &motion.channel_specs() };
    let bytes = encode(&motion, skeleton, Layout::Compact).unwrap();
    assert_eq!(Clip::parse(&bytes, form).unwrap().header().layout(), Layout::Compact);
    // The layout, the flag for dof velocities, the velocities' fraction bits, and the frame count.
    for (at, lie) in [(0, 1), (0, 2), (0, 4), (4, 0), (6, 200), (8, 0), (8, 10), (11, 255)] {
        let mut bytes = bytes.clone();
        bytes[at] = lie;
        assert!(Clip::parse(&bytes, form).is_err(), "byte {at} as {lie}");
    }
}

fn every_kind_of_clip_matches_the_reference(backend: &Backend) {
    let dataset = mixed_dataset(Layout::Compact);
    let kind = |id: u32| {
        let mut bytes = vec![0; dataset[id].bytes as usize];
        let header = *dataset.read(id, &mut bytes).unwrap().header();
        (header.layout(), header.stores_dof_vel())
    };
    // The longest clip of each skeleton has another recording.
    let longest = [4, 9, 14, 19].map(kind);
    let tables = (Layout::Bodies, false);
    assert_eq!(longest, [(Layout::Compact, true), (Layout::Compact, false), tables, tables]);
    check_requests(&backend.cache(BUDGET), &dataset);
}

fn samples_are_those_of_the_bodies_layout(backend: &Backend) {
    let cache = backend.cache(BUDGET);
    let datasets = [Layout::Compact, Layout::Bodies].map(mixed_dataset);
    let mut options = SampleOptions::default();
    options.fields = Some(ALL_FIELDS.to_vec());
    options.blending = Blending::Phc;
    for clip in 0..20 {
        let end = datasets[0][clip].duration();
        let times = Vec::from_iter((0..=1000).map(|step| end * f64::from(step) / 1000.0));
        let clips = vec![clip; times.len()];
        let [compact, bodies] = datasets.each_ref().map(|dataset| {
            let mut found = Sample::default();
            let pin = cache.pin(dataset, &[clip], "test").unwrap();
            pin.sample_into(&Query::new(&clips, Times::Seconds(&times)), &options, &mut found)
                .unwrap();
            found
        });
        for field in ALL_FIELDS {
            let [found, expected] = [&compact, &bodies].map(|sample| sample.get(field).unwrap());
            let (limit, has_sign) = match field {
                Field::RootRot | Field::BodyRot | Field::LocalRot => (2e-4, false),
                Field::RootPos | Field::BodyPos | Field::DofPos => (2e-4, true),
                _ => (5e-3, true),
            };
            let value = |value: f32| if has_sign { value } else { value.abs() };
            let errors = found.iter().zip(expected).map(|(&a, &b)| (value(a) - value(b)).abs());
            let error = errors.fold(0.0, f32::max);
            assert!(error <= limit, "clip {clip}, {field:?}: {error}");
        }
    }
}
