//! A server's cache as a [`Keeper`], so that pins and samplers work as they do on their own.

use std::sync::Arc;

use motiondeck_cache::{Dataset, Keeper, Residency, Result, RowTenure, Tenure, Wishlist};
use motiondeck_shared::report::{CacheStats, HolderStats};

use super::Client;
use super::lease::Lease;
use super::rows::{Charter, Rows};
use crate::attached::protocol::Request;

pub struct Attached(pub Arc<Client>);

impl Keeper for Attached {
    fn device(&self) -> String {
        self.0.seat.device()
    }

    fn hold_clips(
        &self,
        dataset: &Arc<Dataset>,
        wishlist: &Wishlist,
        owner: &str,
    ) -> Result<Box<dyn Tenure>> {
        let edition = self.0.edition(dataset);
        let request = || Request::HoldClips {
            edition: edition.clone(),
            clips: wishlist.ids(),
            owner: owner.into(),
        };
        Ok(Box::new(Lease::new(self.0.link()?, request)?))
    }

    fn hold_rows(
        &self,
        dataset: &Arc<Dataset>,
        skeleton: u32,
        rows: u32,
        owner: &str,
    ) -> Result<Box<dyn RowTenure>> {
        let charter = Charter { client: Arc::clone(&self.0), skeleton, rows, owner: owner.into() };
        Ok(Box::new(Rows::new(charter, dataset)?))
    }

    fn report(&self) -> Result<(CacheStats, Vec<HolderStats>)> {
        let (mut cache, holders): (CacheStats, _) = self.0.link()?.call(Request::Report)?;
        cache.device = self.device();
        Ok((cache, holders))
    }

    fn locate(&self, dataset: &Arc<Dataset>, clip: u32) -> Result<Residency> {
        let request = Request::Locate { edition: self.0.edition(dataset), clip };
        let (resident, holds) = self.0.link()?.call(request)?;
        Ok(Residency { resident, holds })
    }

    fn trim(&self) -> Result<()> {
        Ok(self.0.link()?.call(Request::Trim)?)
    }
}
