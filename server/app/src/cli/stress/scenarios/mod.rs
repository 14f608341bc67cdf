//! One scenario for each report that docs/memory.md answers, and random churn.

mod churn;
mod evaluation;
mod host;
mod plan;
mod reloads;
mod workers;

use std::fmt;
use std::path::Path;

use clap::{ValueEnum, value_parser};
use motiondeck_deck::device::Readers;
use motiondeck_shared::error::Result;
use serde::{Deserialize, Serialize};

use super::rig::{Rig, Setting};
use crate::cli::sources::Sources;

#[derive(Clone, Copy, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Scenario {
    /// Train, evaluate and train again, with a viewer open
    Evaluation,
    /// Evaluate far more than the budget holds, and watch the host's memory
    Host,
    /// Add worker processes that all read the same clips
    Workers,
    /// Reload over and over, and watch memory, descriptors and threads
    Reloads,
    /// Use the settings that `plan` gives, and compare its peak with the real one
    Plan,
    /// Pins, samplers, leases, viewers and trims in processes that are killed at random
    Churn,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Length {
    /// `churn` goes on until it has checked this many poses, and seen an eviction for every 100
    #[arg(long, value_name = "N", default_value_t = 300_000)]
    reads: u64,
    /// How often `reloads` reloads. It measures from cycle 50
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = value_parser!(u32).range(51..))]
    cycles: u32,
}

impl Scenario {
    pub fn run(
        self,
        sources: Sources,
        setting: &Setting,
        socket: &Path,
        length: Length,
    ) -> Result<()> {
        let spec = sources.resolve()?;
        let readers = match self {
            Self::Host | Self::Reloads | Self::Plan => Readers::ThisProcess,
            Self::Evaluation | Self::Workers | Self::Churn => Readers::Attached,
        };
        let mut rig = Rig::over(setting.dataset(&spec.import()?.dataset)?, setting, readers)?;
        match self {
            Self::Evaluation => evaluation::run(&rig.serve(socket)?, &mut rig),
            Self::Host => host::run(&mut rig),
            Self::Workers => workers::run(&rig.serve(socket)?, &rig),
            Self::Reloads => reloads::run(&mut rig, length.cycles),
            Self::Plan => plan::run(&mut rig),
            Self::Churn => churn::run(&rig.serve(socket)?, &mut rig, length.reads),
        }?;
        rig.settle()
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(self.to_possible_value().expect("none is hidden").get_name())
    }
}
