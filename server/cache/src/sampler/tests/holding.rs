//! What the sampler holds, and what it does when it cannot.

use std::time::{Duration, Instant};

use super::*;
use crate::Error;
use crate::tests::fixtures::{dataset, dataset_of_pages};

fn without_lookahead() -> SamplerOptions {
    SamplerOptions { lookahead: Some(0), ..SamplerOptions::default() }
}

#[test]
fn a_failed_load_costs_no_draw_and_no_environment_its_clip() {
    let (dataset, source) = dataset_of_pages(&[4; 500]);
    let (truth, _) = dataset_of_pages(&[4; 500]);
    let mut twin = sampler(&truth, 2, &without_lookahead());
    let [first, second] = [(); 2].map(|()| reset_all(&mut twin).unwrap());

    // The old clips have to go before the new ones can load.
    let mut sampler = Sampler::new(cache(9), &dataset, 2, &without_lookahead(), "test").unwrap();
    assert_eq!(reset_all(&mut sampler).unwrap(), first);
    source.break_once(second[1].clip);
    let refusal = reset_all(&mut sampler).unwrap_err().to_string();
    assert!(refusal.contains(&dataset[second[1].clip].name), "{refusal}");
    assert_plays(sampler.roster(), &truth, &clips_of(&first));
    assert_eq!(reset_all(&mut sampler).unwrap(), second);
    assert_plays(sampler.roster(), &truth, &clips_of(&second));
}

#[test]
fn clips_load_ahead_so_that_a_reset_does_not_stall() {
    let (dataset, _) = dataset_of_pages(&[2; 300]);
    let mut twin = sampler(&dataset, 8, &without_lookahead());
    let cache = cache(ROOMY);
    let options = SamplerOptions::default();
    let mut sampler = Sampler::new(cache.clone(), &dataset, 8, &options, "test").unwrap();
    for _ in 0..5 {
        let next = reset_all(&mut twin).unwrap();
        let began = Instant::now();
        while !next.iter().all(|draw| cache.backend().locate(&dataset, draw.clip).unwrap().resident)
        {
            assert!(began.elapsed() < Duration::from_secs(60), "nothing loads ahead");
            std::thread::sleep(Duration::from_millis(1));
        }
        assert_eq!(reset_all(&mut sampler).unwrap(), next);
    }
    assert_eq!((sampler.stats().stalls, twin.stats().stalls), (0, 5));
    drop(sampler);
    assert_eq!(cache.backend().report().unwrap().0.held_bytes, 0);
}

#[test]
fn clips_of_two_skeletons_never_share_a_sampler() {
    let (dataset, _) = dataset(vec![skeleton(4, 0), skeleton(5, 1)], &[(0, 9), (1, 9), (1, 9)]);
    let mixed = Sampler::new(cache(ROOMY), &dataset, 4, &SamplerOptions::default(), "test");
    assert!(mixed.err().unwrap().to_string().contains("zero for the other skeletons"));

    let weights = Weights::Given(vec![0.0, 1.0, 1.0]);
    let mut sampler = sampler(&dataset, 4, &SamplerOptions { weights, ..Default::default() });
    let clips = clips_of(&reset_all(&mut sampler).unwrap());
    assert_plays(sampler.roster(), &dataset, &clips);
    assert!(matches!(sampler.reset(&[0], Some(&[0]), None), Err(Error::Query(_))));
    assert!(sampler.set_weights(Weights::Given(vec![1.0, 0.0, 0.0])).is_err());
    assert_eq!(sampler.probabilities(), [0.0, 0.5, 0.5]);
}

#[test]
fn the_pool_turns_over_at_its_rate_oldest_first() {
    let dataset = lasting(&[1]).repeated(&[0], 100_000).map(Arc::new).unwrap();
    let options = SamplerOptions { pool_size: Some(8), pool_turnover: 0.3, ..Default::default() };
    let mut sampler = sampler(&dataset, 1, &options);
    let mut pool = || sampler.windows(Windows::reserve(1, vec![0.0]).unwrap()).unwrap().0.rows();
    let mut before = pool();
    for expected in [[0, 1, 2], [3, 4, 5], [0, 6, 7], [1, 2, 3]] {
        let now = pool();
        assert_eq!((0..8).filter(|&row| now[row] != before[row]).collect::<Vec<_>>(), expected);
        before = now;
    }
}
