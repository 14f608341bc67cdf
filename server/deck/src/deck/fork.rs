//! A deck that a forked child has inherited.

use std::sync::Arc;

use motiondeck_cache::Dataset;
use motiondeck_shared::device::Device;
use motiondeck_shared::error::Result;

use super::{Deck, Home, Opened};
use crate::device;

impl Deck {
    /// A deck of the same sources with a new cache on the CPU. It takes none of this one's locks,
    /// which the parent's threads may have held, so the caller supplies the dataset.
    #[doc(hidden)]
    pub fn in_child(&self, dataset: Arc<Dataset>, budget: Option<u64>) -> Result<Self> {
        let (cache, _) = device::open_cache(Device::Cpu, budget)?;
        let (skipped, notes, warnings) = match self.0.opened.try_read() {
            Ok(opened) => {
                (Arc::clone(&opened.skipped), Arc::clone(&opened.notes), opened.warnings.clone())
            }
            Err(_) => Default::default(),
        };
        let opened = Opened { dataset, skipped, notes, warnings, basis: None };
        Ok(Self::assemble(Home::own(cache), Arc::clone(&self.0.origin), opened))
    }
}
