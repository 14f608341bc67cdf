//! What the sampler holds, and what it does when it cannot.

use std::time::{Duration, Instant};

use super::*;
use crate::tests::fixtures::{dataset, dataset_of_pages};
use crate::{CacheBackend, Error};

fn without_lookahead() -> SamplerOptions {
    SamplerOptions { lookahead: Some(0), ..SamplerOptions::default() }
}

#[test]
fn a_failed_load_costs_no_draw_and_no_environment_its_clip() {
    let (dataset, source) = dataset_of_pages(&[4; 500]);
    let (truth, _) = dataset_of_pages(&[4; 500]);
    let twin = sampler(&truth, 2, &without_lookahead());
    let [first, second] = [(); 2].map(|()| reset_all(&twin).unwrap());

    // The old clips have to go before the new ones can load.
    let sampler = sampler_in(cache(9), &dataset, 2, &without_lookahead()).unwrap();
    assert_eq!(reset_all(&sampler).unwrap(), first);
    source.break_once(second[1].clip);
    let refusal = reset_all(&sampler).unwrap_err().to_string();
    assert!(refusal.contains(&dataset[second[1].clip].name), "{refusal}");
    assert_plays(&sampler, &truth, &clips_of(&first));
    assert_eq!(reset_all(&sampler).unwrap(), second);
    assert_plays(&sampler, &truth, &clips_of(&second));
}

#[test]
fn clips_load_ahead_so_that_a_reset_does_not_stall() {
    let (dataset, _) = dataset_of_pages(&[2; 300]);
    let twin = sampler(&dataset, 8, &without_lookahead());
    let cache = cache(ROOMY);
    let options = SamplerOptions::default();
    let sampler = sampler_in(cache.clone(), &dataset, 8, &options).unwrap();
    for _ in 0..5 {
        let next = reset_all(&twin).unwrap();
        let began = Instant::now();
        while !next.iter().all(|draw| cache.locate(&dataset, draw.clip).unwrap().resident) {
            assert!(began.elapsed() < Duration::from_secs(60), "nothing loads ahead");
            std::thread::sleep(Duration::from_millis(1));
        }
        assert_eq!(reset_all(&sampler).unwrap(), next);
    }
    assert_eq!((sampler.stats().unwrap().stalls, twin.stats().unwrap().stalls), (0, 5));
    drop(sampler);
    assert_eq!(cache.accounts().held_bytes, 0);
}

#[test]
fn clips_of_two_skeletons_never_share_a_sampler() {
    let (dataset, _) = dataset(vec![skeleton(4, 0), skeleton(5, 1)], &[(0, 9), (1, 9), (1, 9)]);
    let mixed = sampler_in(cache(ROOMY), &dataset, 4, &SamplerOptions::default());
    assert!(mixed.err().unwrap().to_string().contains("zero for the other skeletons"));

    let weights = Weights::Given(vec![0.0, 1.0, 1.0]);
    let sampler = sampler(&dataset, 4, &SamplerOptions { weights, ..Default::default() });
    let clips = clips_of(&reset_all(&sampler).unwrap());
    assert_plays(&sampler, &dataset, &clips);
    assert!(matches!(force(&sampler, &[0], &[0]), Err(Error::Query(_))));
    assert!(sampler.set_weights(Weights::Given(vec![1.0, 0.0, 0.0])).is_err());
    assert_eq!(sampler.probabilities().unwrap(), [0.0, 0.5, 0.5]);
}

#[test]
fn the_pool_turns_over_at_its_rate_oldest_first() {
    let dataset = lasting(&[1]).repeated(&[0], 100_000).map(Arc::new).unwrap();
    let mut options = SamplerOptions { pool_size: Some(8), ..Default::default() };
    options.pool_turnover = 0.3;
    let sampler = sampler(&dataset, 1, &options);
    let pool = || {
        let windows = sampler.propose_windows(1, &[0.0], None).unwrap();
        let clips = windows.pin.rows();
        assert!(sampler.commit_windows(windows).unwrap());
        clips
    };
    let mut before = pool();
    for expected in [[0, 1, 2], [3, 4, 5], [0, 6, 7], [1, 2, 3]] {
        let now = pool();
        assert_eq!((0..8).filter(|&row| now[row] != before[row]).collect::<Vec<_>>(), expected);
        before = now;
    }
}

#[test]
fn windows_are_void_if_another_draw_comes_before_their_commit() {
    let dataset = lasting(&[1, 2, 3, 4]);
    let [sampler, twin] = [(); 2].map(|()| sampler(&dataset, 1, &SamplerOptions::default()));
    let draw =
        |sampler: &Sampler| sampler.draw(5, &[0.0, -0.1], &SampleOptions::default()).unwrap();
    let overtaken = sampler.propose_windows(5, &[0.0], None).unwrap();
    assert_eq!(draw(&sampler), draw(&twin));
    assert!(!sampler.commit_windows(overtaken).unwrap());
    assert_eq!(draw(&sampler), draw(&twin));
    assert_eq!(sampler.stats().unwrap().windows, 10);
}
