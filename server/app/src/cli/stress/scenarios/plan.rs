//! "Nobody can tell which settings fit a GPU, or why memory is full while the GPU idles."

use std::sync::Arc;

use bytesize::ByteSize;
use motiondeck_cache::Dataset;
use motiondeck_cache::sampler::SamplerOptions;
use motiondeck_deck::device::Readers;
use motiondeck_deck::plan::{Machine, Planner, Use};
use motiondeck_shared::error::{Error, Result};

use crate::cli::stress::event::{Event, figure};
use crate::cli::stress::rig::{Rig, Setting};

const MOST_ERROR: f64 = 0.05;

/// Follows `plan`'s advice for three set-ups, on a device whose room is the run's budget.
pub fn run(rig: &mut Rig) -> Result<()> {
    let all = rig.deck.dataset();
    let some = rig.examiner.pick(0.6);
    let mut distinct = some.clone();
    let envs = some.len() as u32;
    distinct.sort_unstable();
    distinct.dedup();
    follow("pin", &rig.setting, &Arc::new(all.repeated(&distinct, 1)?), Use::Pin, envs)?;
    follow("few_envs", &rig.setting, &all, Use::Sampler, envs.div_ceil(8))?;
    follow("many_envs", &rig.setting, &all, Use::Sampler, envs)
}

fn follow(name: &str, run: &Setting, dataset: &Arc<Dataset>, usage: Use, envs: u32) -> Result<()> {
    let on_gpu = run.device != "cpu";
    let mut machine = Machine { on_gpu, memory_bytes: run.budget, reserve_bytes: 0, envs, gpus: 1 };
    machine.memory_bytes += Planner::new(dataset, machine)?.sample_bytes();
    let setup = Planner::new(dataset, machine)?.setup(usage, dataset.layout())?;
    let Some((budget, planned)) = setup.and_then(|it| it.budget_bytes.zip(it.peak_bytes)) else {
        return match envs {
            1 => Err(Error::budget(format!("`plan` found no room for the set-up `{name}`"))),
            _ => follow(name, run, dataset, usage, envs / 2),
        };
    };

    let setting = Setting { budget, ..run.clone() };
    let mut rig = Rig::over(Arc::clone(dataset), &setting, Readers::ThisProcess)?;
    match usage {
        Use::Pin => pin_everything(&mut rig)?,
        _ => draw_until_full(&mut rig, envs)?,
    }
    let measured = rig.audit().peak_allocated_bytes;
    figure(&format!("{name}_planned_bytes"), planned);
    figure(&format!("{name}_took_bytes"), measured);
    if planned.abs_diff(measured) as f64 > MOST_ERROR * measured as f64 {
        let planned = ByteSize(planned);
        let measured = ByteSize(measured);
        Event::Broken(format!("`plan` said {planned} for `{name}`, which took {measured}")).send();
    }
    rig.settle()
}

/// The stats have to name who holds the memory, and tell that apart from what is only cached.
fn pin_everything(rig: &mut Rig) -> Result<()> {
    let pin = rig.deck.pin_for("training", &Vec::from_iter(rig.examiner.dataset.live_ids()))?;
    rig.examiner.read(&pin)?;
    let (busy, holders) = rig.cache().stats();
    drop(pin);
    let idle = rig.audit();
    let slab = rig.cache().slab_bytes();

    let clips = rig.examiner.dataset.clips().iter().map(|clip| clip.resident_bytes()).sum();
    let is_named =
        matches!(&holders[..], [it] if it.owner == "training" && it.bytes == busy.held_bytes);
    let is_all_held = (busy.held_bytes..busy.held_bytes + slab).contains(&busy.allocated_bytes);
    if !(is_named && is_all_held && (idle.held_bytes, idle.resident_bytes) == (0, clips)) {
        let shown = format!("{busy:?} and {holders:?} with a pin, and {idle:?} after it");
        Event::Broken(format!("the stats do not explain the memory: {shown}")).send();
    }
    Ok(())
}

/// A longer run takes no more than this.
fn draw_until_full(rig: &mut Rig, envs: u32) -> Result<()> {
    let mut options = SamplerOptions::default();
    options.seed = rig.setting.seed;
    let mut sampler = rig.deck.sampler(envs as usize, &options)?;
    while rig.audit().evictions < envs.into() {
        sampler.reset(&Vec::from_iter(0..envs))?;
        rig.examiner.read_sampler(&sampler)?;
    }
    Ok(())
}
