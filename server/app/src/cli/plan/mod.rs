//! `motiondeck plan`.
//!
//! The `forecast` sizes each `setup`, or way to hold the dataset, from the `forms` that its clips would take.
//! `settings` turns one into lines to paste, and `text` prints it all.

mod forecast;
mod forms;
mod settings;
mod setup;
mod text;

use std::process::ExitCode;

use motiondeck_deck::{device, host};
use motiondeck_shared::device::Device;
use motiondeck_shared::error::{Error, Result};
use serde::Serialize;

pub(crate) use self::forecast::Forecast;
use self::settings::{Opening, Settings};
pub(crate) use self::setup::{Machine, Setup, Use};
use super::sources::Sources;
use super::{log, parse_size, print_report};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    sources: Sources,
    /// One GPU's memory, such as 24GiB, or 0 for a cache on the host [default: this machine's]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    gpu: Option<u64>,
    /// What the simulator, the policy and the CUDA context take on each GPU
    #[arg(long, value_name = "SIZE", value_parser = parse_size, default_value = "0")]
    reserve: u64,
    /// Environments on each GPU
    #[arg(long, value_name = "N", default_value_t = 4096, value_parser = clap::value_parser!(u32).range(1..=1 << 24))]
    envs: u32,
    /// GPUs in the machine, each with one training process
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1024))]
    gpus: u32,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    clips: usize,
    frames: u64,
    #[serde(flatten)]
    machine: Machine,
    sample_bytes: u64,
    room_bytes: u64,
    /// The first that fits is the one to use.
    setups: Vec<Offer>,
    /// What to change, if none does.
    advice: Vec<String>,
}

#[derive(Serialize)]
struct Offer {
    #[serde(flatten)]
    setup: Setup,
    #[serde(flatten)]
    settings: Settings,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let machine = machine(&arguments)?;
    let spec = arguments.sources.resolve()?;
    let import = spec.import()?;
    import.warnings().iter().for_each(|warning| log("warning", warning));

    let dataset = &import.dataset;
    let forecast = Forecast::new(dataset, machine)?;
    let opening = Opening::new(&spec, machine, forecast.sampled_skeleton());
    let setups = forecast.setups()?;
    let fits = setups.iter().any(Setup::is_answer);
    let report = Report {
        clips: dataset.live_count(),
        frames: dataset.live_ids().map(|id| u64::from(dataset[id].frames)).sum(),
        machine,
        sample_bytes: forecast.sample_bytes(),
        room_bytes: forecast.room(),
        advice: if fits { Vec::new() } else { forecast.advice()? },
        setups: Vec::from_iter(
            setups.into_iter().map(|setup| Offer { settings: opening.settings(&setup), setup }),
        ),
    };
    print_report(&report, arguments.json)?;
    Ok(if fits { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn machine(&Arguments { gpu, reserve, envs, gpus, .. }: &Arguments) -> Result<Machine> {
    let (gpu, fallback) = match gpu {
        Some(bytes) => ((bytes > 0).then_some(bytes), None),
        None => device::choose(Device::Auto, |gpu| gpu.total_memory())?,
    };
    if let Some(fallback) = fallback {
        log("warning", format_args!("{fallback}; to plan for a GPU elsewhere, give --gpu SIZE"));
    }
    let unknown = || Error::device("cannot tell this machine's memory; give --gpu SIZE");
    let memory = gpu.or_else(host::memory_limit).ok_or_else(unknown)?;
    if gpu.is_some() && memory < 1 << 20 {
        let why = format!("--gpu is {memory} bytes; give it a unit, as in 24GiB");
        return Err(Error::query(why));
    }
    if (1..1024).contains(&reserve) {
        let why = format!("--reserve is {reserve} bytes; give it a unit, as in 20GiB");
        return Err(Error::query(why));
    }
    Ok(Machine { on_gpu: gpu.is_some(), memory_bytes: memory, reserve_bytes: reserve, envs, gpus })
}
