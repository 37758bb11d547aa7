"""A user's function as numba compiles it, for each combination of types and ranks."""

import hashlib
import pickle
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import FunctionType
from typing import Any, Final

import numba
import numpy as np
import numpy.ma  # Else numba's first call does, and a fork in that import hangs its child.
from numba.core import caching, compiler, serialize, types
from numba.core.types import containers
from numba.np.numpy_support import as_dtype

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import Array, DType, TensorType, type_name
from onnx_ferry.ops.compiler import cache
from onnx_ferry.ops.compiler.lock import LOCK
from onnx_ferry.ops.compiler.processor import default_processor
from onnx_ferry.ops.user import snapshot
from onnx_ferry.ops.user.attributes import Setting
from onnx_ferry.ops.user.pipeline import Compiler, HelperCompiler
from onnx_ferry.ops.user.results import listed
from onnx_ferry.ops.user.shapes import sample_type

_ADVICE: Final = "With compile=False it runs as plain Python"
_SAMPLE_SIZE: Final = 4

_jitted: dict[tuple[str, bool], "Jitted"] = {}


def jitted(function: FunctionType, bounds_check: bool) -> "Jitted":
    """`function`, with its globals and closure as they are now."""
    identity = snapshot.identify(function)
    key = identity.digest, bounds_check
    return _jitted.get(key) or _jitted.setdefault(key, Jitted(function, identity, bounds_check))


class Jitted:
    """`dispatcher` takes the inputs and then every attribute, all by position."""

    def __init__(
        self, function: FunctionType, identity: snapshot.Identity, bounds_check: bool
    ) -> None:
        options = {"boundscheck": bounds_check, "error_model": "numpy", "nogil": True}

        def jit_helper(copy: FunctionType, old: Any) -> Any:
            if old is None:
                return numba.njit(copy, pipeline_class=Compiler, **options)
            own = {key: x for key, x in old.targetoptions.items() if x is not None}
            return numba.jit(
                copy, locals=old.locals, pipeline_class=HelperCompiler, **options | own
            )

        self._plain = copy = snapshot.copied(function, jit_helper)
        code = copy.__code__
        count = code.co_argcount + code.co_kwonlyargcount
        copy.__code__ = code.replace(co_argcount=count, co_kwonlyargcount=0)
        copy.__kwdefaults__ = None
        self.dispatcher = numba.njit(copy, pipeline_class=Compiler, **options)
        if identity.lasting:
            self.dispatcher._cache = _DiskCache(f"{identity.digest}{bounds_check}")
        self._numpy_types: dict[object, list[DType] | None] = {}

    def __call__(
        self, arrays: Sequence[Array], settings: Mapping[str, Setting], dtypes: Sequence[DType]
    ) -> Any:
        """The result for read-only arrays in C order. `dtypes` are the shape rule's."""
        inputs = [TensorType(x.dtype, x.shape) for x in arrays]
        self.compile(inputs, settings)
        result = self.dispatcher(*arrays, *map(argument, settings.values()))
        items = listed(result, len(dtypes))
        found = [np.asarray(item).dtype for item in items]
        if found == list(dtypes) or not self.only_widened(found, dtypes, inputs, settings):
            return result
        return tuple(np.asarray(x).astype(dtype) for x, dtype in zip(items, dtypes, strict=True))

    def compile(self, inputs: Sequence[TensorType], settings: Mapping[str, Setting]) -> Any:
        """numba's type of the result, for inputs of known ranks."""
        signature = (
            *map(array_type, inputs),
            *(numba.typeof(argument(value)) for value in settings.values()),
        )
        if signature not in self.dispatcher.overloads:
            compile_or_advise(self.dispatcher, signature, inputs)
        return self.dispatcher.overloads[signature].signature.return_type

    def only_widened(
        self,
        found: Sequence[DType],
        wanted: Sequence[DType],
        inputs: Sequence[TensorType],
        settings: Mapping[str, Setting],
    ) -> bool:
        """Whether the types `found` are numba's doing, and NumPy would give those `wanted`.

        numba often computes in 64 bits where NumPy doesn't. Only running the function tells that
        from a mistake, so it runs once on a few ones.
        """
        if len(found) != len(wanted):
            return False
        key = tuple((x.dtype, len(x.shape or ())) for x in inputs), repr(settings)
        if key not in self._numpy_types:
            self._numpy_types[key] = self._sampled_types(inputs, settings, len(wanted))
        sampled = self._numpy_types[key]
        return all(
            old == new or (_widens(new, old) and (sampled is None or sampled[index] != old))
            for index, (old, new) in enumerate(zip(found, wanted, strict=True))
        )

    def _sampled_types(
        self, inputs: Sequence[TensorType], settings: Mapping[str, Setting], count: int
    ) -> list[DType] | None:
        shapes = [sample_type(x, _SAMPLE_SIZE).shape or () for x in inputs]
        samples = [
            np.ones([min(int(size or 1), _SAMPLE_SIZE) for size in shape], x.dtype)
            for x, shape in zip(inputs, shapes, strict=True)
        ]
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            items = listed(self._plain(*samples, *settings.values()), count)
            # A Python number has no width of its own, and an empty list no type.
            return [x.dtype if getattr(x, "size", 0) else np.dtype(object) for x in items]
        return None


def compile_or_advise(
    dispatcher: Any, signature: tuple[Any, ...], inputs: Sequence[TensorType]
) -> None:
    try:
        with LOCK:  # Else a fork could leave the child numba's own lock, held.
            dispatcher.compile(signature)
    except Exception as error:  # numba lets errors of every class escape.
        reason = re.sub(r"\x1b\[\d+m|Failed in nopython mode pipeline .*\n", "", str(error)).strip()
        shown = ", ".join(map(str, inputs))
        raise FerryError(
            f"numba cannot compile it for {shown}. {_ADVICE}; either way its inputs are read-only. "
            f"numba says:\n{reason}"
        ) from None


def array_type(x: TensorType) -> Any:
    if x.dtype.kind not in "biuf" or x.dtype == np.float16:
        raise FerryError(f"numba has no {type_name(x.dtype)}. {_ADVICE}")
    return types.Array(numba.from_dtype(x.dtype), len(x.shape or ()), "C", readonly=True)


def argument(value: Setting) -> Any:
    """An attribute for numba, which can't loop over an empty tuple."""
    return np.empty(0, np.int64) if value == () else value


def result_types(result: Any, count: int) -> list[TensorType] | None:
    """The element type and rank of each output, if numba's type of the result tells them."""
    if isinstance(result, containers.List):
        items = [result.dtype] * count
    else:
        items = list(result) if isinstance(result, containers.BaseTuple) else [result]
    elements = [x.dtype if isinstance(x, types.Array) else x for x in items]
    if not all(isinstance(x, (types.Number, types.Boolean)) for x in elements):
        return None
    return [
        TensorType(as_dtype(element), (None,) * getattr(item, "ndim", 0))
        for element, item in zip(elements, items, strict=True)
    ]


def _widens(narrow: DType, wide: DType) -> bool:
    return narrow.kind == wide.kind == "f" or (narrow.kind in "iu" and wide.kind in "iu")


class _DiskCache(caching.NullCache):  # type: ignore[misc]
    def __init__(self, digest: str) -> None:
        self._digest = digest

    def load_overload(self, signature: Any, context: Any) -> Any:
        if not (stored := cache.read(self._entry(signature))):
            return None
        context.refresh()
        return compiler.CompileResult._rebuild(context, *pickle.loads(stored))

    def save_overload(self, signature: Any, result: Any) -> None:
        if not (result.lifted or result.library.has_dynamic_globals):  # Those hold addresses.
            cache.write(self._entry(signature), serialize.dumps(result._reduce()))

    def _entry(self, signature: Any) -> str:
        digest = hashlib.sha256(f"{self._digest}{signature}".encode()).hexdigest()[:32]
        return cache.entry_name(f"jitted_{digest}", __name__, default_processor())
