//! Generated skeletons and clips, and checking a sample against the scalar reference.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use fastrand::Rng;
use glam::{Quat, Vec3};
use motiondeck_shared::clip::{Layout, encode};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::query::{Query, Rows, SampleOptions, Times};
use motiondeck_shared::sample::{Outputs, Sample};
use motiondeck_shared::skeleton::{Body, Dof, Joint, Skeleton};

use crate::{
    Cache, Catalog, ClipRecord, ClipSource, Dataset, PAGE_BYTES, Pin, Pins, fill_unpinned,
};

pub fn signed(random: &mut Rng) -> f32 {
    2.0 * random.f32() - 1.0
}

fn vector(random: &mut Rng) -> Vec3 {
    Vec3::new(signed(random), signed(random), signed(random))
}

pub fn rotation(random: &mut Rng) -> Quat {
    Quat::from_scaled_axis(2.0 * vector(random))
}

/// A random tree. Its bodies have up to three hinges, with oblique axes, anchors and references.
pub fn skeleton(bodies: usize, seed: u64) -> Skeleton {
    tree(bodies, seed, ["h", "h", "", "hhh", "hh"])
}

/// Bodies take turns at the lists of joints, which have a letter for each hinge, slide and ball.
pub fn tree(bodies: usize, seed: u64, joints: [&str; 5]) -> Skeleton {
    let random = &mut Rng::with_seed(seed);
    let mut path_from_root: Vec<usize> = Vec::new();
    let body = |index| {
        path_from_root.truncate(random.usize(1..8));
        let parent = path_from_root.last().copied();
        path_from_root.push(index);
        let kinds = if index == 0 { "" } else { joints[index % 5] };
        let joint = |(number, kind)| {
            let dof = |axis| Dof::free(format!("joint {index}.{number}{axis}"));
            let axis = vector(random).normalize();
            let anchor = if random.bool() { 0.1 * vector(random) } else { Vec3::ZERO };
            match (kind, signed(random)) {
                ('h', reference) => Joint::Hinge { dof: dof(""), axis, anchor, reference },
                ('s', reference) => Joint::Slide { dof: dof(""), axis, reference },
                _ => Joint::Ball { dofs: ["x", "y", "z"].map(dof), anchor },
            }
        };
        Body {
            joints: kinds.char_indices().map(joint).collect(),
            name: format!("body {index}"),
            parent,
            pos: 0.3 * vector(random),
            rot: if random.bool() { rotation(random) } else { Quat::IDENTITY },
            com: Some(0.1 * vector(random)),
        }
    };
    Skeleton::new("random", (0..bodies).map(body).collect()).unwrap()
}

/// No frame resembles its neighbours, so reading a wrong one cannot go unseen.
pub fn motion(skeleton: &Skeleton, frames: usize, seed: u64) -> Motion {
    let random = &mut Rng::with_seed(seed);
    // Near a half turn, rounding alone would pick which way a ball's vector points.
    let reach = |joint: &Joint| match joint {
        Joint::Hinge { .. } => vec![7.0],
        other => vec![0.88; other.dofs().len()],
    };
    let reaches: Vec<f32> = skeleton.joints().flat_map(reach).collect();
    Motion {
        fps: [1.0, 1.997, 3.0][seed as usize % 3],
        looping: seed % 2 == 1,
        root_pos: (0..frames).map(|_| vector(random)).collect(),
        root_rot: (0..frames).map(|_| rotation(random)).collect(),
        dof_pos: reaches.repeat(frames).iter().map(|reach| reach * signed(random)).collect(),
        ..Motion::default()
    }
}

/// Clips in memory that counts its reads, and can be told to fail one clip's.
pub struct Source {
    bytes: Vec<u8>,
    reads: AtomicUsize,
    broken: AtomicU32,
}

impl Source {
    pub fn reads(&self) -> usize {
        self.reads.load(SeqCst)
    }

    /// The next read of this clip fails.
    pub fn break_once(&self, clip: u32) {
        self.broken.store(clip, SeqCst);
    }
}

impl ClipSource for Source {
    fn read(&self, reads: &mut [crate::ClipRead]) -> crate::BatchResult {
        for (at, (clip, _)) in reads.iter().enumerate() {
            self.reads.fetch_add(1, SeqCst);
            let id = clip.name.rsplit('/').next().unwrap().parse().unwrap();
            if self.broken.compare_exchange(id, u32::MAX, SeqCst, SeqCst).is_ok() {
                return Err((at, io::Error::other("the disk is on fire")));
            }
        }
        self.bytes.read(reads)
    }

    fn advice(&self) -> String {
        "try again".into()
    }
}

/// Clip `n` has the skeleton and the frames at index `n` of `clips`.
pub fn dataset(skeletons: Vec<Skeleton>, clips: &[(u32, usize)]) -> (Arc<Dataset>, Arc<Source>) {
    dataset_with(Layout::Joints, skeletons, clips, |motion, _| motion)
}

/// [`dataset`] in any layout. `edit` is given each motion and its id.
pub fn dataset_with(
    layout: Layout,
    skeletons: Vec<Skeleton>,
    clips: &[(u32, usize)],
    edit: impl Fn(Motion, u64) -> Motion,
) -> (Arc<Dataset>, Arc<Source>) {
    let mut catalog = Catalog::new(layout, skeletons);
    let mut records = Vec::new();
    let mut bytes = Vec::new();
    for (id, &(skeleton_id, frames)) in (0..).zip(clips) {
        let skeleton = &catalog.skeletons[skeleton_id as usize];
        let motion = edit(motion(skeleton, frames, id), id);
        let encoded = encode(&motion, skeleton, layout).unwrap();
        let record =
            catalog.record(skeleton_id, &motion.channel_specs(), &encoded, bytes.len() as u64);
        records.push(ClipRecord { name: format!("{id:06}"), ..record.unwrap() });
        bytes.extend(encoded);
    }
    let source = Arc::new(Source { bytes, reads: 0.into(), broken: u32::MAX.into() });
    (Arc::new(Dataset::new(catalog, records, source.clone()).unwrap()), source)
}

/// Clips that take exactly these numbers of pages. A pin of a few has a table of one page.
pub fn dataset_of_pages(pages: &[u64]) -> (Arc<Dataset>, Arc<Source>) {
    // Four dofs make a frame of 28 bytes; half a page is left over beside the page list.
    let frames = |&pages: &u64| (0, (pages as usize * (PAGE_BYTES - 4) - PAGE_BYTES / 2) / 28);
    let (dataset, source) =
        dataset(vec![skeleton(4, 0)], &pages.iter().map(frames).collect::<Vec<_>>());
    let found = dataset.clips().iter().map(|clip| clip.resident_bytes() / PAGE_BYTES as u64);
    assert!(found.eq(pages.iter().copied()));
    (dataset, source)
}

pub fn assert_matches_reference(
    found: &Sample,
    dataset: &Dataset,
    query: &Query,
    options: &SampleOptions,
) {
    let rows = Rows::new(query).unwrap();
    let plan = dataset.plan(query.clips, options).unwrap();
    let mut expected = Sample::default();
    dataset.read_through(&plan, &rows, &mut Outputs::of(&mut expected, &plan, &rows)).unwrap();
    assert!(found.fields().eq(expected.fields()));
    for field in expected.fields() {
        assert_eq!(found.shape(field), expected.shape(field));
        assert_close(field.name(), found.get(field).unwrap(), expected.get(field).unwrap());
    }
    assert!(found.channels().eq(expected.channels()));
    for name in expected.channels() {
        assert_eq!(found.channel_shape(name), expected.channel_shape(name));
        assert_close(name, found.channel(name).unwrap(), expected.channel(name).unwrap());
    }
}

/// Both read the same bytes, so they differ by rounding at the scale of the largest value.
fn assert_close(name: &str, found: &[f32], expected: &[f32]) {
    let limit = 1e-5 * expected.iter().fold(1.0, |scale, value| value.abs().max(scale));
    for (at, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).abs() <= limit, "{name}[{at}]: {found}, not {expected}");
    }
}

/// Samples with no pin.
pub fn read(cache: &Cache, dataset: &Dataset, query: &Query, options: &SampleOptions) -> Sample {
    let mut found = Sample::default();
    let out = &mut found;
    fill_unpinned(Some(cache), dataset, query, options, move |plan, rows| {
        Outputs::of(out, plan, rows)
    })
    .unwrap();
    found
}

/// A pin of empty rows for clips of the first skeleton.
pub fn rows(cache: &Cache, dataset: &Arc<Dataset>, count: u32) -> Pin {
    Pins::new(Arc::new(cache.clone())).environments(dataset, 0, count, "sampler").unwrap()
}

/// Puts a clip in each of some rows, and says whether that stalled.
pub fn assign(pin: &Pin, dataset: &Arc<Dataset>, changes: &[(u32, u32)]) -> crate::Result<bool> {
    let changes: Vec<_> = changes.iter().map(|&(row, clip)| (row, Some(clip))).collect();
    pin.assign(dataset, &changes, None)
}

/// Prefetches as many of these clips as fit, in place of any earlier ones.
pub fn prefetch(pin: &Pin, dataset: &Arc<Dataset>, clips: &[u32]) {
    let mut from = 0;
    loop {
        match pin.prefetch(dataset, 0, from, &clips[from as usize..]).unwrap() {
            end if end > from => from = end,
            _ => return,
        }
    }
}

/// A frame from every page of each clip.
pub fn frames_on_every_page(dataset: &Dataset, clips: &[u32]) -> (Vec<u32>, Vec<i64>) {
    let frames =
        |&id: &u32| (0..i64::from(dataset[id].frames)).step_by(140).map(move |frame| (id, frame));
    clips.iter().flat_map(frames).unzip()
}

/// Checks every page of some pinned clips against `truth`, a twin of their dataset.
pub fn assert_intact(pin: &Pin, truth: &Dataset, clips: &[u32]) {
    let (clips, frames) = frames_on_every_page(truth, clips);
    let query = Query::new(&clips, Times::Frames(&frames));
    let options = SampleOptions::default();
    let mut found = Sample::default();
    pin.sample_into(&query, &options, &mut found).unwrap();
    assert_matches_reference(&found, truth, &query, &options);
}

/// Checks every page of the clips in a pin of rows, given each row's clip. An empty row must be refused.
pub fn assert_rows_intact(pin: &Pin, truth: &Dataset, rows: &[Option<u32>]) {
    assert_eq!(pin.rows(), rows);
    for (row, clip) in (0..).zip(rows) {
        let (clips, frames) = frames_on_every_page(truth, &[clip.unwrap_or(0)]);
        let times = Times::Frames(&frames);
        let options = SampleOptions::default();
        let mut found = Sample::default();
        let read =
            pin.sample_into(&Query::new(&vec![row; clips.len()], times), &options, &mut found);
        match read {
            Ok(()) => assert_matches_reference(&found, truth, &Query::new(&clips, times), &options),
            Err(why) => assert!(clip.is_none() && why.to_string().contains("no clip"), "{why}"),
        }
    }
}
