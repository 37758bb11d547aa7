"""Welding a mesh: from triangles that each carry their own corners to shared, indexed vertices.

Run it with `python -m onnx_ferry.models.mesh`.
"""

import itertools

import numpy as np
import numpy.typing as npt
import onnx

import onnx_ferry as ferry


def build() -> onnx.ModelProto:
    """The model from `triangles` to `vertices` and `faces`, with `vertices[faces] == triangles`."""
    g = ferry.Graph("weld")
    triangles = g.input("triangles", np.float32, ["triangles", 3, 3])
    vertices, corners = ferry.unique(triangles.reshape([-1, 3]), axis=0)
    g.output("vertices", vertices)
    g.output("faces", corners.reshape([-1, 3]), shape=["triangles", 3])
    return g.model()


def octahedron() -> npt.NDArray[np.float32]:
    """Eight triangles, as an STL file lists them. Some of their zeros are -0.0, which welds too."""
    signs = np.array(list(itertools.product([1, -1], repeat=3)), np.float32)
    return signs[:, :, None] * np.eye(3, dtype=np.float32)


def main() -> None:
    triangles = octahedron()
    vertices, faces = ferry.session(build()).run(None, {"triangles": triangles})
    print(f"Welded {faces.size} corners into {len(vertices)} vertices. The faces:\n{faces}")


if __name__ == "__main__":
    main()
