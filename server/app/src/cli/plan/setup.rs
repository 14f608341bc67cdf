//! What a plan is asked, and what it answers.

use motiondeck_shared::clip::Layout;
use serde::Serialize;

pub const MIB: u64 = 1 << 20;

/// What a plan is for. On the CPU, all of the `gpus` processes share the one memory.
#[derive(Clone, Copy, Serialize)]
pub struct Machine {
    pub on_gpu: bool,
    pub memory_bytes: u64,
    /// By each process.
    pub reserve_bytes: u64,
    /// Of each process.
    pub envs: u32,
    pub gpus: u32,
}

impl Machine {
    /// What a budget is a multiple of: on a GPU, the usual granularity.
    pub(super) fn unit(&self) -> u64 {
        if self.on_gpu { 2 * MIB } else { MIB }
    }

    /// How many processes use one device.
    pub(super) fn sharers(&self) -> u64 {
        if self.on_gpu { 1 } else { self.gpus.into() }
    }
}

/// How a trainer holds its clips.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Use {
    /// One pin of every clip, as the drop-in classes of ProtoMotions and AMP have too.
    Pin,
    Sampler,
    /// A slot an environment, as ASAP's and SONIC's classes have too.
    Phc,
    MimicKit,
}

/// One use in one layout. Sizes are of one process's cache.
#[derive(Clone, Copy, Serialize)]
pub struct Setup {
    #[serde(rename = "use")]
    pub usage: Use,
    pub layout: Layout,
    /// Clips and table. Where clips are drawn, the average under uniform weights.
    pub held_bytes: u64,
    /// The smallest budget that does.
    pub least_bytes: u64,
    /// The one to set. `None` if there is no room for the least.
    pub budget_bytes: Option<u64>,
    /// What the cache takes of its device in a long run with that budget.
    pub peak_bytes: Option<u64>,
    /// Whether that budget holds any draws under any weights.
    pub fits_any_draws: bool,
    /// What all processes take of the host: lists, ledgers, buffers and any cache on the CPU.
    pub host_bytes: Option<u64>,
    /// The budget of a server that all of them attach to, if there is room for one.
    pub server_budget_bytes: Option<u64>,
    /// As `host_bytes`, with that server.
    pub server_host_bytes: Option<u64>,
}

impl Setup {
    /// Whether it fits, in one of the two ways, and any trainer could use it.
    pub fn is_answer(&self) -> bool {
        matches!(self.usage, Use::Pin | Use::Sampler)
            && self.budget_bytes.or(self.server_budget_bytes).is_some()
    }
}
