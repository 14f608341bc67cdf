//! Random steps on the ledger alone, where holders' loads can interleave in any way.

use std::collections::{BTreeMap, BTreeSet};

use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use proptest::sample::Index;

use super::model::{Holder, Model, Verdict};
use crate::PAGE_BYTES;
use crate::ledger::{
    Admission, ClipKey, ClipRequest, Fill, Geometry, HolderId, Ledger, Priority, Request, bytes,
};

const SIZES: [u64; 10] = [1, 1, 2, 3, 3, 5, 8, 13, 21, 41];
const CAPACITY: u64 = 40;

#[derive(Clone, Debug)]
enum Step {
    Pin(BTreeSet<u32>, u64),
    Read(BTreeSet<u32>),
    View(u32),
    /// Claims a holder's clips, and seals them if the flag is set.
    Load(Index, bool),
    /// With loads unsealed, this is a failed load.
    Release(Index),
    BeginRelease(Index),
    Trim,
}

fn step() -> impl Strategy<Value = Step> {
    let clips = || btree_set(0..SIZES.len() as u32, 0..4);
    prop_oneof![
        4 => (clips(), 1..3u64).prop_map(|(clips, table)| Step::Pin(clips, table)),
        2 => clips().prop_map(Step::Read),
        2 => (0..SIZES.len() as u32).prop_map(Step::View),
        6 => (any::<Index>(), proptest::bool::weighted(0.8)).prop_map(|(which, seal)| Step::Load(which, seal)),
        6 => any::<Index>().prop_map(Step::Release),
        1 => any::<Index>().prop_map(Step::BeginRelease),
        1 => Just(Step::Trim),
    ]
}

fn key(id: u32) -> ClipKey {
    ClipKey { id, checksum: 0 }
}

struct Pair {
    ledger: Ledger,
    model: Model,
    ids: BTreeMap<usize, HolderId>,
    /// The holder that has claimed each unsealed clip.
    loaders: BTreeMap<u32, usize>,
}

impl Pair {
    fn apply(&mut self, name: usize, step: Step) {
        let names: Vec<usize> = self.model.holders.keys().copied().collect();
        match step {
            Step::Pin(clips, table) => {
                self.admit(name, Holder { priority: Priority::Pinned, clips, table })
            }
            Step::Read(clips) => {
                self.admit(name, Holder { priority: Priority::Transient, clips, table: 1 })
            }
            Step::View(clip) => self
                .admit(name, Holder { priority: Priority::Viewer, clips: [clip].into(), table: 0 }),
            Step::Trim => {
                self.ledger
                    .trim()
                    .into_iter()
                    .for_each(|slab| self.ledger.pool.set_mapped(slab, false));
                self.model.trim();
                assert_eq!(self.ledger.trim(), [0; 0]);
            }
            _ if names.is_empty() => {}
            Step::Load(which, seal) => self.load(*which.get(&names), seal),
            Step::Release(which) => {
                self.ledger.release(self.ids[which.get(&names)]);
                self.model.release(*which.get(&names));
            }
            Step::BeginRelease(which) => {
                self.ledger.set_priority(self.ids[which.get(&names)], Priority::Transient);
                self.model.holders.get_mut(which.get(&names)).unwrap().priority =
                    Priority::Transient;
            }
        }
        self.loaders.retain(|_, loader| self.model.holders.contains_key(loader));
    }

    fn admit(&mut self, name: usize, holder: Holder) {
        let request_of = |&id: &u32| ClipRequest { key: key(id), pages: SIZES[id as usize] as u32 };
        let clips: Vec<_> = holder.clips.iter().map(request_of).collect();
        let request = Request { owner: "", clips: &clips, table_pages: holder.table as u32 };
        let admission = match holder.priority {
            Priority::Pinned => Some(self.ledger.admit_pinned(&request)),
            priority => self.ledger.admit_if_room(&request, priority).map(Admission::Admitted),
        };
        let verdict = match admission {
            Some(Admission::Admitted(id)) => {
                self.ids.insert(name, id);
                Verdict::Admitted
            }
            Some(Admission::Wait) => Verdict::Wait,
            Some(Admission::Refused) | None => Verdict::Refused,
        };
        assert_eq!(verdict, self.model.admit(name, holder));
    }

    fn load(&mut self, name: usize, seal: bool) {
        for clip in self.model.holders[&name].clips.clone() {
            let expected = match self.loaders.get(&clip) {
                _ if self.model.loaded.contains(&clip) => Fill::Sealed,
                Some(loader) => Fill::Loading(self.ids[loader]),
                None => Fill::Reserved,
            };
            assert_eq!(self.ledger.claim(self.ids[&name], key(clip)), expected);
            if expected != Fill::Sealed && *self.loaders.entry(clip).or_insert(name) == name && seal
            {
                for slab in self.ledger.pool.unmapped_slabs(self.ledger.pages(key(clip))) {
                    self.ledger.pool.set_mapped(slab, true);
                }
                self.ledger.seal(key(clip));
                self.loaders.remove(&clip);
                self.model.loaded.insert(clip);
            }
        }
    }
}

proptest! {
    #[test]
    fn the_ledger_agrees_with_the_model_after_every_step(steps in vec(step(), 0..150)) {
        let geometry = Geometry::new(bytes(CAPACITY), 4 * PAGE_BYTES as u64).unwrap();
        let ledger = Ledger::new(geometry, String::new());
        let model = Model::new(CAPACITY, &SIZES);
        let mut pair = Pair { ledger, model, ids: BTreeMap::new(), loaders: BTreeMap::new() };
        for (name, step) in steps.into_iter().enumerate() {
            pair.apply(name, step);
            pair.model.assert_agrees(&pair.ledger);
        }
    }
}

#[test]
fn slabs_are_sized_to_the_budget() {
    let slabs = |budget, granularity| {
        Geometry::new(budget, granularity).map(|g| (bytes(g.pages), bytes(g.slab_pages)))
    };
    assert_eq!(slabs(1 << 20, 4096), Some((1 << 20, 64 << 10)));
    assert_eq!(slabs(5 << 20, 2 << 20), Some((4 << 20, 2 << 20)));
    assert_eq!(slabs(20 << 30, 2 << 20), Some((20 << 30, 32 << 20)));
    assert_eq!(slabs(1 << 20, 2 << 20), None);
}
