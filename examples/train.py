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
from tracking_env import DT, Env, bodies

import motiondeck

State = Dict[str, Array]

# Every body is tracked. Beside the pose to reach, the policy gets a look at what follows it.
TRACKING: dict[str, Any] = {"quat": "wxyz", "future": [3 * DT]}
STEPS_PER_ITERATION = 50


class Policy:
    """Learns by regression to add to its targets whatever the robot fell short by."""

    def __init__(self, dofs: int) -> None:
        self.weights = np.zeros((3 * dofs + 4, dofs + 6))

    def observe(self, target: State) -> Array:
        velocity = np.hstack([target["body_vel"][:, 0], target["dof_vel"]])
        change = target["future_dof_vel"][:, 0] - target["dof_vel"]
        ones = np.ones((len(velocity), 1))
        return np.hstack([ones, target["dof_pos"], 0.1 * velocity, 0.3 * change])

    def learn(self, seen: Array, shortfall: Array) -> None:
        ridge = 0.05 * len(seen) * np.eye(len(self.weights))
        self.weights += 0.6 * np.linalg.solve(seen.T @ seen + ridge, seen.T @ shortfall)


def row(state: State, index: Any) -> State:
    return {name: values[index] for name, values in state.items()}


def place(envs: list[Env], starts: State) -> None:
    for at, env in enumerate(envs):
        env.reset(row(starts, at))


def step(
    tracker: motiondeck.Tracker, envs: list[Env], policy: Policy, times: Any, clips: Any = None
) -> tuple[Array, Array, Array]:
    """Moves the robots on to `times`.

    Returns, by environment: what the policy saw, each dof's shortfall, and the error in metres.
    """
    target = tracker.targets(times, *bodies(envs), clips=clips)
    seen = policy.observe(target)
    residuals = seen @ policy.weights
    shortfalls = [env.step(row(target, at), residuals[at]) for at, env in enumerate(envs)]
    error = tracker.errors(body_pos=bodies(envs)[0])
    return seen, np.array(shortfalls), error["body_pos"].mean(axis=1)


def train(
    sampler: motiondeck.Sampler, envs: list[Env], policy: Policy, iterations: int, limit: float
) -> None:
    tracker = sampler.tracker(**TRACKING)
    everyone = np.arange(len(envs))
    times = np.zeros(len(envs))
    done = everyone
    for iteration in range(1, iterations + 1):
        steps = []
        for _ in range(STEPS_PER_ITERATION):
            _, times[done] = sampler.reset(done)
            place([envs[at] for at in done], sampler.sample(times[done], done, quat="wxyz"))

            times += DT
            steps.append(step(tracker, envs, policy, times))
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
    """Scores every clip once, in batches that fit in the budget."""
    evaluator = deck.evaluator("phc", dt=DT)
    rollouts: list[Rollout] = []
    for clips, pin in deck.batches(max_clips=len(envs), longest_first=True):
        tracker = pin.tracker(**TRACKING)
        robots = envs[: len(clips)]
        batch = [Rollout(int(clip)) for clip in clips]
        place(robots, pin.sample(clips, np.zeros(len(clips)), quat="wxyz"))
        evaluator.record(pin, clips, 0.0, *bodies(robots), quat="wxyz")
        for time in DT * np.arange(1, deck.durations[clips[0]] // DT + 2):
            _, _, errors = step(tracker, robots, policy, time, clips)
            # The evaluator leaves out the rows that are past their clip's end.
            evaluator.record(pin, clips, time, *bodies(robots), quat="wxyz")
            for rollout, env, error in zip(batch, robots, errors):
                if time - DT <= deck.durations[rollout.clip]:
                    rollout.errors.append(error)
                    rollout.poses.append(env.pose())
        rollouts += batch

    score = evaluator.summary()["phc"]
    print(
        f"evaluated {len(rollouts)} clips by PHC's protocol at {1 / score['dt']:.0f} Hz: "
        f"{score['success_rate']:.0%} succeed, mpjpe_g is {score['all']['mpjpe_g']:.1f} mm"
    )
    return rollouts


def show_failures(deck: motiondeck.Deck, url: str, rollouts: list[Rollout], limit: float) -> None:
    rollouts = sorted(rollouts, key=lambda rollout: -max(rollout.errors))
    for rollout in rollouts:
        clip = rollout.clip
        too_far = np.flatnonzero(np.array(rollout.errors) > limit)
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
        envs = [Env(model) for _ in range(options.envs)]
        policy = Policy(len(deck.dof_names))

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
