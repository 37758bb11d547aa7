"""`from_torch` on PyTorch's own database of operators: `python -m tests.oracles.op_db [NAME...]`.

An operator is *right* only if every sample tried is, on plain onnxruntime and in a session. One
sample can make it *refused* (a FerryError), *wrong*, or *broken* (another error, a crash or a
hang). The status is 1 if any is wrong or broken.

Every entry that takes float32 on a CPU counts, but for those in `LEFT_OUT`. Samples that are
random, sparse, or errors in PyTorch itself are skipped. Every tensor of a sample is an input.
"""

import argparse
import contextlib
import fnmatch
import functools
import gc
import json
import logging
import os
import random
import re
import signal
import sys
import tempfile
import textwrap
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch._export import utils
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import onnx_ferry as ferry
from tests.support.pytorch import as_array, export
from tests.support.running import open_session, run_session

LEFT_OUT = {
    "random": """
        bernoulli cauchy exponential geometric log_normal multinomial normal* rand_like randint*
        randn* uniform pca_lowrank svd_lowrank nn.functional.*dropout* nn.functional.rrelu
        nn.functional.fractional_max_pool?d
    """,
    "uninitialised": "empty* new_empty* resize_ resize_as_",
    "for a GPU": "jiterator_*",
    "sparse": "sparse.* to_sparse",
}
VERDICTS = ("right", "refused", "wrong", "broken")
PAGE = Path(__file__).parents[2] / "docs" / "pytorch.md"
RTOL, ATOL = 1e-4, 1e-5
SECONDS = 600


def _product(left, diagonal, right):
    count = diagonal.shape[-1]
    return (left[..., :count] * diagonal[..., None, :]) @ right[..., :count, :]


def _gram(q):
    return q.mT @ q


INVARIANTS = {
    "linalg.eigh": lambda w, v: [w, _product(v, w, v.mT), _gram(v)],
    "linalg.qr": lambda q, r: [abs(r), *([q @ r, _gram(q)] if q.ndim > 1 else [])],
    "qr": lambda q, r: [abs(r), q @ r, _gram(q)],
    "linalg.svd": lambda u, s, vh: [s, _product(u, s, vh), _gram(u), _gram(vh.mT)],
    "svd": lambda u, s, v: [s, _product(u, s, v.mT), _gram(u), _gram(v)],
}
"""What is compared where signs and bases are not unique."""


def name_of(op):
    return f"{op.name}.{op.variant_test_name}".rstrip(".")


def matches(op, patterns):
    return any(fnmatch.fnmatchcase(x, p) for p in patterns for x in (op.name, name_of(op)))


def operators():
    left_out = " ".join(LEFT_OUT.values()).split()
    floats = (op for op in op_db if torch.float32 in op.supported_dtypes("cpu"))
    return {name_of(op): op for op in floats if not matches(op, left_out)}


class Sample:
    """A call, as a function of its tensors."""

    def __init__(self, op, index, sample):
        self.op, self.index = op, index
        given = (sample.input, *sample.args), sample.kwargs
        self.leaves, self.tree = pytree.tree_flatten(given, lambda x: isinstance(x, torch.Size))
        self.inputs = [x for x in self.leaves if isinstance(x, torch.Tensor)]
        self.is_random = bool(sample.kwargs.get("dropout_p")) or (
            op.name.endswith("multi_head_attention_forward") and sample.args[9] > 0
        )

    def __call__(self, *inputs):
        given = iter(inputs)
        leaves = [next(given) if isinstance(x, torch.Tensor) else x for x in self.leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self.tree)
        results = pytree.tree_leaves(self.op(*args, **kwargs))
        return [_as_tensor(x) for x in results if x is not None]

    def expected(self, *, precise=False):
        inputs = [x.detach().clone() for x in self.inputs]
        inputs = [x.double() if precise and x.dtype == torch.float32 else x for x in inputs]
        return [*map(as_array, self(*inputs))]

    def __str__(self):
        leaves = [
            f"{str(x.dtype)[6:]}{list(x.shape)}" if isinstance(x, torch.Tensor) else x
            for x in self.leaves
        ]
        return f"sample {self.index} {pytree.tree_unflatten(leaves, self.tree)}"


def _as_tensor(result):
    if isinstance(result, torch.Tensor):
        return result
    is_flag = isinstance(result, (bool, torch.SymBool))
    return torch.scalar_tensor(result, dtype=torch.bool if is_flag else None)


def samples_of(op, count):
    """The first two, and others spread over all the rest."""
    usable = []
    for index, given in enumerate(op.sample_inputs("cpu", torch.float32)):
        sample = Sample(op, index, given)
        if not sample.is_random and all(x.layout == torch.strided for x in sample.inputs):
            usable.append(sample)
    spread = np.linspace(2, len(usable) - 1, max(count - 2, 0)).round().astype(int)
    chosen = [x for i, x in enumerate(usable) if i < 2 or i in spread]
    return [x for x in chosen if _has_results(x)]


def _has_results(sample):
    with contextlib.suppress(Exception):
        return bool(sample.expected())
    return False


def difference(sample, found):
    """How `found` differs from PyTorch's results, if it does."""
    wanted = sample.expected()
    types = [[f"{x.dtype}{list(x.shape)}" for x in side] for side in (found, wanted)]
    if types[0] != types[1]:
        return f"gives {types[0]}, not {types[1]}"
    invariant = INVARIANTS.get(sample.op.name, lambda *results: results)
    for index, (got, want) in enumerate(zip(invariant(*found), invariant(*wanted), strict=True)):
        if want.dtype.kind in "biu":
            close = got == want
        elif not (close := np.isclose(got, want, RTOL, ATOL, equal_nan=True)).all():
            # An ill-conditioned result may be off by ten times what PyTorch's own is.
            with contextlib.suppress(RuntimeError):
                exact = invariant(*sample.expected(precise=True))[index]
                errors = abs(want - exact)
                close |= abs(got - exact) <= 10 * errors.max(where=np.isfinite(errors), initial=0)
        if not np.all(close):
            return f"output {index} has {got[~close][:3]}, not {want[~close][:3]}"
    return None


def judge(samples, symbolic):
    """A verdict and its reason for each of `samples` that isn't right. They share one export."""

    def function(*inputs):
        given = iter(inputs)
        return [y for x in samples for y in x(*[next(given) for _ in x.inputs])]

    inputs = [x.detach().clone() for sample in samples for x in sample.inputs]
    arrays = [*map(as_array, inputs)]
    try:
        model = export(function, *inputs, symbolic=symbolic)
        routes = {x: run_session(open_session(model, x), arrays) for x in ("portable", "direct")}
    except Exception as error:
        if len(samples) > 1:
            half = len(samples) // 2
            return judge(samples[:half], symbolic) + judge(samples[half:], symbolic)
        verdict = "refused" if isinstance(error, ferry.FerryError) else "broken"
        return [(verdict, f"{samples[0]}: {type(error).__name__}: {error}")]
    faults = []
    for route, results in routes.items():
        found = iter(results)
        for sample in samples:
            own = [next(found) for _ in sample.expected()]
            if text := difference(sample, own):
                faults.append(("wrong", f"{sample}, {route}: {text}"))
    return faults


def verdict_of(op, options):
    if not (samples := samples_of(op, options.inputs)):
        return "refused", "has no sample to try"
    faults = judge(samples, options.symbolic)
    if not faults:
        return "right", ""
    verdict, reason = max(faults, key=lambda fault: VERDICTS.index(fault[0]))
    return verdict, f"{len(faults)} faults in {len(samples)} samples; {reason}"


def verdicts(chosen, options):
    """Each from a fork of this process, which may die alone."""
    verdict_of(operators()["nn.functional.gelu"], options)  # All that is lazy is then shared.
    gc.freeze()
    pending, running = list(chosen)[::-1], {}
    while pending or running:
        if pending and len(running) < options.jobs:
            name, report = pending.pop(), tempfile.TemporaryFile("w+")  # noqa: SIM115
            if not (child := os.fork()):
                try:
                    signal.alarm(SECONDS)
                    for stream in (1, 2):
                        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
                    json.dump(verdict_of(chosen[name], options), report)
                except Exception as error:
                    json.dump(("broken", repr(error)), report)
                finally:
                    report.flush()
                    os._exit(0)
            running[child] = name, report
            continue
        child, status = os.wait()
        name, report = running.pop(child)
        with report:
            report.seek(0)
            died = ("broken", f"ended with status {os.waitstatus_to_exitcode(status)}")
            yield name, died if status else json.load(report)


def summary(results):
    counts = Counter(verdict for verdict, _ in results.values())
    figures = ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS)
    return f"Of {len(results)} operators: {figures} ({counts['right'] / len(results):.1%} right)."


def write_page(results):
    refused = sorted(name for name, (verdict, _) in results.items() if verdict == "refused")
    names = ", ".join(f"`{name}`" for name in refused)
    text = textwrap.fill(f"{summary(results)} Refused, for one sample or more: {names}.", 100)
    page = PAGE.read_text("utf-8")
    part = re.compile(r"(?<=<!-- op_db -->\n).*?(?=<!-- end op_db -->)", re.S)
    PAGE.write_text(part.sub(lambda _: f"{text}\n", page), "utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", default=["*"], help="such as 'linalg.*' or cdist")
    add("--sample", type=int, metavar="N", help="only so many operators, drawn by --seed")
    add("--seed", type=int, default=0)
    add("--inputs", type=int, default=6, metavar="N", help="samples to try of each operator")
    add("--symbolic", action="store_true", help="export with free sizes")
    add("--jobs", type=int, default=1)
    add("--results", type=Path, metavar="FILE", help="keep verdicts here, and skip the right ones")
    add("--write-docs", action="store_true", help="list what is refused in docs/pytorch.md")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(4)
    torch.set_num_threads(1)
    # PyTorch would list its operators anew for each export, which takes a third of the time.
    utils._materialize_cpp_cia_ops = functools.cache(utils._materialize_cpp_cia_ops)

    chosen = {name: op for name, op in operators().items() if matches(op, options.names)}
    if options.sample:
        drawn = random.Random(options.seed).sample(sorted(chosen), min(options.sample, len(chosen)))
        chosen = {name: chosen[name] for name in drawn}
    if not chosen or (options.write_docs and len(chosen) < len(operators())):
        parser.error("--write-docs needs every operator" if chosen else "no operator matches")
    is_kept = options.results and options.results.exists()
    kept = json.loads(options.results.read_text()) if is_kept else {}
    due = {name: op for name, op in chosen.items() if kept.get(name, [""])[0] != "right"}
    for name, (verdict, reason) in verdicts(due, options):
        kept[name] = verdict, reason
        if options.results:
            options.results.write_text(json.dumps(kept, indent=0))
        if verdict != "right":
            print(f"{verdict} {name}: {' '.join(reason.split())[:500]}", flush=True)
    results = {name: kept[name] for name in chosen}
    print(summary(results))
    if options.write_docs:
        write_page(results)
    return any(verdict in VERDICTS[2:] for verdict, _ in results.values())


if __name__ == "__main__":
    sys.exit(main())
