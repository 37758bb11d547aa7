"""A table from 32-bit hashes to numbers, which one vector comparison searches.

A bucket is a cache line: seven hashes and how many are in use, then their numbers plus one and a
zero. What finds its bucket full goes to the next, which is rare.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from onnx_ferry.ops.compiler.control import break_, loop, when, while_
from onnx_ferry.ops.compiler.intrinsics import intrinsic, maximum
from onnx_ferry.ops.compiler.memory import Pointer, clear, prefetch, stack
from onnx_ferry.ops.compiler.types import address, i32, i64, u8, u32, u64
from onnx_ferry.ops.compiler.values import Value, constant, select, shuffle, variable
from onnx_ferry.ops.kernels.host import Call

LANES = 8
BATCH = 1 << 10
AHEAD = 24
"""How many searches before its own a bucket is asked for."""
_PLACES = LANES - 1
_CACHED_BUCKETS = 1 << 12
_USUAL_LOAD, _MOST_LOAD = 4, 5
"""Entries a bucket, in a table of the size that was asked for and in one that must grow."""
_TASK_BUCKETS = 1 << 12


@dataclass(frozen=True)
class Bucket:
    words: Pointer

    @property
    def used(self) -> Value:
        return self.words[_PLACES]

    def matches(self, digest: Value) -> Value:
        """A mask of the places with this hash. It may have unused places too."""
        return self.words.load(LANES) == digest

    def number(self, place: Value) -> Value:
        return self.words[place + LANES].to(i64) - 1

    def is_open_to(self, digest: Value) -> Value:
        """Whether it has room and lacks this hash, which is then nowhere in the table."""
        return self.matches(digest).view(u8).to(u32) | (self.used == _PLACES).to(u32) == 0

    def append(self, digest: Value, number: Value) -> None:
        place = self.used.to(i64)
        self.words[place], self.words[place + LANES] = digest, (number + 1).to(u32)
        self.words[_PLACES] = (place + 1).to(u32)

    def prefetch(self) -> None:
        prefetch(self.words)


def _guess_vector(buckets: Sequence[Bucket], digests: Sequence[Value]) -> Value:
    rows = [
        select(bucket.matches(digest), (bucket.words + LANES).load(LANES), 0)
        for bucket, digest in zip(buckets, digests, strict=True)
    ]
    # Halve every row, two to a vector, until each is one lane. Only the last round crosses the
    # middle of a register.
    for evens in (
        [0, 8, 1, 9, 4, 12, 5, 13],
        [0, 1, 8, 9, 4, 5, 12, 13],
        [0, 1, 2, 3, 8, 9, 10, 11],
    ):
        odds = [lane + (2 if len(rows) > 2 else 4) for lane in evens]
        pairs = [rows[i : i + 2] for i in range(0, len(rows), 2)]
        rows = [maximum(shuffle(pair, evens), shuffle(pair, odds)) for pair in pairs]
    return rows[0].to(i32) - 1


@dataclass(frozen=True)
class Table:
    words: Pointer
    buckets: Value

    @staticmethod
    def empty() -> "Table":
        """Of variables, which `resize` sets."""
        return Table(Pointer(variable(0, address), u32), variable(0))

    @property
    def capacity(self) -> Value:
        return _MOST_LOAD * self.buckets

    def __getitem__(self, position: Value) -> Bucket:
        return Bucket(self.words + position * (2 * LANES))

    def home(self, digest: Value) -> Value:
        """It rises with the hash, so resizing is one sequential pass."""
        return (digest.to(u64) * self.buckets.to(u64) >> 32).to(i64)

    def after(self, position: Value) -> Value:
        return select(position + 1 < self.buckets, position + 1, 0)

    def guess(self, digests: Pointer, count: Value, numbers: Pointer) -> None:
        """For whole vectors of hashes, up to a `BATCH`: the number of an entry with that hash in
        its home bucket, or else -1."""
        homes = stack(u32, BATCH + AHEAD)
        for index in loop(count, widen=True):
            homes[index] = self.home(digests[index]).to(u32)
        (homes + count).store(constant(0, u32 * AHEAD))
        for index in loop(-AHEAD, count, LANES):
            with when(self.buckets > _CACHED_BUCKETS):
                for lane in range(LANES):
                    self[homes[index + AHEAD + lane].to(i64)].prefetch()
            with when(index >= 0):
                buckets = [self[homes[index + lane].to(i64)] for lane in range(LANES)]
                hashes = [digests[index + lane] for lane in range(LANES)]
                (numbers + index).store(_guess_vector(buckets, hashes))

    def candidates(self, digest: Value, until: Callable[[], Value]) -> Iterator[Value]:
        """Loop over the numbers of the entries with this hash."""
        position = variable(self.home(digest))
        with while_():
            bucket = self[position]
            places = variable(bucket.matches(digest).view(u8).to(u32) & (1 << bucket.used) - 1)
            with while_(lambda: places != 0):
                yield bucket.number(intrinsic("cttz", u32, places, True))
                places &= places - 1
            with when(until() | (bucket.used < _PLACES)):
                break_()
            position.set(self.after(position))

    def add(self, digest: Value, number: Value) -> None:
        position = variable(self.home(digest))
        with while_(lambda: self[position].used == _PLACES):
            position.set(self.after(position))
        self[position].append(digest, number)

    def resize(self, call: Call, entries: Value) -> None:
        buckets = entries // _USUAL_LOAD + 1
        new = Table(call.scratch(u32, 2 * LANES * buckets), buckets)
        for start, end in call.parallel_ranges(buckets, _TASK_BUCKETS):
            clear(new[start].words, 2 * LANES * (end - start))
        for position in loop(self.buckets):
            old = self[position]
            for place in loop(old.used.to(i64)):
                new.add(old.words[place], old.number(place))
        self.words.address.set(new.words.address)
        self.buckets.set(buckets)
