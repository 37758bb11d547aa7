"""Voxel down-sampling: a point cloud thinned to one point for each occupied cell of a grid.

Run it with `python -m onnx_ferry.models.voxels`.
"""

import numpy as np
import numpy.typing as npt
import onnx

import onnx_ferry as ferry


def build(cell_size: float = 0.1) -> onnx.ModelProto:
    """The model from `points` (x, y, z, intensity) to each cell's `centroids` and `peaks`."""
    g = ferry.Graph("voxels")
    points = g.input("points", np.float32, ["points", 4])
    positions, intensities = points[:, :3], points[:, 3]
    cells, ids = ferry.unique(g.op.Floor(positions / cell_size), axis=0)
    count = g.op.Shape(cells)[0]
    g.output("centroids", ferry.segment_reduce(positions, ids, count, "mean"), ["cells", 3])
    g.output("peaks", ferry.segment_reduce(intensities, ids, count, "max"), ["cells"])
    return g.model()


def sphere(count: int) -> npt.NDArray[np.float32]:
    """A scan of the unit sphere, with random intensities."""
    rng = np.random.default_rng(0)
    directions = rng.standard_normal((count, 3))
    positions = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    return np.column_stack([positions, rng.random(count)]).astype(np.float32)


def main() -> None:
    points = sphere(100_000)
    centroids, peaks = ferry.session(build()).run(None, {"points": points})
    print(f"Thinned {len(points)} points to {len(centroids)}; the mean peak is {peaks.mean():.2f}.")


if __name__ == "__main__":
    main()
