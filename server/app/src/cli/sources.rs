//! The arguments of every command that takes sources.

use std::path::PathBuf;

use motiondeck_import::{Import, ImportSpec, OpenOptions, demo};
use motiondeck_shared::error::Result;

#[derive(clap::Args)]
#[group(skip)]
pub struct Sources {
    /// Motion files, folders to search for them, manifests and .deck files
    #[arg(value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    #[command(flatten)]
    options: OpenOptions,
}

impl Sources {
    /// What to import. With no source, that is the demo.
    pub fn resolve(mut self) -> Result<ImportSpec> {
        if self.sources.is_empty() {
            self.sources.push(demo::unpack(&mut self.options)?);
        }
        let mut spec = ImportSpec::new(&self.sources, &self.options);
        spec.open_url = Some(motiondeck_deck::remote::open_url);
        Ok(spec)
    }

    /// Imports the sources, and logs the warnings.
    pub fn import(self) -> Result<Import> {
        import(&self.resolve()?)
    }
}

/// Runs an import, and logs its warnings.
pub fn import(spec: &ImportSpec) -> Result<Import> {
    let import = spec.import()?;
    import.report.warnings().iter().for_each(|warning| log::warn!("{warning}"));
    Ok(import)
}
