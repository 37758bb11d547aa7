# mypy: allow-untyped-defs, allow-untyped-calls
"""Functions that are simplest in Python itself. They are translated as a user's are."""

import numpy as np


def larger(a, b):
    return b if b > a else a


def smaller(a, b):
    return b if b < a else a


def pick_from_many(pick, items):
    best = items[0]
    for index in range(1, len(items)):
        best = pick(best, items[index])
    return best


def pick_from_few(pick, a, b, c=None):
    return pick(a, b) if c is None else pick(pick(a, b), c)


def quotient_and_rest(a, b):
    return a // b, a % b


def integer_power(base, exponent):
    if exponent < 0:
        raise ValueError("a negative power of an integer is a float")
    result = 1
    while exponent:
        if exponent & 1:
            result *= base
        exponent >>= 1
        if exponent:
            base *= base
    return result


def argsort(x, is_stable):
    """A merge sort of a vector, with NaN last."""
    order, merged, width = np.arange(len(x)), np.arange(len(x)), 1
    while width < len(x):
        for start in range(0, len(x), width + width):
            middle, end = min(start + width, len(x)), min(start + width + width, len(x))
            left, right = start, middle
            for place in range(start, end):
                if left == middle or (right < end and _precedes(x[order[right]], x[order[left]])):
                    merged[place], right = order[right], right + 1
                else:
                    merged[place], left = order[left], left + 1
        order, merged, width = merged, order, width + width
    if not is_stable:
        for place in range(1, len(x)):
            if not _precedes(x[order[place - 1]], x[order[place]]):
                raise ValueError("the order of equal elements depends on how NumPy was built")
    return order


def _precedes(a, b):
    return (a < b) | ((b != b) & (a == a))
