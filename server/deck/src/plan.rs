//! Planning memory: what each way of holding a dataset needs, and whether a machine has room for it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use bytesize::ByteSize;
use motiondeck_cache::{Dataset, Footprint, PAGE_BYTES, peak_allocation};
use motiondeck_import::{Profile, Variant};
use motiondeck_shared::channel::ChannelSpec;
use motiondeck_shared::clip::{Form, Layout};
use motiondeck_shared::error::Result;
use motiondeck_shared::query::SampleOptions;
use serde::Serialize;

const MIB: u64 = 1 << 20;
/// An estimate of a server's own CUDA context on each GPU, which is outside its budget.
pub const SERVER_CONTEXT_BYTES: u64 = 512 * MIB;
/// A PHC config adds bodies that the sources do not have. Its budget allows for this many.
const EXTENDED_BODIES: u64 = 4;
/// The layouts of a drop-in class, its default first.
const DROP_IN_LAYOUTS: [Layout; 3] = [Layout::Compact, Layout::Bodies, Layout::Joints];

/// The machine to plan for.
#[derive(Clone, Copy, Serialize)]
pub struct Machine {
    /// Whether the caches are on GPUs. If not, all processes share the host's memory.
    pub on_gpu: bool,
    /// The memory of one GPU, or of the host.
    pub memory_bytes: u64,
    /// What each process takes beside its motions.
    pub reserve_bytes: u64,
    /// The environments of each process.
    pub envs: u32,
    /// The number of training processes, with a GPU each if `on_gpu`.
    pub gpus: u32,
}

impl Machine {
    /// What a budget is a multiple of. On a GPU that is the driver's usual granularity.
    fn unit(&self) -> u64 {
        if self.on_gpu { 2 * MIB } else { MIB }
    }

    /// How many processes use one device.
    fn sharers(&self) -> u64 {
        if self.on_gpu { 1 } else { self.gpus.into() }
    }
}

/// How a trainer holds its clips.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Use {
    /// One pin of every clip.
    Pin,
    /// A [`Sampler`](crate::Sampler).
    Sampler,
    /// The drop-in classes of PHC, ASAP and SONIC, with one slot for each environment.
    Phc,
    /// MimicKit's drop-in class, with every clip pinned so that no call syncs.
    MimicKit,
}

/// One use in one layout. Sizes are of one process's cache.
#[derive(Clone, Copy, Serialize)]
pub struct Setup {
    /// How the clips are held.
    #[serde(rename = "use")]
    pub usage: Use,
    /// How the clips are stored.
    pub layout: Layout,
    /// The clips and their table. Where clips are drawn, the average under uniform weights.
    pub held_bytes: u64,
    /// The smallest budget that works.
    pub least_bytes: u64,
    /// The budget to set. `None` if there is no room for the smallest.
    pub budget_bytes: Option<u64>,
    /// What the cache takes of its device in a long run with that budget.
    pub peak_bytes: Option<u64>,
    /// Whether that budget holds any draws under any weights.
    pub fits_any_draws: bool,
    /// What all processes take of the host: lists, ledgers, buffers and any cache on the CPU.
    pub host_bytes: Option<u64>,
    /// The budget of a server that all of them attach to, if there is room for one.
    pub server_budget_bytes: Option<u64>,
    /// What all processes take of the host with that server.
    pub server_host_bytes: Option<u64>,
}

impl Setup {
    /// Whether this fits, with or without a server, and needs no drop-in class.
    pub fn is_recommendable(&self) -> bool {
        matches!(self.usage, Use::Pin | Use::Sampler)
            && self.budget_bytes.or(self.server_budget_bytes).is_some()
    }
}

/// The bytes that some processes need of one cache.
struct Need {
    held: u64,
    /// Enough for likely draws under uniform weights.
    least: u64,
    /// Enough for any draws.
    enough: u64,
    /// Enough for the clips that are loaded next, too.
    ample: u64,
    /// All that the cache could ever be asked to hold.
    most: u64,
}

/// Sizes the set-ups of one dataset on one machine.
pub struct Planner<'a> {
    dataset: &'a Dataset,
    machine: Machine,
    /// The clips of the skeleton with the most frames, since a sampler draws from only one.
    drawn: Vec<u32>,
    row_bytes: u64,
}

impl<'a> Planner<'a> {
    /// Reads no clip.
    pub fn new(dataset: &'a Dataset, machine: Machine) -> Result<Self> {
        let of = |skeleton| dataset.live_ids().filter(move |&id| dataset[id].skeleton == skeleton);
        let frames = |&it: &u32| of(it).map(|id| u64::from(dataset[id].frames)).sum::<u64>();
        let skeleton = (0..dataset.skeletons().len() as u32).max_by_key(frames);
        let drawn: Vec<u32> = of(skeleton.unwrap_or(0)).collect();
        let plan = dataset.plan(&drawn, &SampleOptions::default())?;
        let row_bytes = (plan.row_floats() * size_of::<f32>()) as u64;
        Ok(Self { dataset, machine, drawn, row_bytes })
    }

    /// The skeleton that a sampler is planned for, if the dataset has several.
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
        let drop_in = |usage| DROP_IN_LAYOUTS.map(|layout| (usage, layout));
        let all = own.chain([Use::Phc, Use::MimicKit].into_iter().flat_map(drop_in));
        all.filter_map(|(usage, layout)| self.setup(usage, layout).transpose()).collect()
    }

    /// One use in one layout. `None` if the clips cannot take that form.
    pub fn setup(&self, usage: Use, layout: Layout) -> Result<Option<Setup>> {
        let Some(clips) = self.footprint(usage, layout)? else { return Ok(None) };
        let Machine { on_gpu, envs, gpus, .. } = self.machine;
        let sharers = self.machine.sharers();
        let processes = u64::from(gpus);
        let staging = if on_gpu { Footprint::GPU_OVERHEAD } else { 0 };
        let weights = if usage == Use::Sampler { clips.sampler_overhead() } else { 0 };
        let listing = clips.listing_overhead();
        let reader = listing + staging + weights;
        let cache = |peak| clips.ledger_overhead(peak) + if on_gpu { 0 } else { peak };

        let need = self.need(usage, &clips, envs, 1)?;
        let own = self.fit(&need, self.room() / sharers);
        let context = if on_gpu { SERVER_CONTEXT_BYTES } else { 0 };
        let shared = self.need(usage, &clips, envs, sharers)?;
        let served = self.fit(&shared, self.room().saturating_sub(context));
        let server = |peak| listing + processes / sharers * (staging + cache(peak));
        Ok(Some(Setup {
            usage,
            layout,
            held_bytes: need.held,
            least_bytes: need.least.next_multiple_of(self.machine.unit()),
            budget_bytes: own.map(|(budget, _)| budget),
            peak_bytes: own.map(|(_, peak)| peak),
            fits_any_draws: own.is_some_and(|(budget, _)| budget >= need.enough),
            host_bytes: own.map(|(_, peak)| processes * (reader + cache(peak))),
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
            if least(middle)? <= self.room_for(middle) {
                fitting = middle;
            } else {
                too_many = middle;
            }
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

    /// The sizes that the clips would have if they were imported for this use and layout. `None` if
    /// some cannot be.
    ///
    /// Importing them again could take minutes and a hundred gigabytes. A clip's size follows from
    /// its length, skeleton and channels, so only one clip of each kind goes through the profile.
    fn footprint(&self, usage: Use, layout: Layout) -> Result<Option<Footprint<'a>>> {
        let skeleton = self.dataset.form(self.drawn[0]).skeleton;
        let is_smpl = skeleton.dof_count() == 3 * (skeleton.bodies().len() - 1);
        let (layout, profile) = match (usage, layout) {
            (Use::Phc, _) if is_smpl => (layout, Some(Profile::PhcSmpl)),
            (Use::Phc, _) => (layout, Some(Profile::PhcRobot { grounded: false })),
            // MimicKit holds no bodies, so every layout of its class is stored as `joints`.
            (Use::MimicKit, Layout::Bodies) => (Layout::Joints, Some(Profile::MimicKit)),
            (Use::MimicKit, Layout::Compact) => (Layout::Joints, None),
            _ => (layout, None),
        };
        let all: Vec<u32> = self.dataset.live_ids().collect();
        let ids = if usage == Use::Pin { &all } else { &self.drawn };
        let variant = Variant { layout, profile, ..Variant::default() };
        let kind = |id: u32| (self.dataset[id].skeleton, self.dataset[id].channels);
        let mut channels = BTreeMap::new();
        for &id in ids.iter().rev() {
            if let Entry::Vacant(entry) = channels.entry(kind(id)) {
                let Some(specs) = self.channels_in(&variant, id)? else { return Ok(None) };
                entry.insert(specs);
            }
        }
        let bytes = |id: u32| {
            let clip = &self.dataset[id];
            if profile.is_none() && layout == self.dataset.layout() {
                return clip.bytes as usize;
            }
            let form = Form { layout, channels: &channels[&kind(id)], ..self.dataset.form(id) };
            // Only a profile's dof velocities are forward differences, which `compact` leaves out.
            let stores_dof_vel = layout == Layout::Compact && profile.is_none();
            let dof_vel =
                if stores_dof_vel { size_of::<i16>() * form.skeleton.dof_count() } else { 0 };
            form.fewest_bytes(clip.frames) + dof_vel * clip.frames as usize
        };
        Ok(Some(Footprint::new(self.dataset, ids.iter().copied(), bytes)))
    }

    /// The channels that a clip would have in a variant, if it can be imported that way.
    fn channels_in(&self, variant: &Variant, id: u32) -> Result<Option<Vec<ChannelSpec>>> {
        let Form { skeleton, channels, .. } = self.dataset.form(id);
        if !variant.layout.supports(skeleton) {
            return Ok(None);
        }
        if variant.profile.is_none() {
            return Ok(Some(channels.to_vec()));
        }
        let mut bytes = vec![0; self.dataset[id].bytes as usize];
        let mut motion = self.dataset.read(id, &mut bytes)?.decode().cropped(0..1);
        Ok(variant.apply(&mut motion, skeleton, None).ok().map(|_| motion.channel_specs()))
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
