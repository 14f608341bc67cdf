//! What adding a clip costs, by a count of allocated bytes. This file has one test, since the count
//! covers the whole process.

#![expect(unsafe_code, reason = "an allocator that counts")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use motiondeck::{Deck, Device, Motion, OpenOptions};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../cache/fixtures/v1_joints.deck");

static ALLOCATED: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn adding_and_pinning_a_clip_allocates_no_more_among_thousands() {
    let mut options = OpenOptions::default();
    options.device = Device::Cpu;
    let deck = Deck::open(&[FIXTURE], &options).unwrap();
    let motion = Motion {
        fps: 30.0,
        root_pos: vec![Default::default(); 2],
        root_rot: vec![Default::default(); 2],
        dof_pos: vec![0.0; 2 * deck.dataset().skeleton_of(0).unwrap().dof_count()],
        ..Motion::default()
    };
    let add_and_pin = |number: u32| {
        let before = ALLOCATED.load(Relaxed);
        deck.pin(&[deck.add(&format!("made{number}"), &motion).unwrap()]).unwrap();
        ALLOCATED.load(Relaxed) - before
    };
    let costs: Vec<usize> = (0..5000).map(add_and_pin).collect();
    // The least of a hundred leaves out the calls in which a table of the cache happens to grow.
    let early = costs[100..200].iter().min().unwrap();
    let late = costs[4900..].iter().min().unwrap();
    assert!(*late < 2 * early, "{early} bytes among 100 clips, and {late} among 5,000");
}
