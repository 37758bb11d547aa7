"""Aligning two point clouds by Kabsch's method: a PyTorch module that `torch.onnx.export` refuses.

Run it with `python -m onnx_ferry.models.alignment`. It needs the extra `onnx-ferry[torch]`.
"""

from typing import Any

import numpy as np
import onnx

import onnx_ferry as ferry
from onnx_ferry import linalg


def kabsch() -> Any:
    """The module from matching points to the rotation and shift that best take one to the other."""
    import torch

    class Kabsch(torch.nn.Module):  # type: ignore[misc]
        def forward(self, source: Any, target: Any) -> tuple[Any, Any]:
            start, end = source.mean(-2, keepdim=True), target.mean(-2, keepdim=True)
            u, _, vh = torch.linalg.svd((target - end).mT @ (source - start))
            # Where the best orthogonal matrix is a reflection, its weakest axis is turned back.
            handedness = torch.linalg.det(u @ vh).sign()[..., None, None]
            rotation = torch.cat([u[..., :2], u[..., 2:] * handedness], -1) @ vh
            return rotation, (end - start @ rotation.mT).squeeze(-2)

    return Kabsch().eval()


def build() -> onnx.ModelProto:
    """The model of `kabsch`, for any number of pairs of clouds, and of points in each."""
    import torch

    free = torch.export.Dim.DYNAMIC
    model: onnx.ModelProto = ferry.from_torch(  # type: ignore[attr-defined, unused-ignore]
        kabsch(),
        (torch.zeros(2, 5, 3), torch.zeros(2, 5, 3)),
        dynamic_shapes=({0: "pairs", 1: "points"}, {0: free, 1: free}),
        output_names=["rotation", "shift"],
    )
    return model


def main() -> None:
    rng = np.random.default_rng(0)
    source = rng.standard_normal((1000, 50, 3), np.float32)
    turn = linalg.qr(rng.standard_normal((1000, 3, 3), np.float32)).Q
    turn *= linalg.det(turn)[:, None, None]
    target = source @ turn.swapaxes(1, 2) + np.arange(3, dtype=np.float32)
    rotation, shift = ferry.session(build()).run(None, {"source": source, "target": target})
    error = np.abs(source @ rotation.swapaxes(1, 2) + shift[:, None] - target).max()
    print(f"Aligned {len(source)} pairs of clouds to within {error:.0e}")


if __name__ == "__main__":
    main()
