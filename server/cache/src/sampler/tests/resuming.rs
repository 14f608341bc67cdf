//! Saved states.

use motiondeck_shared::error::Limit;
use proptest::prelude::*;

use super::*;

/// One step of a trainer that uses everything. Gives all that it saw.
fn step(sampler: &Sampler, step: u32) -> (Vec<Draw>, Vec<Option<u32>>, Vec<f64>) {
    let envs = [step % 6, (step * step + 1) % 5];
    let envs = &envs[..if envs[0] == envs[1] { 1 } else { 2 }];
    let failed = [step.is_multiple_of(3), false];
    sampler.report(envs, &[(step % 7) as f64; 2][..envs.len()], &failed[..envs.len()]).unwrap();
    let clips = step.is_multiple_of(5).then(|| [1, 2][..envs.len()].into());
    let draws =
        sampler.reset_with(&Reset { envs: envs.into(), clips, ..Reset::default() }, None).unwrap();
    let windows = sampler.propose_windows(3, &[0.0, -0.1], None).unwrap();
    let seen = (draws, windows.pin.clips_at(&windows.rows), windows.times.clone());
    assert!(sampler.commit_windows(windows).unwrap());
    seen
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(16))]

    #[test]
    fn a_run_resumes_exactly_wherever_it_is_cut(cut in 0..40u32, seed: u64, lookahead in 0..9usize) {
        let dataset = lasting(&[2, 7, 3, 0, 11]);
        let options = SamplerOptions { lookahead: Some(lookahead), ..SamplerOptions::default() };
        let weights = Weights::Adaptive;
        let original = sampler(&dataset, 6, &SamplerOptions { seed, weights, ..options.clone() });
        (0..cut).for_each(|n| drop(step(&original, n)));

        let resumed = sampler(&dataset, 6, &options);
        (0..9).for_each(|n| drop(step(&resumed, n)));
        let notes = resumed.load(&original.save().unwrap()).unwrap();
        prop_assert_eq!(notes.len(), 1 + usize::from(seed != 0), "{:?}", notes);
        prop_assert_eq!(resumed.clips(), original.clips());
        for n in cut..60 {
            prop_assert_eq!(step(&resumed, n), step(&original, n));
        }
        prop_assert_eq!(resumed.save().unwrap(), original.save().unwrap());
    }
}

#[test]
fn a_damaged_state_is_refused_or_means_the_same() {
    let sampler = sampler(&lasting(&[2, 7, 3]), 6, &adaptive());
    (0..9).for_each(|n| drop(step(&sampler, n)));
    let saved = sampler.save().unwrap();
    for at in 0..saved.len() {
        assert!(sampler.load(&saved[..at]).is_err(), "cut at {at}");
        let mut flipped = saved.clone();
        flipped[at] ^= 1 << (at % 8);
        let _ = sampler.load(&flipped);
        assert_eq!(sampler.save().unwrap(), saved, "flipped at {at}");
    }
}

#[test]
fn a_state_too_large_for_the_budget_changes_nothing() {
    let dataset = lasting(&[20; 64]);
    let large = sampler(&dataset, 8, &SamplerOptions::default());
    reset_all(&large).unwrap();
    let small = sampler_in(cache(4), &dataset, 8, &SamplerOptions::default()).unwrap();
    force(&small, &[0], &[5]).unwrap();
    let before = small.save().unwrap();
    assert!(matches!(
        small.load(&large.save().unwrap()),
        Err(crate::Error::Budget(_, Limit::Budget))
    ));
    assert_eq!(small.save().unwrap(), before);
    assert_plays(&small, &dataset, &[5]);
}

#[test]
fn no_rank_repeats_a_draw_over_a_chain_of_resumes_from_rank_zero() {
    let dataset = lasting(&[1]).repeated(&[0], 1000).map(Arc::new).unwrap();
    let mut checkpoint = None::<Vec<u8>>;
    let mut seen = std::collections::HashSet::new();
    for world in [3, 2, 4, 4] {
        let run = |rank| {
            let sampler = sampler(&dataset, 8, &SamplerOptions { rank, ..Default::default() });
            checkpoint.iter().for_each(|saved| drop(sampler.load(saved).unwrap()));
            for draw in (0..4).flat_map(|_| reset_all(&sampler).unwrap()) {
                assert!(seen.insert((draw.clip, draw.start.to_bits())), "{draw:?} came twice");
            }
            sampler.save().unwrap()
        };
        checkpoint = (0..world).map(run).collect::<Vec<_>>().into_iter().next();
    }
}
