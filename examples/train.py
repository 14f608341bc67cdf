"""Trains a small tracking policy in MuJoCo, evaluates every clip, and links to the failures.

The policy is a linear residual on PD targets, and a force on the root helps it to balance. That
learns in seconds on one core. What it asks of motiondeck is what a full trainer would.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from typing import Any, Dict
from urllib.parse import quote

import numpy as np
from robot import Array, command_line, load_model, open_deck
from tracking_env import DT, Env

import motiondeck

State = Dict[str, Array]

# Seconds ahead: the pose to reach by the next step, and a look at what follows it.
WINDOW = np.array([DT, 4 * DT])
STEPS_PER_ITERATION = 50


class Policy:
    """Learns by regression to add to its targets whatever the robot fell short by."""

    def __init__(self, dofs: int) -> None:
        self.weights = np.zeros((3 * dofs + 7, dofs + 6))

    def observe(self, window: State) -> Array:
        velocity = np.concatenate([window["root_vel"], window["dof_vel"]], axis=-1)
        now, later = velocity[:, 0], velocity[:, 1]
        ones = np.ones((len(now), 1))
        return np.hstack([ones, window["dof_pos"][:, 0], 0.1 * now, 0.3 * (later - now)])

    def learn(self, seen: Array, shortfall: Array) -> None:
        ridge = 0.05 * len(seen) * np.eye(len(self.weights))
        self.weights += 0.6 * np.linalg.solve(seen.T @ seen + ridge, seen.T @ shortfall)


def row(state: State, index: Any) -> State:
    return {name: values[index] for name, values in state.items()}


def step(envs: list[Env], policy: Policy, window: State) -> tuple[Array, Array, Array]:
    """By environment: what the policy saw, each dof's shortfall, and the error in metres."""
    seen = policy.observe(window)
    residuals = seen @ policy.weights
    results = [env.step(row(window, (at, 0)), residuals[at]) for at, env in enumerate(envs)]
    shortfalls, errors = map(np.array, zip(*results))
    return seen, shortfalls, errors


def train(
    sampler: motiondeck.Sampler, envs: list[Env], policy: Policy, iterations: int, limit: float
) -> None:
    everyone = np.arange(len(envs))
    times, done = np.zeros(len(envs)), everyone
    for iteration in range(1, iterations + 1):
        steps = []
        for _ in range(STEPS_PER_ITERATION):
            _, times[done] = sampler.reset(done)
            starts = sampler.sample(times[done], env_ids=done, quat="wxyz")
            for at, env in enumerate(done):
                envs[env].reset(row(starts, at))

            steps.append(step(envs, policy, sampler.sample(times[:, None] + WINDOW, quat="wxyz")))
            times += DT
            failed = steps[-1][2] > limit
            sampler.report(everyone, times, failed)
            done = everyone[failed | (times >= sampler.durations)]

        seen, shortfalls, errors = map(np.concatenate, zip(*steps))
        policy.learn(seen, shortfalls)
        print(f"iteration {iteration}: {errors.mean():.3f} m, {np.sum(errors > limit)} failures")


@dataclass
class Rollout:
    """A whole clip as the policy played it, with a row after each step."""

    clip: int
    errors: list[float] = field(default_factory=list)
    poses: list[Array] = field(default_factory=list)


def evaluate(deck: motiondeck.Deck, envs: list[Env], policy: Policy) -> list[Rollout]:
    """Every clip once, in batches that fit in the budget."""
    rollouts: list[Rollout] = []
    for clips, pin in deck.batches(max_clips=len(envs), longest_first=True):
        batch = [Rollout(int(clip)) for clip in clips]
        starts = pin.sample(clips, np.zeros(len(clips)), quat="wxyz")
        for at, env in enumerate(envs[: len(clips)]):
            env.reset(row(starts, at))
        durations = np.maximum(deck.durations[clips], DT)
        for time in np.arange(0, durations[0], DT):
            # The longest come first, so the clips still playing are the first few.
            playing = int(np.sum(time < durations))
            window = pin.sample(clips[:playing], np.tile(time + WINDOW, (playing, 1)), quat="wxyz")
            _, _, errors = step(envs[:playing], policy, window)
            for rollout, env, error in zip(batch, envs, errors):
                rollout.errors.append(error)
                rollout.poses.append(env.pose())
        rollouts += batch
    print(
        f"evaluated {len(rollouts)} clips: {np.mean([np.mean(it.errors) for it in rollouts]):.3f} m"
    )
    return rollouts


def show_failures(deck: motiondeck.Deck, url: str, rollouts: list[Rollout], limit: float) -> None:
    rollouts = sorted(rollouts, key=lambda rollout: -max(rollout.errors))
    for rollout in rollouts:
        clip, too_far = rollout.clip, np.flatnonzero(np.array(rollout.errors) > limit)
        if len(too_far):
            frame = min(round((too_far[0] + 1) * DT * deck.fps[clip]), deck.num_frames[clip] - 1)
            print(f"failed: {url}/#clip={quote(deck.names[clip])}&frame={frame}")
    worst = rollouts[0]
    deck.log_rollout(worst.clip, DT, DT, *np.split(np.array(worst.poses), [3, 7], axis=1))
    print(f"the viewer shows the policy as a ghost beside {deck.names[worst.clip]}")


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--envs", type=int, default=16, help="robots simulated side by side")
    parser.add_argument("--iterations", type=int, default=20, help="of a simulated second each")
    parser.add_argument("--limit", type=float, default=0.1, help="metres of error that fail")
    parser.add_argument("--port", type=int, default=0, help="the viewer's (default: a free one)")
    options = parser.parse_args()

    with open_deck(options) as deck:
        url = deck.serve(port=options.port).url
        print(f"viewer: {url}", flush=True)
        model = load_model(options.robot, deck.skeleton())
        envs, policy = [Env(model) for _ in range(options.envs)], Policy(len(deck.dof_names))

        evaluate(deck, envs, policy)
        with deck.sampler(num_envs=len(envs), weights="adaptive", seed=0) as sampler:
            train(sampler, envs, policy, options.iterations, options.limit)
            hardest = int(np.argmax(sampler.probabilities))
            print(f"drawn most: {deck.names[hardest]}, {sampler.probabilities[hardest]:.0%}")
        show_failures(deck, url, evaluate(deck, envs, policy), options.limit)

        print("press Enter to close the viewer", flush=True)
        sys.stdin.readline()


if __name__ == "__main__":
    main()
