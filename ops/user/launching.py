"""Choosing how a user's function runs: as machine code, as Python, or as one and then the other."""

import ctypes
import hashlib
import inspect
import json
import logging
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, Final

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import STRING, Array, TensorType, as_array
from onnx_ferry.ops.compiler import cache
from onnx_ferry.ops.compiler.code import Compiled, Loaded
from onnx_ferry.ops.compiler.lock import LOCK
from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.kernels.abi import Launch
from onnx_ferry.ops.user import hosting, specialization
from onnx_ferry.ops.user.definition import UserOperator
from onnx_ferry.ops.user.results import checked_arrays, listed
from onnx_ferry.ops.user.shapes import Case, UntraceableError
from onnx_ferry.ops.user.snapshot import Snapshot
from onnx_ferry.ops.user.specialization import Specialization

_Signature = tuple[tuple[TensorType, ...], tuple[Case, ...]]
_NOT_A_FUNCTION: Final = "only Python functions can be compiled"
_AS_PYTHON: Final = "%s runs as Python: %s. If that is fast enough, compile=False silences this"

_log = logging.getLogger("onnx_ferry")


class _Ufunc(ctypes.Structure):
    """What follows the object's header in `PyUFuncObject`, of NumPy's C interface."""

    _fields_ = (
        ("counts", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(ctypes.c_ssize_t)),
        ("data", ctypes.POINTER(ctypes.c_ssize_t)),
    )


class Launcher:
    def __init__(self, operator: UserOperator) -> None:
        self._operator, self._definition = operator, operator.definition
        self._infer = lru_cache(operator.infer)
        self._launches: dict[Hashable, Launch | None] = {}
        self._wide_outputs: dict[Hashable, bool] = {}

    def standalone(self, inputs: Sequence[TensorType]) -> Launch:
        found: Launch | str = "it is defined with compile=False"
        try:
            if self._definition.compile is not False:
                signature = specialization.traced(self._operator.rule(inputs), inputs)
                found = self._compiled(self._snapshot(), signature, standalone=True)
        except UntraceableError as error:
            found = str(error)
        if isinstance(found, str):
            return Launch(Loaded(self._operator.op_type, 0, f"it needs Python: {found}"), ())
        return found

    def in_process(self, inputs: Sequence[TensorType]) -> Launch:
        snapshot = self._snapshot()
        if snapshot and not snapshot.arrays:
            with suppress(UntraceableError):
                signature = specialization.traced(self._operator.rule(inputs), inputs)
                launch = self._allowed(self._compiled(snapshot, signature))
                function = snapshot.function if launch else self._definition.function
                run = partial(self._run_python, function)
                return hosting.hosted_launch(self._enroll(inputs, run, snapshot.digest), launch)
        return hosting.hosted_launch(self.enroll(inputs))

    def enroll(self, inputs: Sequence[TensorType]) -> int:
        """Make the function ready for a host to call with such inputs, and give its key."""
        run: Callable[..., Any] = self.run
        knows_ranks = all(x.shape is not None for x in inputs)
        if knows_ranks and not self._launch_for(self._snapshot(), tuple(inputs)):
            run = partial(self._run_python, self._definition.function)
        return self._enroll(inputs, run, run == self.run)

    def run(self, arrays: Sequence[Array]) -> tuple[Array, ...]:
        """With the globals as they are now."""
        inputs = tuple(TensorType(x.dtype, x.shape) for x in arrays)
        wanted, snapshot = self._infer(inputs), self._snapshot()
        if snapshot and (launch := self._launch_for(snapshot, inputs)):
            given = [*arrays, *self._operator.tensors, *snapshot.arrays]
            try:
                results = hosting.run_compiled(launch, given, [x.dtype for x in wanted])
            except FerryError as error:
                _log.info(hosting.DECLINED, error)
            else:
                return checked_arrays(tuple(results), wanted)
            return self._run_python(snapshot.function, arrays)
        return self._run_python(self._definition.function, arrays)

    def _run_python(self, function: Any, arrays: Sequence[Array]) -> tuple[Array, ...]:
        wanted = self._infer(tuple(TensorType(x.dtype, x.shape) for x in arrays))
        result = self._call(function, arrays)
        return checked_arrays(result, wanted, partial(self._is_always_wide, function, arrays))

    def _call(self, function: Any, arrays: Sequence[Array]) -> Any:
        views = [np.require(x, requirements=["C", "A"]).view() for x in arrays]
        for view in views:
            view.flags.writeable = False
        # Where Python stands in for a kernel, it wraps around as quietly.
        with np.errstate(all=None if self._definition.compile is False else "ignore"):
            return function(*self._operator.arguments(views), **self._operator.settings)

    def _is_always_wide(self, function: Any, arrays: Sequence[Array], index: int) -> bool:
        """Whether an output has 64 bits for inputs of ones too, and so not by chance."""
        if (key := (index, *((x.dtype, x.ndim) for x in arrays))) not in self._wide_outputs:
            is_wide = False
            with suppress(Exception):  # It may well refuse such inputs.
                result = self._call(function, list(map(np.ones_like, arrays)))
                output = as_array(listed(result, self._operator.output_count)[index])
                is_wide = output.size > 0 and output.itemsize == 8
            self._wide_outputs[key] = is_wide
        return self._wide_outputs[key]

    def _enroll(self, inputs: Sequence[TensorType], run: Callable[..., Any], way: Hashable) -> int:
        hosted = hosting.Hosted(self._operator.op_type, tuple(x.dtype for x in inputs), run)
        return hosting.enrolled((self._operator, specialization.unsized(inputs), way), hosted)

    def _snapshot(self) -> Snapshot | None:
        function = self._definition.function
        is_wanted = self._definition.compile is not False and inspect.isfunction(function)
        return Snapshot(function) if is_wanted else None

    def _launch_for(
        self, snapshot: Snapshot | None, inputs: tuple[TensorType, ...]
    ) -> Launch | None:
        """For `run`: one kernel for all sizes."""
        if self._definition.compile is False:
            return None
        general = specialization.unsized(inputs)
        if (key := (snapshot and snapshot.digest, general)) not in self._launches:
            try:
                signature = specialization.traced(self._operator.rule(general), general)
            except FerryError:
                signature = general, specialization.untraced(self._infer(inputs))
            self._launches[key] = self._allowed(self._compiled(snapshot, signature))
        return self._launches[key]

    def _allowed(self, found: Launch | str) -> Launch | None:
        if isinstance(found, Launch):
            return found
        if self._definition.compile:
            raise FerryError(f"{found}. With compile=None or compile=False it runs as Python")
        self._warn_once(_AS_PYTHON, found)
        return None

    def _warn_once(self, template: str, cause: str) -> None:
        if cause not in self._definition.logged:
            self._definition.logged.add(cause)
            _log.warning(template, self._operator.op_type, cause)

    def _compiled(
        self, snapshot: Snapshot | None, signature: _Signature, standalone: bool = False
    ) -> Launch | str:
        """The launch, or why there is none."""
        if not snapshot:
            return _NOT_A_FUNCTION
        (inputs, cases), definition = signature, self._definition
        outputs = [y.dtype for case in cases for y in case.outputs]
        if STRING in (*(x.dtype for x in inputs), *outputs):  # Spares the compiler's long import.
            return "strings can't be compiled"
        modes = definition.bounds_check, not (standalone or definition.compile), standalone
        name, absent = self._operator.op_type, self._operator.rule(inputs).absent
        for settings, parameters in specialization.parameterized(self._operator.settings):
            wanted = Specialization(name, inputs, absent, settings, cases, *modes)
            symbol, entry = self._entry(snapshot, wanted)
            header, _, code = entry.partition(b"\n")
            found = json.loads(header)
            if code:
                for warning in found["warnings"]:
                    self._warn_once("%s: %s", warning)
                loops = tuple(part for loop in found["loops"] for part in _numpys_loop(*loop))
                return Launch(Compiled(symbol, code), parameters, loops)
        return str(found)

    def _entry(self, snapshot: Snapshot, wanted: Specialization) -> tuple[str, bytes]:
        """A symbol; and a line of notes followed by the code, or a line of refusal."""
        embedded = snapshot.arrays if wanted.embeds_arrays else []
        digest = hashlib.sha256(repr((snapshot.digest, wanted, processor := target())).encode())
        for array in embedded:
            digest.update(repr(array.shape).encode() + array.tobytes())
        symbol, entries = f"user_{digest.hexdigest()[:32]}", self._definition.entries
        name = cache.entry_name(symbol, __name__, processor)
        lists = (x for x in wanted.settings.values() if isinstance(x, tuple))
        holds_list = any(int in map(type, x) for x in lists)
        may_be_cached = not (embedded or snapshot.holds_data or holds_list)
        if not (entry := entries.get(symbol) or (may_be_cached and cache.read(name))):
            cache.announce(wanted.name, processor)
            with LOCK:  # A fork must wait for numba's long import too.
                from onnx_ferry.ops.user.entry import object_code
                from onnx_ferry.ops.user.translation.objects import UnsupportedError

                try:
                    code, notes = object_code(snapshot, wanted, symbol, processor)
                    entry = json.dumps(notes).encode() + b"\n" + code
                except UnsupportedError as error:
                    entry = json.dumps(str(error)).encode()
            if may_be_cached:
                cache.write(name, entry)
        entries[symbol] = entry
        return symbol, entry


def _numpys_loop(name: str, types: str) -> tuple[Loaded, Loaded]:
    ufunc = getattr(np, name)
    found, at = _Ufunc.from_address(id(ufunc) + object.__basicsize__), ufunc.types.index(types)
    return Loaded(name, found.functions[at]), Loaded(name, found.data[at] if found.data else 0)
