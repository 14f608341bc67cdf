//! For tests: every running total, counted again from nothing.

use super::{Fill, Ledger};

impl Ledger {
    /// Panics if any invariant is broken.
    pub fn recount(&self) {
        for (key, entry) in &self.entries {
            let holders =
                self.holders.values().filter(|holder| holder.clips().any(|it| it == *key));
            assert_eq!(entry.holds as usize, holders.count());
            assert_eq!(self.idle.contains(key), entry.holds == 0);
            match entry.fill {
                Fill::Sealed => {}
                Fill::Reserved => assert!(entry.holds > 0),
                Fill::Loading(loader) => assert!(self.holders[&loader].admitted.contains(key)),
            }
        }
        for holder in self.holders.values() {
            let clip_pages: usize = holder.clips().map(|key| self.pages(key).len()).sum();
            assert_eq!(holder.pages, (clip_pages + holder.table.len()) as u64);
        }
        let idle_pages: usize = self.idle.iter().map(|(&key, ())| self.pages(key).len()).sum();
        assert_eq!(self.idle_pages, idle_pages as u64);

        let clips = self.entries.values().flat_map(|entry| &entry.pages);
        let tables = self.holders.values().flat_map(|holder| &holder.table);
        self.pool.recount(clips.chain(tables).copied().collect());
    }

    /// The ids of the unheld clips, next victim first.
    #[cfg(not(feature = "shuttle"))]
    pub fn eviction_order(&self) -> Vec<u32> {
        self.idle.iter().rev().map(|(key, ())| key.id).collect()
    }
}
