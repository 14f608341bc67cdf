//! A plan for people to read.

use std::fmt::{self, Display, Formatter};

use bytesize::ByteSize;

use super::forecast::SERVER_CONTEXT_BYTES;
use super::settings::mebibytes;
use super::{Machine, Offer, Report, Setup, Use};

impl Display for Report {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        self.write_room(out)?;
        self.write_table(out)?;
        match self.setups.iter().find(|offer| offer.setup.is_answer()) {
            Some(offer) => self.write_settings(offer, out),
            None => {
                writeln!(out, "Nothing fits. Change one of these:")?;
                self.advice.iter().try_for_each(|change| writeln!(out, "  - {change}"))
            }
        }
    }
}

impl Report {
    fn write_room(&self, out: &mut Formatter) -> fmt::Result {
        let Machine { on_gpu, memory_bytes, reserve_bytes, envs, gpus } = self.machine;
        writeln!(
            out,
            "{} clips, {} frames; {envs} environments a process",
            self.clips, self.frames
        )?;
        let (device, times) = match (on_gpu, gpus) {
            (true, 1) => ("The GPU", String::new()),
            (true, _) => ("Each GPU", String::new()),
            (false, 1) => ("The host", String::new()),
            (false, _) => ("The host", format!("{gpus} x ")),
        };
        let [memory, reserve, sample, room] =
            [memory_bytes, reserve_bytes, self.sample_bytes, self.room_bytes].map(ByteSize);
        writeln!(
            out,
            "{device} has {memory}. Less {times}{reserve} reserved and {times}{sample} for a \
             sample's arrays, that leaves {room}.\n"
        )
    }

    fn write_table(&self, out: &mut Formatter) -> fmt::Result {
        let mut row = |[usage, layout, held, peak, budget]: [&str; 5]| {
            writeln!(out, "{usage:<31}{layout:<6}{held:>12}{peak:>12}   {budget}")
        };
        row(["", "layout", "holds", "peak", "budget"])?;
        for Offer { setup, .. } in &self.setups {
            let size = |bytes| ByteSize(bytes).to_string();
            let budget = match setup.budget_bytes {
                None => format!("does not fit: needs {}", mebibytes(setup.least_bytes)),
                Some(budget) if setup.fits_any_draws => mebibytes(budget),
                Some(budget) => format!("{} *", mebibytes(budget)),
            };
            let held = size(setup.held_bytes);
            let peak = setup.peak_bytes.map_or("-".into(), size);
            row([title(setup.usage), setup.layout.name(), &held, &peak, &budget])?;
        }
        let is_tight = |it: &Offer| it.setup.budget_bytes.is_some() && !it.setup.fits_any_draws;
        if self.setups.iter().any(is_tight) {
            writeln!(
                out,
                "* Enough for uniform weights. Weights that favour long clips may not fit."
            )?;
        }
        writeln!(
            out,
            "Where clips are drawn, `holds` is an average, and a budget needs a margin."
        )?;
        writeln!(out, "A drop-in class takes its row's layout= and budget=.")?;
        writeln!(out, "Those of ProtoMotions and AMP pin everything.\n")
    }

    fn write_settings(
        &self,
        Offer { setup, settings }: &Offer,
        out: &mut Formatter,
    ) -> fmt::Result {
        let Setup { usage, layout, host_bytes, server_host_bytes, .. } = *setup;
        let what = if usage == Use::Pin { "Pin everything" } else { "Use the sampler" };
        writeln!(out, "{what}, in the {layout} layout.")?;
        if let Some(asked) = self.setups.first().filter(|first| first.setup.layout != layout) {
            let asked = asked.setup.layout.name();
            writeln!(
                out,
                "The {asked} layout does not fit, and this one's numbers differ from it."
            )?;
        }
        writeln!(out)?;
        let processes = match self.machine.gpus {
            1 => "the training process".into(),
            gpus => format!("each of the {gpus} training processes"),
        };
        if let Some((python, host)) = settings.python.as_ref().zip(host_bytes.map(ByteSize)) {
            writeln!(
                out,
                "With a cache in {processes} (its buffers take {host} of the host in all):"
            )?;
            writeln!(out, "\n{python}\n")?;
        }
        match (&settings.command, &settings.attach, server_host_bytes.map(ByteSize)) {
            (Some(command), Some(attach), Some(host)) => {
                writeln!(out, "With one server (the buffers take {host} of the host in all):")?;
                writeln!(out, "\n{command}\n\nand then in {processes}:\n\n{attach}")
            }
            _ if self.machine.on_gpu => writeln!(
                out,
                "There is no room for a server, whose own CUDA context may take {}.",
                ByteSize(SERVER_CONTEXT_BYTES)
            ),
            _ => Ok(()),
        }
    }
}

fn title(usage: Use) -> &'static str {
    match usage {
        Use::Pin => "everything pinned",
        Use::Sampler => "the sampler",
        Use::Phc => "drop-in for PHC, ASAP, SONIC",
        Use::MimicKit => "drop-in for MimicKit",
    }
}
