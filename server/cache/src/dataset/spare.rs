//! Reading what is damaged from another copy.

use std::sync::Arc;

use motiondeck_shared::error::{Error, Result};

use super::Dataset;

/// Makes a second copy of a dataset's clips, once the first turns out to be damaged.
pub trait Spare: Send + Sync {
    /// The copy. It is made anew if there is none yet, or if it is the one that has `failed`.
    fn copy(&self, failed: Option<&Arc<Dataset>>) -> Result<Arc<Dataset>, String>;
}

impl Dataset {
    /// With somewhere to turn when a read fails.
    pub fn with_spare(mut self, spare: Arc<dyn Spare>) -> Self {
        self.supply.spare = Some(spare);
        self
    }

    /// Tries again, after a `failure`, on the spare's clip of the same name and bytes.
    pub(super) fn rescue<T>(
        &self,
        id: u32,
        failure: Error,
        mut read: impl FnMut(&Self, u32) -> Result<T>,
    ) -> Result<T> {
        let Some(spare) = &self.supply.spare else { return Err(failure) };
        let lost = |why: &str| Error::io(format!("{failure}, and {why}"));
        let mut attempt = |failed| {
            let copy =
                spare.copy(failed).map_err(|why| lost(&format!("rebuilding it failed: {why}")))?;
            let twin = copy.id(&self[id].name).ok();
            let twin =
                twin.filter(|&twin| copy[twin].checksum == self[id].checksum).ok_or_else(|| {
                    lost("the clip's source has changed since; rescan, or call `refresh()`")
                })?;
            Ok::<_, Error>(read(&copy, twin).map_err(|error| (copy, error)))
        };
        match attempt(None)? {
            Ok(found) => Ok(found),
            Err((failed, _)) => attempt(Some(&failed))?.map_err(|(_, error)| error),
        }
    }
}
