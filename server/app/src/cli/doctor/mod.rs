//! `motiondeck doctor`: the CUDA path against the CPU path, on this machine's own GPU.

mod exam;
mod specimen;

use std::collections::BTreeMap;
use std::fmt;
use std::process::ExitCode;

use motiondeck_cache::cuda::Gpu;
use motiondeck_deck::device::gpu_of_local_rank;
use motiondeck_shared::device::Device;
use motiondeck_shared::error::{Error, Result};
use serde::Serialize;

pub(super) use self::exam::limit;
use self::exam::{Check, Difference, Exam};
use super::bench::Timing;
use super::print_report;
use super::sources::Sources;
use super::workload::QUERIES;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    sources: Sources,
    /// The GPU to check
    #[arg(long, default_value = "cuda:0")]
    device: Device,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    ok: bool,
    device: String,
    gpu: String,
    checks: Vec<Check>,
    /// By field, over every check.
    errors: BTreeMap<&'static str, Difference>,
    timings: Vec<Timing>,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let gpu = match arguments.device {
        Device::Auto => Gpu::open(gpu_of_local_rank().unwrap_or(0)),
        Device::Cuda(ordinal) => Gpu::open(ordinal),
        Device::Cpu => {
            return Err(Error::device("doctor checks a GPU; use --device cuda:N"));
        }
    };
    let gpu = gpu.map_err(|why| Error::device(format!("there is no GPU to check: {why}")))?;
    let mut exam = Exam::new(&gpu, &arguments.sources.import()?.dataset)?;

    let mut checks = exam.checks();
    let timings = exam.timings().unwrap_or_else(|error| {
        checks.push(Check { name: "timing", ok: false, detail: error.to_string() });
        Vec::new()
    });
    let ok = checks.iter().all(|check| check.ok);
    let device = gpu.to_string();
    let errors = exam.errors;
    print_report(
        &Report { ok, device, gpu: gpu.description()?, checks, errors, timings },
        arguments.json,
    )?;
    Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "{}: {}\n", self.device, self.gpu)?;
        for Check { name, ok, detail } in &self.checks {
            writeln!(out, "{:<8}{name}: {detail}", if *ok { "ok" } else { "FAILED" })?;
        }
        writeln!(out, "\n{:<20}{:>10}{:>10}", "against the CPU", "largest", "limit")?;
        for (field, Difference { largest, limit }) in &self.errors {
            writeln!(out, "  {field:<18}{largest:>10.1e}{limit:>10.1e}")?;
        }
        writeln!(out, "\n{QUERIES} random queries of all fields")?;
        self.timings.iter().try_for_each(|timing| writeln!(out, "{timing}"))?;
        if self.ok {
            writeln!(out, "\n{} agrees with the CPU.", self.device)
        } else {
            writeln!(out, "\n{} FAILED. Use --device cpu, and report this output.", self.device)
        }
    }
}
