//! What each way of holding a dataset needs, and whether a machine has room for it.

use bytesize::ByteSize;
use motiondeck_cache::{Dataset, Footprint, PAGE_BYTES, peak_allocation};
use motiondeck_import::{Profile, Variant};
use motiondeck_shared::clip::Layout;
use motiondeck_shared::error::Result;
use motiondeck_shared::query::SampleOptions;

use super::forms::footprint;
use super::setup::{MIB, Machine, Setup, Use};

/// An allowance for a server's own CUDA context on each GPU, which is outside its budget.
pub const SERVER_CONTEXT_BYTES: u64 = 512 * MIB;
/// A PHC config adds bodies that the sources do not tell of. Its budget has room for so many.
const EXTENDED_BODIES: u64 = 4;

/// The bytes that some processes need of one cache.
struct Need {
    held: u64,
    least: u64,
    /// Holds any draws.
    enough: u64,
    /// Also holds what is loaded next.
    ample: u64,
    /// All that it could ever be asked for.
    most: u64,
}

/// A dataset on a machine.
pub struct Forecast<'a> {
    dataset: &'a Dataset,
    machine: Machine,
    /// The clips of the skeleton that has the most frames, since rows hold clips of one.
    drawn: Vec<u32>,
    row_bytes: u64,
}

impl<'a> Forecast<'a> {
    pub fn new(dataset: &'a Dataset, machine: Machine) -> Result<Self> {
        let of = |skeleton| dataset.live_ids().filter(move |&id| dataset[id].skeleton == skeleton);
        let frames = |&it: &u32| of(it).map(|id| u64::from(dataset[id].frames)).sum::<u64>();
        let skeleton = (0..dataset.skeletons().len() as u32).max_by_key(frames);
        let drawn: Vec<u32> = of(skeleton.unwrap_or(0)).collect();
        let (_, plan) = dataset.plan(&drawn, &SampleOptions::default())?;
        let row_bytes = (plan.row_floats() * size_of::<f32>()) as u64;
        Ok(Self { dataset, machine, drawn, row_bytes })
    }

    /// The skeleton that a sampler is planned for, if it has to be told one.
    pub fn sampled_skeleton(&self) -> Option<u32> {
        (self.drawn.len() < self.dataset.live_count()).then(|| self.dataset[self.drawn[0]].skeleton)
    }

    /// The arrays of one `sample` of every field, which are outside the budget.
    pub fn sample_bytes(&self) -> u64 {
        self.row_bytes * u64::from(self.machine.envs)
    }

    /// What is left for caches on one device.
    pub fn room(&self) -> u64 {
        self.room_for(self.machine.envs)
    }

    /// Every use in every layout that the clips can take, best first.
    pub fn setups(&self) -> Result<Vec<Setup>> {
        let mut layouts = Layout::ALL;
        layouts.sort_by_key(|&layout| layout != self.dataset.layout());
        let own = layouts.into_iter().flat_map(|it| [(Use::Pin, it), (Use::Sampler, it)]);
        let drop_in = |usage| Layout::ALL.into_iter().rev().map(move |layout| (usage, layout));
        let all = own.chain([Use::Phc, Use::MimicKit].into_iter().flat_map(drop_in));
        all.filter_map(|(usage, layout)| self.setup(usage, layout).transpose()).collect()
    }

    /// `None` if the clips cannot take that form.
    pub fn setup(&self, usage: Use, layout: Layout) -> Result<Option<Setup>> {
        let Some(clips) = self.footprint(usage, layout)? else { return Ok(None) };
        let Machine { on_gpu, envs, gpus, .. } = self.machine;
        let sharers = self.machine.sharers();
        let processes = u64::from(gpus);
        let staging = if on_gpu { Footprint::GPU_OVERHEAD } else { 0 };
        let odds = if usage == Use::Sampler { clips.sampler_overhead() } else { 0 };
        let listing = clips.listing_overhead();
        let reader = listing + staging + odds;
        let keeper = |peak| clips.keeper_overhead(peak) + if on_gpu { 0 } else { peak };

        let need = self.need(usage, &clips, envs, 1)?;
        let own = self.fit(&need, self.room() / sharers);
        let context = if on_gpu { SERVER_CONTEXT_BYTES } else { 0 };
        let shared = self.need(usage, &clips, envs, sharers)?;
        let served = self.fit(&shared, self.room().saturating_sub(context));
        let server = |peak| listing + processes / sharers * (staging + keeper(peak));
        Ok(Some(Setup {
            usage,
            layout,
            held_bytes: need.held,
            least_bytes: need.least.next_multiple_of(self.machine.unit()),
            budget_bytes: own.map(|(budget, _)| budget),
            peak_bytes: own.map(|(_, peak)| peak),
            fits_any_draws: own.is_some_and(|(budget, _)| budget >= need.enough),
            host_bytes: own.map(|(_, peak)| processes * (reader + keeper(peak))),
            server_budget_bytes: served.map(|(budget, _)| budget),
            server_host_bytes: served.map(|(_, peak)| processes * reader + server(peak)),
        }))
    }

    /// Changes that would each let a sampler fit.
    pub fn advice(&self) -> Result<Vec<String>> {
        let Machine { on_gpu, memory_bytes, envs, .. } = self.machine;
        let footprint = |layout| self.footprint(Use::Sampler, layout).transpose();
        let smallest = Layout::ALL.into_iter().find_map(footprint);
        let clips = smallest.expect("any clip can take the bodies layout")?;
        let sharers = self.machine.sharers();
        let least = |envs| -> Result<u64> {
            let need = self.need(Use::Sampler, &clips, envs, sharers)?;
            Ok(need.least.next_multiple_of(self.machine.unit()))
        };
        let mut fitting = 0;
        let mut too_many = envs;
        while too_many - fitting > 1 {
            let middle = fitting.midpoint(too_many);
            let fits = least(middle)? <= self.room_for(middle);
            *(if fits { &mut fitting } else { &mut too_many }) = middle;
        }

        let mut advice = Vec::new();
        if fitting > 0 {
            advice.push(format!("run fewer environments: --envs {fitting} fits"));
        }
        let spare = memory_bytes.checked_sub(least(envs)? + sharers * self.sample_bytes());
        if let Some(reserve) = spare.map(|spare| spare / sharers / MIB) {
            advice.push(format!("reserve less: --reserve {reserve}MiB fits"));
        }
        if on_gpu {
            let size = ByteSize(least(envs)?);
            advice.push(format!(
                "keep the cache on the host, where it needs {size}: plan with --gpu 0"
            ));
        }
        advice
            .push("make the clips smaller: --resample to a lower rate, or split long ones".into());
        Ok(advice)
    }

    fn room_for(&self, envs: u32) -> u64 {
        let each = self.machine.reserve_bytes.saturating_add(self.row_bytes * u64::from(envs));
        self.machine.memory_bytes.saturating_sub(each.saturating_mul(self.machine.sharers()))
    }

    fn footprint(&self, usage: Use, layout: Layout) -> Result<Option<Footprint<'a>>> {
        let skeleton = self.dataset.form(self.drawn[0]).skeleton;
        let is_smpl = skeleton.dof_count() == 3 * (skeleton.bodies().len() - 1);
        let (layout, profile) = match (usage, layout) {
            (Use::Phc, _) if is_smpl => (layout, Some(Profile::PhcSmpl)),
            (Use::Phc, _) => (layout, Some(Profile::PhcRobot { grounded: false })),
            (Use::MimicKit, _) if layout.keeps_bodies() => {
                (Layout::default(), Some(Profile::MimicKit))
            }
            _ => (layout, None),
        };
        let all: Vec<u32> = self.dataset.live_ids().collect();
        let ids = if usage == Use::Pin { &all } else { &self.drawn };
        footprint(self.dataset, ids, &Variant { layout, profile, ..Variant::default() })
    }

    fn need(&self, usage: Use, clips: &Footprint, envs: u32, sharers: u64) -> Result<Need> {
        if matches!(usage, Use::Pin | Use::MimicKit) {
            let all = clips.total() + sharers * clips.pin_table();
            return Ok(Need { held: all, least: all, enough: all, ample: all, most: all });
        }
        let rows = envs as usize * sharers as usize;
        let tables = sharers * clips.row_table(envs)?;
        let held = clips.usual(rows) + tables;
        let most = clips.total() + tables;
        let likely =
            if usage == Use::Sampler { Footprint::likely_in_play } else { Footprint::likely };
        let least = likely(clips, rows) + tables;
        let enough = clips.largest(rows) + tables;
        // There is a second table, and as many clips again: a sampler's look-ahead and its pool of
        // windows, or a library's next load.
        let ample = enough.max(likely(clips, 2 * rows) + tables) + tables;
        if usage == Use::Sampler {
            return Ok(Need { held, least, enough, ample, most });
        }
        let bodies = self.dataset.form(self.drawn[0]).skeleton.bodies().len() as u64;
        let [least, enough, ample] =
            [least, enough, ample].map(|bytes| bytes + bytes * EXTENDED_BODIES / bodies);
        Ok(Need { held, least, enough, ample, most: most + tables })
    }

    /// The budget to set, and the peak that follows.
    fn fit(&self, need: &Need, room: u64) -> Option<(u64, u64)> {
        let unit = self.machine.unit();
        let budget = need.ample.next_multiple_of(unit).min(room / unit * unit);
        let granularity = if self.machine.on_gpu { unit } else { PAGE_BYTES as u64 };
        (budget >= need.least).then(|| (budget, peak_allocation(budget, granularity, need.most)))
    }
}
