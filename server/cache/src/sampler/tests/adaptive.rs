//! Weights that follow failures.

use super::*;

/// Runs episodes of a policy that fails at `fails_at(clip, episode)` seconds, if it gets there.
fn train(sampler: &Sampler, rounds: usize, fails_at: impl Fn(u32, usize) -> Option<f64>) {
    let envs = every_env(sampler);
    for round in 0..rounds {
        let outcome =
            |(env, draw): (usize, &Draw)| match fails_at(draw.clip, round * envs.len() + env)
                .filter(|&at| at >= draw.start)
            {
                Some(time) => (time, true),
                None => (f64::MAX, false),
            };
        let draws = reset_all(sampler).unwrap();
        let (times, failed): (Vec<f64>, Vec<bool>) = draws.iter().enumerate().map(outcome).unzip();
        sampler.report(&envs, &times, &failed).unwrap();
    }
}

#[test]
fn clips_that_fail_alike_weigh_alike_however_often_each_was_tried() {
    let sampler = sampler(&lasting(&[1, 1]), 1, &adaptive());
    for (clip, episodes) in [(0, 6000), (1, 200)] {
        for episode in 0..episodes {
            let reset = Reset {
                envs: vec![0],
                clips: Some(vec![clip]),
                starts: Some(vec![0.0]),
                ..Reset::default()
            };
            sampler.reset_with(&reset, None).unwrap();
            sampler.report(&[0], &[0.5], &[episode % 4 == 3]).unwrap();
        }
    }
    assert!(
        (sampler.probabilities().unwrap()[0] - 0.5).abs() < 0.005,
        "{:?}",
        sampler.probabilities().unwrap()
    );
}

#[test]
fn weight_follows_the_failures_and_leaves_the_floor() {
    let sampler = sampler(&lasting(&[3; 10]), 50, &adaptive_with(|options| options.floor = 0.2));
    for hard in [7, 2] {
        train(&sampler, 600, |clip, _| (clip == hard).then_some(2.5));
        for (clip, chance) in (0..).zip(sampler.probabilities().unwrap()) {
            let expected = 0.2 / 10.0 + if clip == hard { 0.8 } else { 0.0 };
            assert!((chance - expected).abs() < 0.005, "clip {clip}: {chance}");
        }
    }
}

#[test]
fn starts_lead_into_the_bin_that_fails() {
    let options = adaptive_with(|rules| {
        rules.lead_in = 1.5;
        rules.bin_seconds = 2.0;
    });
    let sampler = sampler(&lasting(&[20]), 100, &options);
    train(&sampler, 200, |_, _| Some(12.7));
    let starts = (0..100).flat_map(|_| reset_all(&sampler).unwrap()).map(|draw| draw.start);
    let share = starts.filter(|start| (10.5..12.5).contains(start)).count() as f64 / 1e4;
    assert!((share - (0.9 + 0.1 * 2.0 / 20.0)).abs() < 0.015, "{share}");
}

#[test]
fn reporting_every_step_counts_as_reporting_the_last() {
    let run = |every_step: bool| {
        let sampler = sampler(&lasting(&[5, 9]), 1, &adaptive());
        for episode in 0..40 {
            let start = sampler.reset(&[0]).unwrap()[0].start;
            let steps = if every_step { 1..=30 } else { 30..=30 };
            for step in steps {
                let failed = step == 30 && episode % 3 == 0;
                sampler.report(&[0], &[start + 0.1 * step as f64], &[failed]).unwrap();
            }
        }
        sampler.save().unwrap()
    };
    assert_eq!(run(true), run(false));
}

#[test]
fn a_looping_clip_fails_within_its_lap() {
    let looping = |mut motion: motiondeck_shared::motion::Motion, id| {
        motion.fps = 10.0;
        motion.looping = id == 1;
        motion
    };
    let (dataset, _) =
        dataset_with(Default::default(), vec![skeleton(4, 0)], &[(0, 41); 2], looping);
    let deck = FixedDeck(dataset, Arc::default());
    let pins = Pins::new(cache(ROOMY));
    let sampler = Sampler::new(Box::new(deck.clone()), pins, 2, &adaptive()).unwrap();
    force(&sampler, &[0, 1], &[0, 1]).unwrap();
    sampler.report(&[0, 1], &[9.5; 2], &[true; 2]).unwrap();
    let failures = deck.1.lock().unwrap();
    assert!(failures.iter().map(|failure| (failure.clip, failure.time)).eq([(0, 4.0), (1, 1.5)]));
}

#[test]
fn a_refused_report_counts_nothing() {
    let sampler = sampler(&lasting(&[5, 9]), 2, &adaptive());
    reset_all(&sampler).unwrap();
    let before = sampler.save().unwrap();
    assert!(sampler.report(&[0, 1], &[1.0, f64::NAN], &[true; 2]).is_err());
    assert!(sampler.report(&[0, 2], &[1.0; 2], &[true; 2]).is_err());
    assert!(sampler.report(&[0, 1], &[1.0; 2], &[true]).is_err());
    assert_eq!(sampler.save().unwrap(), before);
}

fn merge(ranks: &[Sampler]) {
    let told =
        ranks.iter().enumerate().map(|(rank, sampler)| sampler.bin_counts(rank == 0).unwrap());
    let add = |a: Vec<[u32; 3]>, b: Vec<[u32; 3]>| {
        a.iter().zip(b).map(|(a, b)| std::array::from_fn(|at| a[at] + b[at])).collect()
    };
    let sum = told.reduce(add).unwrap();
    ranks.iter().for_each(|sampler| sampler.merge(&sum).unwrap());
}

#[test]
fn merging_counts_each_attempt_once_even_from_a_shared_checkpoint() {
    let dataset = lasting(&[1, 1, 1]);
    let rank = |rank| {
        sampler(
            &dataset,
            1,
            &SamplerOptions { rank, ..adaptive_with(|options| options.floor = 0.0) },
        )
    };
    let fail = |sampler: &Sampler, clip| {
        force(sampler, &[0], &[clip]).unwrap();
        sampler.report(&[0], &[0.5], &[true]).unwrap();
    };
    let ranks = [0, 1, 2].map(rank);
    fail(&ranks[0], 0);
    let checkpoint = ranks[0].save().unwrap();
    ranks.iter().for_each(|sampler| drop(sampler.load(&checkpoint).unwrap()));
    fail(&ranks[1], 1);
    fail(&ranks[2], 1);
    merge(&ranks);
    merge(&ranks);

    // The prior is one attempt at a rate of 1/32.
    let rates = [1.0, 2.0, 0.0].map(|failures| (1.0 / 32.0 + failures) / (1.0 + failures));
    for sampler in &ranks {
        assert_eq!(sampler.probabilities().unwrap(), ranks[0].probabilities().unwrap());
        for (found, rate) in sampler.probabilities().unwrap().iter().zip(rates) {
            assert!((found - rate / rates.iter().sum::<f64>()).abs() < 1e-4);
        }
    }
}
