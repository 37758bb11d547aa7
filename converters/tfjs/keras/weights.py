"""Which weights a layer has, and their names in the manifest, which differ between writers."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from onnx_ferry.converters.limits import MAX_NESTING
from onnx_ferry.converters.rules import by_name
from onnx_ferry.converters.source import Obstacle
from onnx_ferry.errors import FerryError

_ROLES = by_name(
    {
        "BatchNormalization": "gamma beta moving_mean moving_variance",
        "Conv1D Conv2D Conv2DTranspose Conv3D Conv3DTranspose Dense": "kernel bias",
        "ConvLSTM2D GRU LSTM SimpleRNN": "kernel recurrent_kernel bias",
        "DepthwiseConv2D": "depthwise_kernel bias",
        "Embedding": "embeddings",
        "LayerNormalization": "gamma beta",
        "LayerScale": "gamma",
        "Normalization": "mean variance",
        "PReLU": "alpha",
        "SeparableConv2D": "depthwise_kernel pointwise_kernel bias",
    }
)
_SWITCHES = {"beta": "center", "bias": "use_bias", "gamma": "scale"}
_UNNAMED = re.compile(r"\d+|variable(_\d+)?")
_FOR_TRAINING = """
    StateVar moving_stddev renorm_mean renorm_mean_weight renorm_stddev renorm_stddev_weight
    count seed_generator_state summary
""".split()


def unused_weights(
    names: Iterable[str], used: Collection[str], has_other_owners: bool
) -> Iterator[Obstacle]:
    """`has_other_owners` says that one outside the converted layers may be another layer's."""
    siblings = {name.rpartition("/")[0]: [(name, 0)] for name in used}
    for name in names:
        scope, _, role = name.removesuffix(":0").rpartition("/")
        # An optimizer names its own after a weight, as in `dense/kernel/m`.
        is_slot = any(scope.rpartition("/")[2] in roles.split() for roles in _ROLES.values())
        is_ours = scope in siblings or not has_other_owners
        if is_ours and name not in used and not is_slot and role not in _FOR_TRAINING:
            reason = f"no layer uses the weight {name!r}, which may change the result"
            yield Obstacle(reason, siblings.get(scope, ()))


def weight_roles(kind: str, options: Mapping[str, Any]) -> list[str | None]:
    """In the order of the rule's inputs, with None for a weight that an option turns off."""
    roles = [] if kind == "Normalization" and "mean" in options else _ROLES.get(kind, "").split()
    return [role if options.get(_SWITCHES.get(role, ""), True) else None for role in roles]


class WeightNames:
    """TensorFlow.js looks for `layer/role`, then for `layer/cell/role`, or for `layer/number`.

    Keras 3 puts the names of the models around the layer in front.
    """

    def __init__(self, names: Iterable[str]) -> None:
        # By scope and role: how many parts were dropped in front and behind, and the name.
        self._scopes: dict[str, dict[str, list[tuple[int, int, str]]]] = {}
        for name in names:
            *parts, role = name.removesuffix(":0").split("/")
            for behind in (0, 1):
                for front in range(min(len(parts) - behind, MAX_NESTING)):
                    roles = self._scopes.setdefault("/".join(parts[front : -behind or None]), {})
                    roles.setdefault(role, []).append((front, behind, name))

    def __contains__(self, scope: str) -> bool:
        return scope in self._scopes

    def has(self, scopes: Sequence[str], role: str) -> bool:
        return any(role in self._scopes.get(scope, ()) for scope in scopes)

    def find(self, scopes: Sequence[str], role: str, number: int) -> str:
        """The name of a layer's `number`th weight, under the longest of `scopes` with just one.

        `model/layer` goes before `layer`, since another model may have a layer of that name.
        """
        reason = f"the weights manifest has no weight '{scopes[0]}/{role}'"
        for scope in sorted(scopes, key=lambda scope: -scope.count("/")):
            roles = self._scopes.get(scope, {})
            numbers = sorted(filter(_UNNAMED.fullmatch, roles), key=lambda text: (len(text), text))
            spellings = [role, role.removeprefix("depthwise_"), *numbers[number : number + 1]]
            found = next((sorted(roles[x]) for x in spellings if x in roles), [])
            if len(found) > 1 and found[0][:2] == found[1][:2]:
                reason = f"its {role} may be {found[0][2]!r} or {found[1][2]!r}"
            elif found:
                return found[0][2]
        raise FerryError(reason)
