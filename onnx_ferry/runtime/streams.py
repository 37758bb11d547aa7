"""Running a model step by step, with its state carried from each run to the next."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnxruntime

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.state import state_of
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.runtime.feeding import run_feeds

_CPU_ONLY = {"CPUExecutionProvider", "AzureExecutionProvider"}  # The second takes no nodes.


class Stream:
    """Runs of `session` in which each output `v_next` is the next run's input `v`.

    Streams may share a session, but each is for one thread at a time. `output_names` are those of
    the results of `run`.
    """

    def __init__(self, session: onnxruntime.InferenceSession) -> None:
        if not hasattr(session, "get_overridable_initializers"):
            raise FerryError(f"expected a session, got {type(session).__name__}")
        self._session = session
        self._all_names = [y.name for y in session.get_outputs()]
        defaults = (x.name for x in session.get_overridable_initializers())
        self._updates = state_of(defaults, self._all_names)
        self.output_names = [y for y in self._all_names if y not in self._updates]
        runs_python = getattr(session, "_hosted_functions", None)  # Which must not run twice.
        self._may_bind = bool(self._updates and not runs_python and _has_fixed_outputs(session))
        self._buffers: _Buffers | None = None
        self.reset()

    def reset(self) -> None:
        """Start afresh, from the model's defaults."""
        self._state: dict[str, Any] = {}
        self._in_place: _Buffers | None = None  # If set, these hold the state instead.

    def run(self, feeds: Mapping[str, Any]) -> list[Any]:
        """One step's outputs, but for the state. A failed step leaves the state as it was.

        A part of the state that `feeds` has takes the place of the carried one.
        """
        if (buffers := self._in_place) is None or len(feeds) != len(buffers.inputs):
            return self._run_unbound(feeds)
        for name, memory, shape, dtype in buffers.inputs:
            x = feeds.get(name)
            if type(x) is not np.ndarray or x.shape != shape or x.dtype != dtype:
                return self._run_unbound(feeds)
            memory[:] = x.tobytes()  # Sooner done than NumPy's assignment.
        if not buffers.steps[buffers.turn]():
            # This raises onnxruntime's usual error, unless the buffers were at fault: the model
            # may state a shape wrongly, or the session may have been given other providers.
            results = self._run_unbound(feeds)
            self._may_bind, self._buffers, self._in_place = False, None, None
            return results
        buffers.turn ^= 1
        return [y.copy() for y in buffers.outputs]

    def _run_unbound(self, feeds: Mapping[str, Any]) -> list[Any]:
        """For any feeds and any state. onnxruntime checks them, and allocates the results."""
        state = self._in_place.state if self._in_place else self._state
        results = run_feeds(self._session, {**state, **feeds})
        named = dict(zip(self._all_names, results, strict=True))
        state = {x: named[y] for y, x in self._updates.items()}
        outputs = [named[y] for y in self.output_names]
        if self._may_bind and self._buffers is None:
            inputs = {name: x for name, x in feeds.items() if name not in state}
            if all(map(_is_numeric, [*inputs.values(), *results])):
                self._buffers = _Buffers(self._session, inputs, named, self._updates)
        fits = self._buffers and self._buffers.take(state)
        self._state, self._in_place = state, self._buffers if fits else None
        return outputs


class _Buffers:
    """Arrays like those of one step, bound once.

    The state has two sets, which take turns at being read and written. So it is never copied, and
    a failed run can't spoil it.
    """

    def __init__(
        self,
        session: onnxruntime.InferenceSession,
        inputs: Mapping[str, Array],
        results: Mapping[str, Array],
        updates: Mapping[str, str],
    ) -> None:
        inputs = {name: x.copy() for name, x in inputs.items()}
        outputs = {name: y.copy() for name, y in results.items() if name not in updates}
        self.inputs = [(name, x.data.cast("B"), x.shape, x.dtype) for name, x in inputs.items()]
        self.outputs = [outputs[y.name] for y in session.get_outputs() if y.name in outputs]
        self._states = [{x: results[y].copy() for y, x in updates.items()} for _ in range(2)]
        self.steps = [
            _bind(session, inputs | old, outputs | {y: new[x] for y, x in updates.items()})
            for old, new in (self._states, self._states[::-1])
        ]
        self.turn = 0

    @property
    def state(self) -> dict[str, Array]:
        return self._states[self.turn]

    def take(self, state: Mapping[str, Array]) -> bool:
        """Copy `state` in, if it fits."""
        if fits := all(x.shape == self.state[name].shape for name, x in state.items()):
            for name, x in state.items():
                self.state[name][...] = x
        return fits


def _bind(
    session: onnxruntime.InferenceSession, inputs: dict[str, Array], outputs: dict[str, Array]
) -> Callable[[], bool]:
    """A run on these arrays. It says whether it succeeded."""
    kernel = getattr(session, "_sole_kernel", None)
    if kernel and (call := kernel.bound_to(inputs | outputs)):
        return call  # type: ignore[no-any-return]
    binding, view = session.io_binding(), onnxruntime.OrtValue.ortvalue_from_numpy
    for name, x in inputs.items():
        binding.bind_ortvalue_input(name, view(x))
    for name, y in outputs.items():
        binding.bind_ortvalue_output(name, view(y))

    def run() -> bool:
        try:
            session.run_with_iobinding(binding)
        except (RuntimeError, ValueError):
            return False
        return True

    return run


def _has_fixed_outputs(session: onnxruntime.InferenceSession) -> bool:
    """On the CPU: other devices copy what is bound. An output that is an input isn't written."""
    inputs = {x.name for x in (*session.get_inputs(), *session.get_overridable_initializers())}
    return _CPU_ONLY.issuperset(session.get_providers()) and all(
        y.type.startswith("tensor(")
        and y.name not in inputs
        and all(isinstance(size, int) for size in y.shape)
        for y in session.get_outputs()
    )


def _is_numeric(x: object) -> bool:
    """Not empty, and of one of NumPy's own types."""
    return type(x) is np.ndarray and x.size > 0 and x.dtype.char in "?bBhHiIlLqQefd"
