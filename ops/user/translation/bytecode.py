"""A function's bytecode as blocks of steps. numba reads it; nothing else here touches numba."""

import dis
import inspect
import operator
import re
from collections import Counter
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any, Final, Literal

import numba
from numba.core import bytecode, interpreter, ir

from onnx_ferry.ops.user.translation.objects import UnsupportedError

_OPCODES: Final = re.compile(
    r"(LOAD_FAST|STORE_FAST|POP_JUMP|JUMP|UNARY|BINARY|FORMAT)_\w+|(LOAD|STORE)_FAST|TO_BOOL"
    r"|LOAD_(CONST|GLOBAL|DEREF|ATTR|METHOD|ASSERTION_ERROR)|STORE_(SUBSCR|SLICE)|LIST_EXTEND"
    r"|BUILD_(TUPLE|LIST|SLICE|STRING)|(COMPARE|IS|CONTAINS)_OP|UNPACK_SEQUENCE|RAISE_VARARGS"
    r"|(GET|FOR)_ITER|END_FOR|RETURN_(VALUE|CONST)|PRECALL|CALL|CALL_KW|KW_NAMES|CALL_INTRINSIC_1"
    r"|COPY|SWAP|POP_TOP|PUSH_NULL|NOP|RESUME|EXTENDED_ARG|COPY_FREE_VARS"
)
_CONSTRUCTS: Final = {
    **dict.fromkeys(["MAKE_FUNCTION", "LOAD_CLOSURE"], "a comprehension or an inner function"),
    **dict.fromkeys(["CHECK_EXC_MATCH", "POP_EXCEPT"], "a try statement"),
    "LIST_APPEND": "a comprehension",
    "BEFORE_WITH": "a with statement",
}
"""Plainer words for the commonest of the others."""

prange: Final = numba.prange


@dataclass(frozen=True)
class Constant:
    value: Any


@dataclass
class Step:
    """`target = action(*operands)`. An operand is a variable's name or a `Constant`.

    "call" has the callee first, and last an operand for each of its `keywords`. "next" gives a pair
    of an item and whether there was one. "jump" and "branch" go to their `labels`.
    """

    action: Literal["assign", "call", "next", "jump", "branch", "return", "raise"]
    operands: tuple[str | Constant, ...]
    target: str = "$"
    keywords: tuple[str, ...] = ()
    labels: tuple[int, ...] = ()
    line: int = 0
    live: set[str] = field(default_factory=set)
    """The variables that this step or a later one may read."""


@dataclass(frozen=True, eq=False)
class Routine:
    function: FunctionType
    blocks: dict[int, list[Step]]
    temporaries: set[str]
    """The parts of expressions, which are read once."""
    counters: set[str]
    """The variables that a loop assigns anew."""

    def link_of_turns(self, head: int) -> str | None:
        """What keeps the turns of the `for` loop at `head` in order, arrays aside."""
        body = [self.blocks[head][-1].labels[0]]
        for label in body:  # It grows meanwhile.
            body += {*self.blocks[label][-1].labels} - {head, *body}
        steps = [step for label in body for step in self.blocks[label]]
        carried = {step.target for step in steps} & self.blocks[head][0].live
        if any(step.action == "return" for step in steps) or any(x[0] == "$" for x in carried):
            return "a turn may leave the loop"
        return f"{min(carried)} outlives a turn" if carried else None


class _NoShortcuts:
    def assign(self, source: Any, _target: Any) -> Any:
        return source

    def get_assignment_source(self, _name: str) -> None:
        return None


class _LiteralReader(interpreter.Interpreter):  # type: ignore[misc]
    """numba's, less the removal of copies, which is wrong for some chained assignments."""

    assigner = property(lambda _: _NoShortcuts(), lambda *_: None)

    def _remove_unused_temporaries(self) -> None:
        pass


def read(function: FunctionType) -> Routine:
    code = function.__code__
    if code.co_flags & inspect.CO_VARKEYWORDS:
        raise UnsupportedError("a function with a ** parameter").at(code, code.co_firstlineno)
    for item in dis.get_instructions(code):
        line = item.positions and item.positions.lineno
        if line and not _OPCODES.fullmatch(item.opname):
            raise UnsupportedError(_CONSTRUCTS.get(item.opname, item.opname)).at(code, line)
    if code.co_exceptiontable or code.co_cellvars:
        raise UnsupportedError("a handler or an inner function").at(code, code.co_firstlineno)
    try:
        identity = bytecode.FunctionIdentity.from_function(function)
        source = _LiteralReader(identity).interpret(bytecode.ByteCode(identity))
    except Exception as error:  # numba lets errors of every class escape.
        line = getattr(getattr(error, "loc", None), "line", None) or code.co_firstlineno
        raise UnsupportedError("bytecode that numba can't read").at(code, line) from error
    blocks = {
        label: [_located(code, x) for x in block.body] for label, block in source.blocks.items()
    }
    _mark_live(blocks)
    steps = [step for block in blocks.values() for step in block]
    reads = Counter(x for step in steps for x in step.operands if isinstance(x, str))
    writes = Counter(step.target for step in steps)
    loops = [(head, end) for end in blocks for head in blocks[end][-1].labels if head <= end]
    repeated = (x for label, x in blocks.items() if any(a <= label <= b for a, b in loops))
    return Routine(
        function,
        blocks,
        {name for name, count in reads.items() if count == 1 and name.startswith("$")},
        {step.target for block in repeated for step in block if writes[step.target] > 1},
    )


def unpack(sequence: object, count: int) -> None:
    """Stands for the right side of `a, b = sequence`."""


def pack(kind: type, *items: object) -> None:
    """Stands for `(a, b)` or `[a, b]`."""


def _located(code: CodeType, statement: Any) -> Step:
    try:
        step = _step(statement)
    except UnsupportedError as error:
        raise error.at(code, statement.loc.line) from None
    step.line = statement.loc.line
    return step


def _step(statement: Any) -> Step:
    match statement:
        case ir.Assign():
            step = _expression(statement.value)
            step.target = _name(statement.target)
            return step
        case ir.SetItem():
            return _call(operator.setitem, statement.target, statement.index, statement.value)
        case ir.Jump():
            return Step("jump", (), labels=(statement.target,))
        case ir.Branch():
            labels = statement.truebr, statement.falsebr
            return Step("branch", (_name(statement.cond),), labels=labels)
        case ir.Return():
            return Step("return", (_name(statement.value),))
        case ir.Raise() if statement.exception:
            return Step("raise", (_name(statement.exception),))
    raise UnsupportedError("this statement")


def _expression(value: Any) -> Step:
    if isinstance(value, (ir.Var, ir.Arg)):
        return Step("assign", (_name(value),))
    if isinstance(value, (ir.Const, ir.Global, ir.FreeVar)):
        return Step("assign", (Constant(value.value),))
    match getattr(value, "op", None):
        case "cast":
            return Step("assign", (_name(value.value),))
        case "iternext":
            return Step("next", (_name(value.value),))
        case "call" if not (value.vararg or value.varkwarg):
            keywords = dict(value.kws)
            step = _call(value.func, *value.args, *keywords.values())
            step.keywords = tuple(keywords)
            return step
        case "binop" | "inplace_binop":
            return _call(value.fn, value.lhs, value.rhs)
        case "unary":
            return _call(value.fn, value.value)
        case "getattr":
            return _call(getattr, value.value, value.attr)
        case "getitem" | "static_getitem":
            return _call(operator.getitem, value.value, value.index)
        case "pair_first" | "pair_second":
            return _call(operator.getitem, value.value, int(value.op == "pair_second"))
        case "getiter":
            return _call(iter, value.value)
        case "exhaust_iter":
            return _call(unpack, value.value, value.count)
        case "build_tuple" | "build_list":
            return _call(pack, tuple if value.op == "build_tuple" else list, *value.items)
    raise UnsupportedError("this expression")


def _name(variable: Any) -> str:
    """Python's own, where numba numbers some assignments."""
    return str(variable.name if variable.name[0] == "$" else variable.name.partition(".")[0])


def _call(*operands: Any) -> Step:
    return Step("call", tuple(_name(x) if isinstance(x, ir.Var) else Constant(x) for x in operands))


def _mark_live(blocks: dict[int, list[Step]]) -> None:
    changed = True
    while changed:
        changed = False
        for block in reversed(blocks.values()):
            live = {name for label in block[-1].labels for name in blocks[label][0].live}
            for step in reversed(block):
                live = live - {step.target} | {x for x in step.operands if isinstance(x, str)}
                changed |= live != step.live
                step.live = live
