"""A small model with a ring buffer for its state, and the same in NumPy."""

import numpy as np
import onnx

TABLE, FIRST = np.float32([3, -5, 7, 11]), np.float32([1, 2, 3, 4])


def model_of(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {graph}')


_SUMS = " ".join(f"t{i + 1} = Add(t{i}, t0)" for i in range(24))  # Enough to be fused.
RING = model_of(f"""(int64[2] x, float[4] ring = {{1, 2, 3, 4}}) => (float[6] y, float[4] ring_next)
    <float[4] table = {{3, -5, 7, 11}}, int64[1] start = {{2}}, int64[1] end = {{6}}> {{
        t0 = Gather(table, x)
        {_SUMS}
        window = Concat<axis = 0>(ring, t24)
        ring_next = Slice(window, start, end)
        square = Mul(window, window)
        y = Add(square, window)
    }}""")


def ring_outputs(steps, first=FIRST):
    history = np.concatenate([first, *25 * TABLE[steps]])
    return [(history * history + history)[2 * i : 2 * i + 6] for i in range(len(steps))]
