"""Every function that a user's operator may compile, in a session on one thread, against NumPy.

Each figure is the worse of the default's and `compile=True`'s, and includes the session's own ten
microseconds or so. Arguments, if any, choose the expressions that contain one of them.
"""

import gc
import math
import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

import onnx_ferry as ferry
from benchmarks.timing import geometric_mean, medians, model_of, print_table, runner
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.ops.user.translation.library import FUNCTIONS
from onnx_ferry.ops.user.translation.ufuncs import UFUNCS

SIDE = 1000
DTYPES = ["float32", "float64", "int32", "int64", "uint8", "bool"]
_REDUCTIONS = "sum prod mean var std min max argmin argmax any all cumsum cumprod".split()
_OTHERS = """x//7 x//y[0,0] x%7 x**2 x**3 x>>2 np.where(x>y,x,y) np.clip(x,2,50) np.clip(x,y,90)
np.clip(x-50,0,1) x.T.max() x[::-1].max(0) x[:,1:].max() np.round(x,1) np.maximum(x,0) x+y[0]
x+y[:,:1] x+y.T x.reshape(-1,4)+y[0,:4] x.astype(np.float32) x.astype(np.int32) x.astype(np.uint8)
np.asarray(x,np.float64) np.array(x) np.copy(x) x.flatten() np.arange(x.size)
np.full(x.shape,3,x.dtype) np.full_like(x,3) np.zeros(x.shape,x.dtype) np.zeros_like(x)
np.ones(x.shape,x.dtype) np.ones_like(x) np.reshape(x,(-1,8)) np.ravel(x) np.transpose(x)
np.expand_dims(x,0) x.view(x.dtype) x[::-1] x[:,::-1] x[:,::2] x[:,1:] np.concatenate((x,y))
np.concatenate((x,y),1) np.stack((x,y)) np.stack((x,y),-1) np.take(x,i,0) np.take(x,i,1) x[i] x[:,i]
x[x>y] x[x>98] np.flatnonzero(x) np.flatnonzero(x>y) np.flatnonzero(x>98)
np.argsort(x[:100].ravel()) np.argsort(x[:100].ravel(),kind='stable') np.amax(x.T,0) np.amin(x.T,1)
x.reshape(-1,4).sum(0) x.reshape(-1,4).sum(1) x.reshape(-1,4).max(0) x.reshape(-1,4).argmax(1)
np.any(x>100) np.all(x<=100) x[:60]@y np.matmul(x[:60],y.T) x@y[0] x[0]@y
np.dot(x.ravel(),y.ravel()) x.reshape(-1,4,4)@y.reshape(-1,4,4) np.linalg.norm(x)
np.linalg.norm(x,axis=0) np.linalg.norm(x,axis=1) x[:,::2].max(1) x.reshape(100,100,-1).T.max(1)
x.reshape(100,100,-1)[:,1:].sum()
""".split()
_ON_NUMBERS = """np.finfo(np.float32).eps+np.iinfo(np.int8).max
np.empty(1).size+np.empty_like(i).size
abs(v)+bool(v)+divmod(v,2)[0]+float(v)+int(v)+max(v,1)+min(v,1)+round(v)""".split()


def expressions() -> list[str]:
    """Of matrices `x` and `y`, and indices `i`; or of each number `v` in ten of `x`'s rows."""
    calls = (f"math.{x}({'v,v' if x in ('atan2', 'pow') else 'v'})" for x in listed_in(math))
    found = [
        *(f"np.{x.__name__}({'x,y'[: 2 * x.nin - 1]})" for x in UFUNCS),
        *(f"np.{name}(x{axis})" for name in _REDUCTIONS for axis in ("", ",0", ",1")),
        *_OTHERS,
        *_ON_NUMBERS,
        "+".join(calls),
    ]
    missing = [x for x in listed_in(np) if not any(f"np.{x}(" in text for text in found)]
    assert not missing, f"no expression calls {missing}"
    return found


def listed_in(module: ModuleType) -> list[str]:
    """Its functions that are on the allow-list."""
    functions = (x for x in FUNCTIONS if not isinstance(x, type))
    return [x.__name__ for x in functions if getattr(module, x.__name__, None) is x]


def modes(expression: str) -> list[bool | None]:
    """The values of `compile` that give different kernels. `True` refuses what would be Python."""
    if re.search(r"@|dot|matmul|reciprocal|np\.round|norm\(x\)", expression):
        return [True]
    is_elementary = re.search(r"exp[2m(]|log[12(]|sin|cos|tan|hypot|cbrt|pow|\*\*3", expression)
    return [None, True] if is_elementary or "argsort" in expression else [None]


def function_of(expression: str) -> Callable[..., Any]:
    body = f"return {expression}"
    if expression in _ON_NUMBERS or "math." in expression:
        loop = f"for v in x[:10].ravel():\n  v = (v + 1) / 128\n  total += float({expression})"
        body = f"total = 0.0\n {loop}\n return np.float64(total)"
    scope: dict[str, Any] = {"np": np, "math": math}
    exec(f"def swept(x, y, i):\n {body}", scope)
    return scope["swept"]  # type: ignore[no-any-return]


def inputs_of(dtype: str) -> list[Array]:
    random = np.random.default_rng(0)
    x, y = random.uniform(1, 100, (2, SIDE, SIDE))
    x, y = (x > 50, y > 50) if dtype == "bool" else (x.astype(dtype), y.astype(dtype))
    return [x, y, random.permutation(SIDE)]


def ratio(expression: str, arrays: list[Array], mode: bool | None) -> float:
    """Our time over NumPy's, or zero for types that either refuses, float16 among them."""
    function = function_of(expression)

    def in_numpy() -> Array:
        """An operator's result is memory of its own, in C's order, and written."""
        result = np.asarray(function(*arrays))
        if "zeros(" in expression:
            result.fill(0)
        is_view = np.may_share_memory(result, arrays[0])
        return result.copy() if is_view or not result.flags.c_contiguous else result

    try:
        want = in_numpy()
    except TypeError:
        return 0
    if want.dtype == np.float16:
        return 0
    rule = want.dtype, [None] if re.search("nonzero|\\[x>", expression) else want.shape
    operator = ferry.operator(domain="benchmark", shape=lambda *_: rule, compile=mode)(function)
    try:
        call = runner(model_of(lambda _, *x: operator(*x), arrays), arrays, threads=1)
    except ferry.FerryError:
        return 0
    if "argsort" not in expression:  # Ties may fall either way.
        np.testing.assert_allclose(np.ravel(call())[::999], want.ravel()[::999], rtol=1e-3)
    times = medians({"ours": call, "NumPy": in_numpy}, rounds=7, patience=0.01)
    return times["ours"] / times["NumPy"]


@np.errstate(all="ignore")
def main() -> None:
    chosen = [x for x in expressions() if any(word in x for word in sys.argv[1:] or [""])]
    gc.freeze()  # Each timing collects first.
    inputs, found = [inputs_of(dtype) for dtype in DTYPES], []

    def row(expression: str) -> list[str]:
        cells = [max(ratio(expression, x, mode) for mode in modes(expression)) for x in inputs]
        found.extend(filter(None, cells))
        texts = ["" if not x else f"**{x:.2f}**" if x > 2 else f"{x:.2f}" for x in cells]
        return [f"`{expression[:40]}`", *texts]

    print_table(["Our time over NumPy's", *DTYPES], map(row, chosen))
    losses = f"{sum(x > 2 for x in found)} of {len(found)} are over 2"
    print(f"The mean is {geometric_mean(found):.2f}, and the worst {max(found):.2f}; {losses}.")


if __name__ == "__main__":
    main()
