"""A recommender that runs its item tower once for each distinct id, and gathers the rows back.

Popular items are candidates for many users at once, so most of a batch's ids are repeats.
Run it with `python -m onnx_ferry.models.recommender`.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import numpy.typing as npt
import onnx

import onnx_ferry as ferry

Floats = npt.NDArray[np.float32]


@dataclass(frozen=True)
class Weights:
    embeddings: Floats
    """One row for each item."""
    layers: list[Floats]

    @classmethod
    def random(cls, items: int = 50_000, widths: tuple[int, ...] = (64, 512, 512, 64)) -> Self:
        rng = np.random.default_rng(0)
        layers = [
            rng.standard_normal((inputs, outputs), np.float32) / inputs**0.5
            for inputs, outputs in pairwise(widths)
        ]
        return cls(rng.standard_normal((items, widths[0]), np.float32), layers)


def build(weights: Weights, deduplicate: bool = True) -> onnx.ModelProto:
    """The model that scores each user's candidate items."""
    g = ferry.Graph("recommender")
    users = g.input("users", np.float32, ["batch", weights.layers[-1].shape[1]])
    ids = g.input("ids", np.int32, ["batch", "candidates"])

    def tower(ids: ferry.Value) -> ferry.Value:
        rows = ferry.gather(weights.embeddings, ids, axis=0, batch_dims=0)
        for layer in weights.layers[:-1]:
            rows = g.op.Relu(g.op.MatMul(rows, layer))
        return g.op.MatMul(rows, weights.layers[-1])

    if deduplicate:
        distinct, inverse = ferry.unique(ids)
        items = ferry.gather(tower(distinct), inverse, axis=0, batch_dims=0)
    else:
        items = tower(ids)
    g.output("scores", g.op.Squeeze(g.op.MatMul(items, g.op.Unsqueeze(users, [2])), [2]))
    return g.model()


def requests(
    weights: Weights, batch: int = 64, candidates: int = 256
) -> dict[str, npt.NDArray[np.generic]]:
    """Inputs for the model, with items as unevenly popular as Zipf's law says."""
    rng = np.random.default_rng(1)
    ids = (rng.zipf(1.2, (batch, candidates)) - 1) % len(weights.embeddings)
    users = rng.standard_normal((batch, weights.layers[-1].shape[1]), np.float32)
    return {"users": users, "ids": ids.astype(np.int32)}


def main() -> None:
    weights = Weights.random()
    inputs = requests(weights)
    (scores,) = ferry.session(build(weights)).run(None, inputs)
    ids = inputs["ids"]
    print(f"The tower ran on {len(np.unique(ids))} distinct items for {ids.size} candidates.")
    print(f"The first user's best item is {ids[0, scores[0].argmax()]}.")


if __name__ == "__main__":
    main()
