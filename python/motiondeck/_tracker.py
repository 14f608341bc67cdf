"""The reference side of a tracking step: targets before the policy acts, and errors after physics.

Both calls run on every simulation step, so they only hand the caller's arrays to the native half,
which does the checking.
"""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from motiondeck import _native
from motiondeck._arrays import framework_of, to_host
from motiondeck._call import Call, KeptArrays, State
from motiondeck._errors import QueryError
from motiondeck._sampler_arrays import ArraySpec, Frameworks

_ROBOT = "body_pos", "body_rot", "body_vel", "body_ang_vel", "dof_pos", "dof_vel"


class Tracker:
    """Compares simulated robots with their clips. `Sampler.tracker` and `Pin.tracker` make one.

    Each call returns the tracker's own float32 arrays, which the next call of its kind overwrites.
    The first `targets` makes them, in the framework and on the device of its `body_pos`. After
    that, a call with CUDA arrays queues one launch and does not wait, and can be captured in a
    graph. One thread at a time may use a tracker.
    """

    def __init__(
        self, pin: _native.Pin, anchor: object, origins: Any, future: Any, keywords: tuple[Any, ...]
    ) -> None:
        seconds = to_host(() if future is None else future, "future")
        if seconds.ndim != 1 or seconds.dtype.kind not in "fiu":
            raise QueryError(f"`future` is {future!r}; give a list of times in seconds")
        self._pin = pin
        self._core = _native.Tracker(pin, anchor, seconds.tolist(), keywords)
        self._target_names, self._error_inputs = self._core.returned()
        self._origins = origins
        self._envs = 0
        # The targets and the errors, from the first `targets` that succeeds.
        self._kept: tuple[KeptArrays, KeptArrays] | None = None
        # A sampler's record of the frameworks and streams that its resets are ordered with.
        self._frameworks: Frameworks | None = None

    def targets(
        self,
        times: Any = None,
        body_pos: Any = None,
        body_rot: Any = None,
        *,
        frames: Any = None,
        clips: Any = None,
        env_ids: Any = None,
        stream: Any = None,
    ) -> State:
        """The reference at `times`, in the world and as robots in these poses see it.

        The robot's arrays are float32 or float64, with any strides. On a GPU the host never sees
        the inputs, so a bad row is NaN and a later call raises.

        Args:
            times: [N] seconds from each clip's start, or one for every environment.
            body_pos: [N, J, 3]: the robot's tracked bodies in the world, or its `robot_bodies`.
            body_rot: [N, J, 4], likewise.
            frames: Integer frame numbers, in place of `times`.
            clips: On a pin, [N] ids or names, or one for every environment.
            env_ids: The environments to refresh, as ids, a boolean mask or a slice. The other
                arguments still cover all N. A row that was never refreshed is NaN.
            stream: As for `Pin.sample`.

        Raises:
            QueryError: A value, dtype, shape or device is wrong, or an environment has no clip.
            ReleasedError: The pin was released, or the sampler closed.
        """
        if (times is None) == (frames is None):
            raise QueryError("give either `times`, in seconds, or `frames=`, as integers")
        if body_pos is None or body_rot is None:
            raise QueryError("`targets` needs the robot's pose; give `body_pos` and `body_rot`")
        call = Call(self._pin, body_pos, stream)
        positions = call.input(body_pos, "body_pos")
        kept = self._kept or self._make_arrays(call, positions)
        if isinstance(env_ids, slice):
            env_ids = None if env_ids == slice(None) else range(self._envs)[env_ids]
        origins = None if self._origins is None else call.input(self._origins, "origins")
        inputs = (
            call.input(frames, "frames") if times is None else call.input(times, "times"),
            positions,
            call.input(body_rot, "body_rot"),
            None if clips is None else call.input(clips, "clips"),
            origins,
            None if env_ids is None else call.input(env_ids, "env_ids"),
        )
        kept[0].check()
        self._core.targets(inputs, times is None, call.stream)
        call.finish()
        if self._kept is None:
            self._kept = kept
            if self._origins is not None and framework_of(self._origins) is None:
                # A list cannot be read in place, so it is converted and copied only once.
                spec = ArraySpec(call.framework, call.gpu, body_pos)
                self._origins = spec.make(np.array(self._origins, np.float32), call.stream)
        if self._frameworks:
            self._frameworks.note_launch(self._pin, body_pos)
        return kept[0].written(self._target_names, inputs)

    def errors(
        self,
        *,
        body_pos: Any = None,
        body_rot: Any = None,
        body_vel: Any = None,
        body_ang_vel: Any = None,
        dof_pos: Any = None,
        dof_vel: Any = None,
        stream: Any = None,
    ) -> State:
        """How far the robots are from the last `targets`, which a reset does not change.

        It returns each wanted error whose array is given. `body_pos` gives `body_pos`,
        `anchored_pos` and `height`, and `body_rot` gives `body_rot`, `anchored_rot` and `tilt`.

        Raises:
            QueryError: A dtype, shape or device is wrong, or `targets` has not been called.
            ReleasedError: The pin was released, or the sampler closed.
        """
        if self._kept is None:
            raise QueryError(
                "`errors` compares the robot with the last targets, and there are none; call "
                "`targets` first"
            )
        given = body_pos, body_rot, body_vel, body_ang_vel, dof_pos, dof_vel
        call = Call(self._pin, next(filter(framework_of, given), None), stream)
        robot = [None if it is None else call.input(it, name) for name, it in zip(_ROBOT, given)]
        targets, errors = self._kept
        targets.check()
        errors.check()
        self._core.errors(robot, call.stream)
        call.finish()
        names = [name for name, at in self._error_inputs if given[at] is not None]
        return errors.written(names, robot)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a tracker cannot be copied or pickled; make one in each process")

    def __repr__(self) -> str:
        return f"<motiondeck.Tracker on {self._pin.device}>"

    def _make_arrays(self, call: Call, body_pos: Any) -> tuple[KeptArrays, KeptArrays]:
        self._envs, *shapes = self._core.shapes(body_pos)
        what = "a tracker's first `targets`, which makes its arrays,"
        targets, errors = (
            KeptArrays({name: np.full(shape, np.nan, np.float32) for name, shape in it}, call, what)
            for it in shapes
        )
        borrowed = [*targets.borrowed.values(), *errors.borrowed.values()]
        self._core.keep(self._envs, call.gpu, borrowed)
        return targets, errors
