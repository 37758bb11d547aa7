"""Standard operators that treat shapes alike."""

from typing import Final

ELEMENTWISE: Final = frozenset(
    """
    Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr
    BitwiseXor Cast Ceil Celu Clip Cos Cosh Div Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual
    HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod
    Mul Neg Not Or Pow PRelu Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus
    Softsign Sqrt Sub Sum Tan Tanh ThresholdedRelu Where Xor
    """.split()
)
REDUCTIONS: Final = frozenset(
    """
    ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare
    """.split()
)
POOLS: Final = ("AveragePool", "LpPool", "MaxPool")
PRODUCTS: Final = ("Conv", "ConvTranspose", "Gemm", "MatMul")
RESHAPES: Final = frozenset({"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"})
"""Their result has the elements of their first input, in the same order."""
SELECTIONS: Final = frozenset(
    """
    DepthToSpace Expand Gather GatherElements GatherND ReduceMax ReduceMin Slice SpaceToDepth Split
    Tile
    """.split()
)
"""Each element of their results is one of their first input."""
