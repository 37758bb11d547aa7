# mypy: allow-untyped-defs, allow-untyped-calls
"""Functions that are simplest in Python itself. They are translated as a user's are."""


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
