//! `motiondeck plan`: prints what the [`Planner`] finds, with settings to paste.

mod settings;

use std::fmt::{self, Display, Formatter};

use bytesize::ByteSize;
use motiondeck_deck::plan::{Machine, Planner, SERVER_CONTEXT_BYTES, Setup, Use};
use motiondeck_deck::{device, host};
use motiondeck_shared::device::Device;
use motiondeck_shared::error::{Error, Result};
use serde::Serialize;

use self::settings::{Row, Template, mebibytes};
use super::sources::{Sources, import};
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
    setups: Vec<Row>,
    /// What to change, if none does.
    advice: Vec<String>,
}

/// Returns whether anything fits.
pub fn run(arguments: Arguments, json: bool) -> Result<bool> {
    let machine = machine(&arguments)?;
    let spec = arguments.sources.resolve()?;
    let dataset = import(&spec)?.dataset;
    let planner = Planner::new(&dataset, machine)?;
    let template = Template::new(&spec, machine, planner.sampled_skeleton());
    let setups = planner.setups()?;
    let fits = setups.iter().any(Setup::is_recommendable);
    let report = Report {
        clips: dataset.live_count(),
        frames: dataset.live_ids().map(|id| u64::from(dataset[id].frames)).sum(),
        machine,
        sample_bytes: planner.sample_bytes(),
        room_bytes: planner.room(),
        setups: setups.into_iter().map(|setup| template.row(setup)).collect(),
        advice: if fits { Vec::new() } else { planner.advice()? },
    };
    print_report(&report, json)?;
    Ok(fits)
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

impl Display for Report {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let Self { clips, frames, .. } = self;
        let Machine { on_gpu, memory_bytes, reserve_bytes, envs, gpus } = self.machine;
        let gpu = if gpus == 1 { "The GPU" } else { "Each GPU" };
        let device = if on_gpu { gpu } else { "The host" };
        let times = if on_gpu || gpus == 1 { String::new() } else { format!("{gpus} x ") };
        let [memory, reserve, sample, room] =
            [memory_bytes, reserve_bytes, self.sample_bytes, self.room_bytes].map(ByteSize);
        writeln!(
            out,
            "{clips} clips, {frames} frames; {envs} environments a process\n\
             {device} has {memory}. Less {times}{reserve} reserved and {times}{sample} for a \
             sample's arrays, that leaves {room}.\n"
        )?;
        self.write_table(out)?;
        match self.setups.iter().find(|row| row.setup.is_recommendable()) {
            Some(row) => self.write_settings(row, out),
            None => {
                writeln!(out, "Nothing fits. Change one of these:")?;
                self.advice.iter().try_for_each(|change| writeln!(out, "  - {change}"))
            }
        }
    }
}

impl Report {
    fn write_table(&self, out: &mut Formatter) -> fmt::Result {
        let mut row = |[usage, layout, held, peak, budget]: [&str; 5]| {
            writeln!(out, "{usage:<31}{layout:<6}{held:>12}{peak:>12}   {budget}")
        };
        row(["", "layout", "holds", "peak", "budget"])?;
        let mut footnote = "";
        for Row { setup, .. } in &self.setups {
            let title = match setup.usage {
                Use::Pin => "everything pinned",
                Use::Sampler => "the sampler",
                Use::Phc => "drop-in for PHC, ASAP, SONIC",
                Use::MimicKit => "drop-in for MimicKit",
            };
            let budget = match setup.budget_bytes {
                None => format!("does not fit: needs {}", mebibytes(setup.least_bytes)),
                Some(budget) if setup.fits_any_draws => mebibytes(budget),
                Some(budget) => {
                    footnote = "* Enough for uniform weights. Weights that favour long clips may not fit.\n";
                    format!("{} *", mebibytes(budget))
                }
            };
            let size = |bytes| ByteSize(bytes).to_string();
            let peak = setup.peak_bytes.map_or("-".into(), size);
            row([title, setup.layout.name(), &size(setup.held_bytes), &peak, &budget])?;
        }
        writeln!(
            out,
            "{footnote}Where clips are drawn, `holds` is an average, and a budget needs a margin.\n\
             A drop-in class takes its row's layout= and budget=.\n\
             Those of ProtoMotions and AMP pin everything.\n"
        )
    }

    fn write_settings(
        &self,
        Row { setup, python, command, attach }: &Row,
        out: &mut Formatter,
    ) -> fmt::Result {
        let what = if setup.usage == Use::Pin { "Pin everything" } else { "Use the sampler" };
        writeln!(out, "{what}, in the {} layout.", setup.layout)?;
        let asked = self.setups[0].setup.layout;
        if asked != setup.layout {
            let note = "does not fit, and this one's numbers differ from it";
            writeln!(out, "The {asked} layout {note}.")?;
        }
        let processes = match self.machine.gpus {
            1 => "the training process".into(),
            gpus => format!("each of the {gpus} training processes"),
        };
        if let Some((python, host)) = python.as_ref().zip(setup.host_bytes.map(ByteSize)) {
            let buffers = format!("its buffers take {host} of the host in all");
            writeln!(out, "\nWith a cache in {processes} ({buffers}):\n\n{python}")?;
        }
        match (command, attach, setup.server_host_bytes.map(ByteSize)) {
            (Some(command), Some(attach), Some(host)) => {
                writeln!(out, "\nWith one server (the buffers take {host} of the host in all):")?;
                writeln!(out, "\n{command}\n\nand then in {processes}:\n\n{attach}")
            }
            _ if self.machine.on_gpu => {
                let size = ByteSize(SERVER_CONTEXT_BYTES);
                writeln!(
                    out,
                    "\nThere is no room for a server, whose own CUDA context may take {size}."
                )
            }
            _ => Ok(()),
        }
    }
}
