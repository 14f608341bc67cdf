//! The crate's public interface, as a Rust trainer uses it.

use std::fs;
use std::path::Path;

use motiondeck::{
    Deck, Device, Error, Field, OpenOptions, Query, Sample, SampleOptions, SamplerOptions, Times,
};
use tempfile::TempDir;

const ASSETS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../assets");

fn open(clips: &Path, store: &TempDir, budget: u64) -> Result<Deck, Error> {
    let mut options = OpenOptions::default();
    options.robots.push(format!("{ASSETS}/humanoid.xml").into());
    options.fps = Some(30.0);
    options.store = Some(store.path().into());
    options.device = Device::Cpu;
    options.budget = Some(budget);
    Deck::open(&[clips], &options)
}

fn demo_clips() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../assets/clips"))
}

#[test]
fn a_pin_gives_the_files_own_numbers_and_outlives_its_deck_and_store() {
    let store = TempDir::new().unwrap();
    let deck = open(demo_clips(), &store, 1 << 20).unwrap();
    let walk = [deck.id("walk").unwrap()];
    assert_eq!(deck.warnings(), Vec::<String>::new());
    let pin = deck.pin(&walk).unwrap();
    assert_eq!(deck.clip(walk[0]).unwrap().pins, 1);
    deck.trim().unwrap();
    drop((deck, store));

    let text = fs::read_to_string(demo_clips().join("walk.csv")).unwrap();
    let row: Vec<f32> =
        text.lines().nth(45).unwrap().split(',').map(|cell| cell.parse().unwrap()).collect();
    let state =
        pin.sample(&Query::new(&walk, Times::Seconds(&[1.5])), &SampleOptions::default()).unwrap();
    let found = [Field::RootPos, Field::RootRot, Field::DofPos]
        .map(|field| state.get(field).unwrap())
        .concat();
    assert_eq!(found.len(), row.len());
    assert!(found.iter().zip(&row).all(|(found, expected)| (found - expected).abs() < 1e-4));
}

#[test]
fn a_sampler_plays_the_clips_that_it_is_given_and_resumes_on_them() {
    let store = TempDir::new().unwrap();
    let deck = open(demo_clips(), &store, 1 << 20).unwrap();
    let walk = deck.id("walk").unwrap();
    let mut options = SamplerOptions::default();
    options.start_prob = 1.0;
    let sampler = deck.sampler(2, &options).unwrap();
    assert_eq!(sampler.reset(&[0]).unwrap()[0].start, 0.0);
    assert_eq!(sampler.reset_to(&[1], Some(&[walk]), Some(&[1.5])).unwrap()[0].start, 1.5);

    let resumed = deck.sampler(2, &options).unwrap();
    resumed.load(&sampler.save().unwrap()).unwrap();
    let mut state = Sample::default();
    let query = Query::new(&[1], Times::Seconds(&[1.5]));
    resumed.sample_into(&query, &SampleOptions::default(), &mut state).unwrap();
    let text = fs::read_to_string(demo_clips().join("walk.csv")).unwrap();
    let row: Vec<f32> =
        text.lines().nth(45).unwrap().split(',').map(|cell| cell.parse().unwrap()).collect();
    assert!((state.get(Field::RootPos).unwrap()[0] - row[0]).abs() < 1e-4);
    assert_eq!(deck.dof_names(walk).unwrap().len(), row.len() - 7);
    assert_eq!(3 * deck.body_names(walk).unwrap().len(), state.get(Field::BodyPos).unwrap().len());
}

#[test]
fn each_kind_of_mistake_has_its_own_error() {
    let store = TempDir::new().unwrap();
    assert!(matches!(
        open(&store.path().join("nowhere"), &store, 1 << 20),
        Err(Error::Format { .. })
    ));
    assert!(matches!(open(demo_clips(), &store, 100), Err(Error::Budget { .. })));

    let deck = open(demo_clips(), &store, 64 << 10).unwrap();
    assert!(matches!(deck.id("moonwalk"), Err(Error::NotFound { .. })));
    assert!(matches!(deck.pin(&Vec::from_iter(0..deck.len() as u32)), Err(Error::Budget { .. })));
    let unpinned = Query::new(&[1], Times::Frames(&[0]));
    let refused = deck.pin(&[0]).unwrap().sample(&unpinned, &SampleOptions::default());
    assert!(matches!(refused, Err(Error::Query { .. })));
}

#[test]
fn decks_opened_at_once_share_one_store() {
    let store = TempDir::new().unwrap();
    let hashes = std::thread::scope(|scope| {
        let hash = || open(demo_clips(), &store, 1 << 20).unwrap().hash();
        [(); 4].map(|()| scope.spawn(hash)).map(|thread| thread.join().unwrap())
    });
    assert!(hashes.iter().all(|hash| *hash == hashes[0]));
    let files = fs::read_dir(store.path()).unwrap().map(|entry| entry.unwrap().path());
    assert_eq!(files.filter(|path| path.extension().unwrap() != "lock").count(), 1);
}
