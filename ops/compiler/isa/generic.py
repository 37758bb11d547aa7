"""What kernels may ask of a processor, and the answers that hold on any."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import llvmlite.binding as llvm

from onnx_ferry.ops.compiler.intrinsics import clamp, fma, intrinsic
from onnx_ferry.ops.compiler.memory import Pointer
from onnx_ferry.ops.compiler.types import Type, f32, i32, i64, unsigned
from onnx_ferry.ops.compiler.values import Value, constant, shuffle


@dataclass(frozen=True)
class DotProduct:
    """An instruction that adds to each int32 lane the products of 32 bits of `factor`s and
    `weight`s. It must not saturate. Layers pack their patches and weights as these types."""

    factor: Type
    weight: Type
    lanes: int
    add: Callable[[Value, Value, Value], Value]
    """From the sums, the factors and the weights, all viewed as int32 lanes, to the new sums."""
    side: int = 1
    """Over 1 it multiplies matrices: so many units of so many pixels, by as many of each channel.
    The sums are then those pixels', for `lanes // side` channels."""
    is_planar: bool = False
    """Whether a vector holds every lane's first term, then every second, and so on."""
    suits_depthwise: bool = False
    """Of bytes: whether it pays for interleaving four rows of an image."""

    def order(self, vectors: int) -> list[tuple[int, int]]:
        """The lane and the term of each factor in some vectors."""
        terms = range(32 // self.factor.bits)
        pairs = [(lane, term) for lane in range(vectors * self.lanes) for term in terms]
        return sorted(pairs, key=lambda x: (x[0] // self.lanes, x[1])) if self.is_planar else pairs


@dataclass(frozen=True)
class PairProduct:
    """Two instructions that beat the `DotProduct`s, for uint8 factors and small int8 weights."""

    lanes: int
    multiply: Callable[[Value, Value], Value]
    """From int32 lanes of factors and weights to the int16 sum of each two products, if it fits."""
    add: Callable[[Value, Value], Value]
    """Adds each two int16 to a lane of sums."""


class InstructionSet:
    """Each method stages code. An override gives the same bits, unless its docstring allows."""

    required_flags: ClassVar[str] = ""
    """Added to every processor's."""
    common_processor: ClassVar[str] = "generic"
    """The name to suggest for code that should run nearly anywhere."""

    vector_bytes = 16
    """The width of a register that takes integers of every size, and floats."""
    vector_registers = 32
    dot_products: Sequence[DotProduct] = ()
    """The best first."""
    pair_products: Sequence[PairProduct] = ()
    multiplies_by_lane = False
    """Whether a product can take a factor from any lane of a register, and spread it for free."""
    multiplies_high = False
    """Whether `multiply_high` is much cheaper than `multiply_shift`."""
    saturates_onnxruntime = False
    """Whether onnxruntime's products of uint8 and int8 saturate here."""
    overflows_onnxruntime = False
    """Whether its products overflow here if both factors hold -128."""
    shuffles_bytes = True
    """Whether any shuffle of a vector's bytes is cheap."""
    converts_float16 = True
    """Without calling a library."""

    def __init__(self, has: Callable[[str], bool]) -> None:
        self._has = has
        """Whether the processor has a feature, by LLVM's name for it."""

    def dot_product(self, factor_bytes: int, lanes: int, side: int = 1) -> DotProduct | None:
        wanted = factor_bytes, lanes, side
        fitting = (x for x in self.dot_products if (x.factor.size, x.lanes, x.side) == wanted)
        return next(fitting, None)

    def pair_product(self, lanes: int) -> PairProduct | None:
        return next((x for x in self.pair_products if x.lanes == lanes), None)

    def add_products(self, sums: Value, x: Value, weights: Value, factor: Type) -> Value:
        """Each lane of `x` and `weights` holds 32 bits of factors. Floats may round either way."""
        if factor == f32:
            return fma(x, weights, sums)
        if instruction := self.dot_product(factor.size, sums.type.lanes):
            return instruction.add(sums, x, weights)
        terms = 32 // factor.bits
        left, right = (y.view(factor * (terms * sums.type.lanes)).to(i32) for y in (x, weights))
        products = left * right
        return sum((products[term::terms] for term in range(terms)), sums)

    def spread(self, units: Value, index: int, factor: Type, lanes: int) -> Value:
        """One of `units` in every lane, as `add_products` takes it."""
        if not ((dot := self.dot_product(factor.size, lanes)) and dot.is_planar):
            return shuffle([units], [index] * lanes)
        terms = 32 // factor.bits
        factors = units.view(factor * (terms * units.type.lanes))
        picks = [index * terms + term for _, term in dot.order(1)]
        return shuffle([factors], picks).view(i32 * lanes)

    def multiply_shift(self, x: Value, multiplier: Value, nudge: Value, places: Value) -> Value:
        """The low half of `(x * multiplier + nudge) >> places`, of int32s. `nudge` is not negative,
        and `places` is under 32."""
        return ((x.to(i64) * multiplier.to(i64) + nudge.to(i64)) >> places.to(i64)).to(i32)

    def multiply_high(self, x: Value, multiplier: Value, rounds: bool) -> Value:
        """`x * multiplier / 2**31`, down or to the nearest. `multiplier` is not negative."""
        return self.multiply_shift(x, multiplier, constant(rounds << 30, i32), constant(31, i32))

    def saturate(self, x: Value, type: Type) -> Value:
        """From 32 bits to the nearest of a narrower integer."""
        least, largest = type.limits
        return clamp(x, max(least, x.type.limits[0]), largest).to(type)

    def truncate(self, x: Value, type: Type) -> Value:
        """To signed integers. Out of range, floats give what C does there, as in onnxruntime."""
        return intrinsic("fptosi.sat", type * x.type.lanes, x)

    def look_up(self, table: Pointer, index: Value) -> Value:
        """Each lane's entry. It may read four bytes at any, or all 256 of a table of bytes."""
        element, lanes = table.element, index.type.lanes
        if lanes == 1:
            return table[index]
        if element.size >= 4:
            return table.gather(index.to(i32))
        words = table.gather(index.to(i32), i32)
        return words.to(unsigned(element.size)).view(element * lanes)

    @staticmethod
    def host_flags() -> str:
        """The features that this machine has and lacks, as in "+avx2,-fma"."""
        return str(llvm.get_host_cpu_features().flatten())

    def features_present(self) -> Iterator[tuple[str, Value]]:
        """Each of its features, and whether the processor that runs this code has it too."""
        return iter(())
