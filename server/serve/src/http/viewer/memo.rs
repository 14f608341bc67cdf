//! Something worked out from a dataset, kept for as long as that is the deck's.

use std::sync::{Arc, Mutex, PoisonError};

use motiondeck_cache::Dataset;

pub struct Memo<T>(Mutex<Option<(Arc<Dataset>, Arc<T>)>>);

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T> Memo<T> {
    pub fn of(&self, dataset: &Arc<Dataset>, make: impl FnOnce() -> T) -> Arc<T> {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        kept.take_if(|(of, _)| !Arc::ptr_eq(of, dataset));
        Arc::clone(&kept.get_or_insert_with(|| (Arc::clone(dataset), Arc::new(make()))).1)
    }
}
