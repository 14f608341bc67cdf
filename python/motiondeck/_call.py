"""A call's arrays on their way to the native half, and results that are kept from call to call."""

from __future__ import annotations

from typing import Any, Dict, Iterable

import numpy as np
from numpy.typing import NDArray

from motiondeck import _native
from motiondeck._arrays import DLPACK, NUMPY, Framework, framework_of, stream_handle, to_host
from motiondeck._errors import QueryError

State = Dict[str, Any]


class Call:
    """The arrays of one call on their way to the native half.

    `like` is the array that decides the call's device and the framework of its results.
    """

    __slots__ = ("core", "framework", "frameworks", "gpu", "like", "stream")

    def __init__(self, core: _native.Pin, like: Any, stream: Any) -> None:
        self.core = core
        self.like = like
        self.framework = framework = framework_of(like) or NUMPY
        self.frameworks = {framework}
        self.gpu = gpu = framework.gpu(like)
        if gpu is not None:
            stream = framework.current_stream(gpu) if stream is None else stream_handle(stream)
        elif stream is not None:
            raise QueryError(
                "`stream` is for arrays on a GPU, and these are on the host; leave it out"
            )
        self.stream: Any = stream

    def input(self, value: Any, name: str) -> Any:
        """What the native half reads an array, a list or a number through."""
        framework = framework_of(value)
        if framework is NUMPY and value.dtype.kind not in "OU":
            return value
        if framework is None or framework is NUMPY:
            value = self._from_python(value, name)
            # One value for every row travels in the launch's parameters, and needs no copy.
            if self.gpu is None or value.shape == ((3,) if name == "offset" else ()):
                return value
            value = self.framework.upload(value, self.gpu, self.stream)
            framework = framework_of(value) or self.framework
        self.frameworks.add(framework)
        return self._to_dlpack(framework, value, name)

    def sample(self, inputs: Any, options: Any, out: State | None) -> State:
        framework = self.framework
        gpu = self.gpu
        if out is None and gpu is None:
            state = self.core.sample(inputs, options)
            if framework is NUMPY:
                return state
            return {name: framework.from_host(array, self.like) for name, array in state.items()}

        fresh: State = {}

        def allocate(shapes: dict[str, tuple[int, ...]]) -> State:
            assert gpu is not None
            fresh.update(framework.empty(shapes, gpu, self.stream))
            return self._outputs(fresh)

        outputs = allocate if out is None else self._outputs(out)
        self.core.sample(inputs, options, outputs, self.stream)
        self.finish()
        if out is None:
            return framework.hand_over(fresh, self.like, inputs)
        framework.mark_written(out.values())
        return out

    def finish(self) -> None:
        """Tells the arrays' libraries that the launch is queued."""
        if self.gpu is not None:
            for used in self.frameworks:
                used.after_launch(self.gpu, self.stream)

    def _outputs(self, out: State) -> State:
        outputs = {}
        for name, array in out.items():
            framework = framework_of(array)
            if framework is NUMPY:
                outputs[name] = array
            elif framework is None:
                kind = type(array).__name__
                raise QueryError(f"`out[{name!r}]` is a {kind}; give a float32 array")
            elif getattr(array, "requires_grad", False):
                raise QueryError(f"`out[{name!r}]` requires grad; give one that does not")
            else:
                self.frameworks.add(framework)
                outputs[name] = self._to_dlpack(framework, array, name, is_output=True)
        return outputs

    def _to_dlpack(
        self, framework: Framework, array: Any, name: str, is_output: bool = False
    ) -> Any:
        try:
            return framework.to_dlpack(array, self.stream)
        except (BufferError, RuntimeError) as error:
            what = f"out[{name!r}]" if is_output else name
            raise QueryError(
                f"cannot borrow `{what}`: {error}; give a dense array on the host or on CUDA"
            ) from error

    def _from_python(self, value: Any, name: str) -> NDArray[Any]:
        """Lists and numbers have no dtype to get wrong, so whole numbers may be seconds."""
        array = to_host(value, name)
        if name == "clips" and array.dtype.kind in "OU":
            # Converted afresh, since NumPy spells out the ids in a list that also has names.
            names = np.array(value, object)
            return self.core.ids(names.ravel().tolist()).reshape(names.shape)
        if name in ("env_ids", "active") and array.dtype == bool:
            return array
        if array.dtype.kind not in "fiu":
            raise QueryError(f"`{name}` holds values of type {array.dtype.name}; give numbers")
        is_integer = name in ("clips", "frames", "env_ids")
        return array.astype(np.result_type(array, np.int64) if is_integer else float)


class KeptArrays:
    """Arrays that the native half fills again and again, in the framework and device of a call.

    Attributes:
        arrays: By name, the caller's arrays.
        borrowed: By name, what the native half writes each through.
    """

    def __init__(self, initial: dict[str, NDArray[Any]], call: Call, what: str) -> None:
        """On the host they are the `initial` arrays' memory, and on a GPU copies of them."""
        self._framework = framework = call.framework
        self._like = call.like if framework is DLPACK else None
        self._inputs: object = None
        if call.gpu is None:
            self.borrowed: State = initial
            lend = NUMPY if framework is DLPACK else framework
            self.arrays = {name: lend.from_host(it, call.like) for name, it in initial.items()}
        else:
            _native.Stream(call.gpu, call.stream).refuse_capture(what)
            upload = framework.upload
            self.arrays = {name: upload(it, call.gpu, call.stream) for name, it in initial.items()}
            self.borrowed = {
                name: framework.to_dlpack(it, call.stream) for name, it in self.arrays.items()
            }
        # Only torch can move an array's memory, as `resize_` and `set_` do.
        self._pointers = [it.data_ptr for it in self.arrays.values() if hasattr(it, "data_ptr")]
        self._addresses = [pointer() for pointer in self._pointers]

    def check(self) -> None:
        """Fails if an array no longer has the memory that the native half writes."""
        if [pointer() for pointer in self._pointers] != self._addresses:
            raise QueryError(
                "an array that an earlier call returned was resized; change only a copy"
            )

    def written(self, names: Iterable[str], inputs: object) -> State:
        """Some of the arrays, once the work that fills them from `inputs` is queued."""
        arrays = self.arrays
        state = {name: arrays[name] for name in names}
        if self._framework is not DLPACK:
            self._framework.mark_written(state.values())
            return state
        # The inputs' library knows nothing of our launch, and might reuse them too early. It may
        # also copy what it takes, or order its own stream only then, so it takes the arrays anew.
        self._inputs = inputs
        return {name: DLPACK.from_host(array, self._like) for name, array in state.items()}
