//! `motiondeck doctor`: the CUDA path against the CPU path, on this machine's own GPU.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use glam::{Quat, Vec3};
use motiondeck_cache::{Cache, CacheBackend, DeviceBatch, step_on_gpu};
use motiondeck_deck::device::gpu_of_local_rank;
use motiondeck_shared::error::Result;
use motiondeck_shared::field::{ALL_FIELDS, field_named};
use motiondeck_shared::skeleton::{Body, Dof, Joint};
use serde::Serialize;

use super::print_report;
use super::sources::Sources;
use super::workload::{self, Draws, QUERIES, Timings, all_clips, pin_all};
use crate::{
    Blend, Channel, Dataset, Device, Error, ErrorField, Field, Gpu, Layout, Looping, Motion, Pin,
    QuatOrder, Query, RobotField, Sample, SampleOptions, Skeleton, TargetField, TrackerOptions,
    VelAt,
};

/// How much of the sources is used. It is repeated to several times the budget under test.
const MOST_SOURCE_BYTES: u64 = 4 << 20;
const EVICTION_ROUNDS: u64 = 60;
const FEW_ROWS: usize = 64;
const MANY_ROWS: usize = 16_384;
const TIMING_ROUNDS: u64 = 5;
const TEST_ROBOT_FRAMES: usize = 500;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    sources: Sources,
    /// The GPU to check
    #[arg(long, default_value = "cuda:0")]
    device: Device,
}

#[derive(Serialize)]
struct Report {
    ok: bool,
    device: String,
    gpu: String,
    checks: Vec<Check>,
    errors: Errors,
    timings: Timings,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    ok: bool,
    detail: String,
}

/// Each field's largest difference from the CPU, over every check.
type Errors = RefCell<BTreeMap<&'static str, Difference>>;

#[derive(Serialize)]
struct Difference {
    largest: f32,
    limit: f32,
}

/// Returns whether the GPU agrees with the CPU.
pub fn run(arguments: Arguments, json: bool) -> Result<bool> {
    let ordinal = match arguments.device {
        Device::Auto => gpu_of_local_rank().unwrap_or(0),
        Device::Cuda(ordinal) => ordinal,
        Device::Cpu => return Err(Error::device("doctor checks a GPU; use --device cuda:N")),
    };
    let gpu = Gpu::open(ordinal)
        .map_err(|why| Error::device(format!("there is no GPU to check: {why}")))?;
    let errors = Errors::default();
    let test = GpuTest::new(&gpu, &arguments.sources.import()?.dataset, &errors)?;

    let check = |name, outcome: Result<String>| {
        let ok = outcome.is_ok();
        Check { name, ok, detail: outcome.unwrap_or_else(|why| why.to_string()) }
    };
    let mut checks = vec![
        check("sample to the host", test.compare_paths(Pin::sample)),
        check("sample on a caller's stream", test.sample_on_stream()),
        check("a tracker's targets and errors", test.track()),
        check("every kind of joint, layout and channel", sample_test_robot(&gpu, &errors)),
        check("eviction and trim under pins", test.evict_under_pins()),
    ];
    let rounds = Draws::rounds(&test.dataset, TIMING_ROUNDS);
    let timed = Timings::default().with_paths(&test.dataset, Some(&gpu), &rounds);
    let timings = timed.map_err(|why| checks.push(check("timing", Err(why)))).unwrap_or_default();
    let ok = checks.iter().all(|check| check.ok);
    let device = gpu.to_string();
    let report = Report { ok, device, gpu: gpu.description()?, checks, errors, timings };
    print_report(&report, json)?;
    Ok(ok)
}

/// Some clips to sample on a GPU, and on the CPU for the right answers. Each check returns a summary.
struct GpuTest<'a> {
    gpu: &'a Gpu,
    /// Takes four times `small_budget`.
    dataset: Arc<Dataset>,
    small_budget: u64,
    on_cpu: Arc<Pin>,
    errors: &'a Errors,
}

impl<'a> GpuTest<'a> {
    fn new(gpu: &'a Gpu, source: &Dataset, errors: &'a Errors) -> Result<Self> {
        let clips = workload::clips_of_one_skeleton(source);
        let clips = workload::truncate_to_size(source, clips, MOST_SOURCE_BYTES);
        let largest = clips.iter().map(|&id| source[id].resident_bytes()).max().unwrap_or(0);
        let small_budget = (4 * gpu.granularity()?).max(8 * largest);
        let dataset = workload::repeat_to_size(source, &clips, 4 * small_budget)?;
        Ok(Self { gpu, on_cpu: pin_all(&dataset, None)?.0.into(), dataset, small_budget, errors })
    }

    fn sample_on_stream(&self) -> Result<String> {
        self.compare_paths(|pin, query, options| {
            let batch = DeviceBatch::new(self.gpu, &self.dataset, query, options)?;
            batch.launch(pin)?;
            batch.download()
        })
    }

    /// Compares one way of sampling on the GPU with the CPU: plainly, and with every option set.
    fn compare_paths(
        &self,
        sample: impl Fn(&Pin, &Query, &SampleOptions) -> Result<Sample>,
    ) -> Result<String> {
        let (pin, _) = pin_all(&self.dataset, Some(self.gpu))?;
        let draws = Draws::new(&self.dataset, &all_clips(&self.dataset), QUERIES, 0.25, 0);
        let yaw: Vec<f32> = (0..QUERIES).map(|row| (row % 200) as f32 * 0.1 - 10.0).collect();
        let offset: Vec<_> = yaw.iter().map(|yaw| [yaw.sin(), yaw.cos(), 0.5]).collect();
        let mut placed = draws.query();
        placed.yaw = Some(&yaw);
        placed.offset = Some(&offset);
        for (query, options) in [(draws.query(), Default::default()), (placed, self.options())] {
            self.compare(&sample(&pin, &query, &options)?, &query, &options)?;
        }
        Ok(format!("{} queries agree", 2 * QUERIES))
    }

    /// Tracks robots that are the reference itself, turned about the world's origin.
    fn track(&self) -> Result<String> {
        let draws = Draws::new(&self.dataset, &all_clips(&self.dataset), QUERIES, 0.25, 0);
        let yaw: Vec<f32> = (0..QUERIES).map(|row| (row % 60) as f32 * 0.1 - 3.0).collect();
        let mut turned = draws.query();
        turned.yaw = Some(&yaw);
        let state = self.on_cpu.sample(&turned, &SampleOptions::default())?;
        let robot = RobotField::ALL.map(|it| state.channel(it.name()).unwrap_or_default().to_vec());
        let mut options = TrackerOptions::default();
        options.anchor = self.dataset.form(0).skeleton.body_names().last().map(Into::into);
        options.future = vec![0.1, 1.0];

        let (pin, _) = pin_all(&self.dataset, Some(self.gpu))?;
        let found =
            step_on_gpu(self.gpu, &Arc::new(pin).tracker(&options)?, &draws.query(), &robot)?;
        let mut tracker = self.on_cpu.tracker(&options)?;
        let [body_pos, body_rot, ..] = &robot;
        let targets = tracker.targets(&draws.query(), body_pos, body_rot)?.clone();
        let errors = tracker.errors(&RobotField::ALL.map(|it| (it, &robot[it][..])))?;
        // Each is a difference of values that agree only as well as those of a sample do.
        let limit = |name: &str| {
            let like = if name.ends_with("vel") { Field::BodyAngVel } else { Field::BodyPos };
            8.0 * workload::tolerance(like.name(), body_pos)
        };
        let targets = TargetField::ALL.map(|it| (it.name(), &found.0[it], &targets[it]));
        let errors = ErrorField::ALL.map(|it| (it.name(), &found.1[it], &errors[it]));
        for (name, found, expected) in targets.into_iter().chain(errors) {
            let largest = largest_difference(found, expected);
            if largest.total_cmp(&limit(name)).is_gt() {
                return Err(Error::device(format!("{name} differs from the CPU by {largest:.1e}")));
            }
        }
        Ok(format!("{QUERIES} environments agree"))
    }

    /// Sets every option that these clips allow.
    fn options(&self) -> SampleOptions {
        let dataset = &self.dataset;
        let skeleton = dataset.form(0).skeleton;
        let in_every_clip =
            |it: &&_| dataset.live_ids().all(|id| dataset.form(id).channels.contains(it));
        let channels = dataset.form(0).channels.iter().filter(in_every_clip);
        let reversed = |names: Vec<&str>| Some(names.into_iter().rev().map(Into::into).collect());
        let mut options = SampleOptions::default();
        options.fields = Some(ALL_FIELDS.to_vec());
        options.channels = channels.map(|spec| spec.name.clone()).collect();
        options.bodies = reversed(skeleton.body_names().collect());
        options.dofs = reversed(skeleton.dof_names().collect());
        options.quat = QuatOrder::Wxyz;
        options.looping = Looping::Always;
        if skeleton.bodies().iter().all(|body| body.com.is_some()) {
            options.vel_at = VelAt::Com;
        }
        options
    }

    /// One pin stays while others come and go. Each of the others is dropped with a launch still
    /// queued, and the next needs its pages.
    fn evict_under_pins(&self) -> Result<String> {
        let Self { gpu, dataset, small_budget, .. } = self;
        let options = SampleOptions::default();
        let cache = Cache::on_gpu(gpu, *small_budget, false)?;
        let pin_some = |bytes, seed| {
            let mut clips = all_clips(dataset);
            fastrand::Rng::with_seed(seed).shuffle(&mut clips);
            cache.pin(dataset, &workload::batches(dataset, &clips, bytes)[0], "doctor")
        };
        let held = pin_some(small_budget / 4, 0)?;
        let mut rows = FEW_ROWS;
        let mut busy_releases = 0;
        for round in 1..=EVICTION_ROUNDS {
            let pin = pin_some(small_budget / 2, 2 * round)?;
            let draws = Draws::new(dataset, &pin.clips(), rows, 0.0, round);
            let batch = DeviceBatch::new(gpu, dataset, &draws.query(), &options)?;
            (0..rows / FEW_ROWS).try_for_each(|_| batch.launch(&pin))?;
            drop(pin);
            let (_, holders) = cache.stats();
            if holders.len() > 1 {
                busy_releases += 1;
            } else {
                // The GPU was done before the release, which proves nothing, so it gets more to do.
                rows = MANY_ROWS.min(4 * rows);
            }
            pin_some(small_budget / 2, 2 * round + 1)?;
            if round % 4 == 0 {
                cache.trim()?;
            }
            self.compare(&batch.download()?, &draws.query(), &options)?;
            let draws = Draws::new(dataset, &held.clips(), FEW_ROWS, 0.0, round);
            self.compare(&held.sample(&draws.query(), &options)?, &draws.query(), &options)?;
        }
        drop(held);
        cache.trim()?;

        let evictions = cache.accounts().evictions;
        let left = cache.accounts().allocated_bytes;
        let summary = format!(
            "{evictions} evictions, {busy_releases} releases with the stream still busy, {left} \
             bytes left after the last trim"
        );
        if evictions == 0 || left > 0 { Err(Error::device(summary)) } else { Ok(summary) }
    }

    /// Records how far the GPU's answer is from the CPU's, and fails if that is too far.
    fn compare(&self, found: &Sample, query: &Query, options: &SampleOptions) -> Result<()> {
        let expected = self.on_cpu.sample(query, options)?;
        if !found.arrays().map(|it| (it.0, it.1)).eq(expected.arrays().map(|it| (it.0, it.1))) {
            return Err(Error::device("the answer's shape differs from the CPU's"));
        }
        let mut errors = self.errors.borrow_mut();
        let mut faults = Vec::new();
        for ((name, _, found), (_, _, expected)) in found.arrays().zip(expected.arrays()) {
            let name = field_named(name).map_or("channels", Field::name);
            let largest = largest_difference(found, expected);
            let limit = workload::tolerance(name, expected);
            let worst = errors.entry(name).or_insert(Difference { largest, limit });
            worst.largest = std::cmp::max_by(worst.largest, largest, f32::total_cmp);
            worst.limit = worst.limit.max(limit);
            if largest.total_cmp(&limit).is_gt() {
                faults.push(format!("{name} differs from the CPU by {largest:.1e}"));
            }
        }
        faults.into_iter().next().map_or(Ok(()), |first| Err(Error::device(first)))
    }
}

fn largest_difference(found: &[f32], expected: &[f32]) -> f32 {
    let differences = found.iter().zip(expected).map(|(a, b)| (a - b).abs());
    // `total_cmp` ranks NaN above every number, where `max` would drop it.
    differences.max_by(f32::total_cmp).unwrap_or(0.0)
}

/// Samples a generated robot, which reaches the parts of the kernel that the user's clips may not.
fn sample_test_robot(gpu: &Gpu, errors: &Errors) -> Result<String> {
    let skeleton = test_robot();
    let motion = test_motion(skeleton.dof_count());
    for layout in Layout::ALL {
        let dataset = Dataset::in_memory(&skeleton, layout, [("test".into(), &motion)])?;
        GpuTest::new(gpu, &dataset, errors)?.sample_on_stream()?;
    }
    Ok(format!("{} queries agree", Layout::ALL.len() * 2 * QUERIES))
}

/// A chain with a joint of each kind.
fn test_robot() -> Skeleton {
    let axis = Vec3::new(0.6, 0.0, 0.8);
    let anchor = Vec3::splat(0.02);
    let joints = [
        None,
        Some(Joint::ball("ball")),
        Some(Joint::Slide { dof: Dof::free("slide"), axis, reference: 0.1 }),
        Some(Joint::Hinge { dof: Dof::free("hinge"), axis, anchor, reference: 0.1 }),
        None,
    ];
    let body = |(index, joint): (usize, Option<Joint>)| Body {
        name: format!("body_{index}"),
        parent: index.checked_sub(1),
        pos: Vec3::new(0.0, 0.1, -0.2),
        rot: Quat::from_rotation_x(0.3),
        com: Some(anchor),
        joints: joint.into_iter().collect(),
    };
    let bodies = joints.into_iter().enumerate().map(body).collect();
    Skeleton::new("test_robot", bodies).expect("a chain is in depth-first order")
}

/// Sine waves, with a channel of each blend rule.
fn test_motion(dofs: usize) -> Motion {
    let waves = |width: usize| -> Vec<f32> {
        let wave = |frame, column| (0.05 * (frame * (1 + column % 3)) as f32 + column as f32).sin();
        (0..TEST_ROBOT_FRAMES * width).map(|at| wave(at / width, at % width)).collect()
    };
    let root_pos: Vec<Vec3> = waves(3).chunks(3).map(Vec3::from_slice).collect();
    let root_rot: Vec<Quat> = root_pos.iter().copied().map(Quat::from_scaled_axis).collect();
    let channels = vec![
        Channel::new("linear", &[3], Blend::Linear, waves(3)),
        Channel::new("slerp", &[4], Blend::Slerp, bytemuck::cast_slice(&root_rot).to_vec()),
        Channel::new("hold", &[40], Blend::Hold, waves(40)),
        Channel::contacts(&[40], waves(40).iter().map(|&wave| f32::from(wave > 0.0)).collect()),
    ];
    Motion { fps: 30.0, root_pos, root_rot, dof_pos: waves(dofs), channels, ..Motion::default() }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { device, gpu, timings, .. } = self;
        writeln!(out, "{device}: {gpu}\n")?;
        for Check { name, ok, detail } in &self.checks {
            writeln!(out, "{:<8}{name}: {detail}", if *ok { "ok" } else { "FAILED" })?;
        }
        writeln!(out, "\n{:<20}{:>10}{:>10}", "against the CPU", "largest", "limit")?;
        for (field, Difference { largest, limit }) in self.errors.borrow().iter() {
            writeln!(out, "  {field:<18}{largest:>10.1e}{limit:>10.1e}")?;
        }
        writeln!(out, "\n{QUERIES} random queries of all fields\n{timings}")?;
        let failure = "FAILED. Use --device cpu, and report this output";
        writeln!(out, "{device} {}.", if self.ok { "agrees with the CPU" } else { failure })
    }
}
