from pathlib import Path

import numpy as np
import pytest

import onnx_ferry as ferry
from onnx_ferry import FerryError
from tests.support.running import assert_identical, open_session, run
from tests.support.tosa_files import Block, Const, convert

PAIR, FLAG, COUNT = np.int32([0, 0]), np.array(True), np.array(0, np.int32)


def branch(name, op, like=PAIR):
    block = Block(name)
    return block.returning(block.add(op, like, like, out=like))


def conditional(*operands, out=PAIR):
    main = Block()
    return main.returning(main.add("COND_IF", *operands, out=out, then_graph="a", else_graph="b"))


def variable(block, **fields):
    return block.tensor(PAIR, name="v", variable=True, variable_name="total", **fields)


@pytest.mark.parametrize(("flag", "want"), [(True, [7, 3]), (False, [3, -1])])
def test_cond_if(flag, want):
    flags = np.full((1, 1), flag)
    model = convert(conditional(flags, PAIR, PAIR), branch("a", "ADD"), branch("b", "SUB"))
    assert_identical(run(model, flags, np.int32([5, 1]), np.int32([2, 2])), [np.int32(want)])


@pytest.mark.parametrize("count", [0, 3])
def test_a_loop_reads_outer_tensors_and_writes_a_variable(count):
    main, test, body = Block(), Block("test"), Block("body")
    limit, step, total = (
        main.input(COUNT),
        main.input(PAIR),
        variable(main, data=np.int32([1, 2]).tobytes()),
    )
    unit = main.operand(Const(COUNT + 1))
    main.add("VARIABLE", out=[])
    last = main.add("WHILE_LOOP", Const(COUNT), out=COUNT, cond_graph="test", body_graph="body")
    main.returning(last, main.add("VARIABLE_READ", total, out=PAIR))
    test.returning(test.add("GREATER", limit, COUNT, out=FLAG))
    added = body.add("ADD", body.add("VARIABLE_READ", variable(body), out=PAIR), step, out=PAIR)
    body.add("VARIABLE_WRITE", added, out=total)
    body.returning(body.add("ADD", COUNT, unit, out=COUNT))

    session = open_session(convert(main, test, body))
    assert [output.name for output in session.get_outputs()][2:] == ["total_next"]
    feeds = {limit: np.array(count, np.int32), step: np.int32([10, 100])}
    for state, start in [({}, [1, 2]), ({"total": np.int32([-5, 0])}, [-5, 0])]:
        want = np.int32(start) + count * feeds[step]
        assert_identical(session.run(None, feeds | state), [feeds[limit], want, want])


@pytest.mark.parametrize(
    ("flag", "result", "state"), [(True, [21, 42], [21, 42]), (False, [10, 20], [11, 22])]
)
def test_variables_as_tosa_translate_writes_them(flag, result, state):
    """The file adds x to `acc`, at first [1, 2], and once more if the flag is set."""
    model = ferry.convert(Path(__file__).with_name("accumulator.tosa"))
    assert [port.name for port in model.graph.input][2:] == ["acc"]
    assert_identical(
        run(model, np.int32([10, 20]), np.array(flag)), [np.int32(result), np.int32(state)]
    )


def test_a_variable_without_an_initial_value_must_be_fed():
    main = Block()
    main.returning(main.add("VARIABLE_READ", variable(main), out=PAIR))
    assert [port.name for port in open_session(convert(main)).get_inputs()] == ["total"]


@pytest.mark.parametrize(
    ("main", "otherwise", "message"),
    [
        (conditional(COUNT, PAIR, PAIR), branch("b", "SUB"), "condition must be one bool"),
        (conditional(PAIR > 0, PAIR, PAIR), branch("b", "SUB"), "condition must be one bool"),
        (conditional(FLAG, PAIR), branch("b", "SUB"), "2 inputs are declared, but there are 1"),
        (
            conditional(FLAG, PAIR, PAIR),
            branch("b", "SUB", COUNT),
            r"block 'b'.*declared as INT32\[\]",
        ),
        (conditional(FLAG, PAIR, PAIR, out=COUNT), branch("b", "SUB"), r"declared as INT32\[\]"),
        (conditional(FLAG, PAIR, PAIR), branch("c", "SUB"), "no block 'b'"),
    ],
)
def test_a_branch_must_fit(main, otherwise, message):
    with pytest.raises(FerryError, match=f"COND_IF.*{message}"):
        convert(main, branch("a", "ADD"), otherwise)


@pytest.mark.parametrize(
    ("callee", "message"), [(lambda n: 0, "nested more than"), (lambda n: n + 1, "more than once")]
)
def test_blocks_cannot_multiply(callee, message):
    blocks = [Block(f"b{n}_") for n in range(15)]
    for n, block in enumerate(blocks[:-1]):
        name = blocks[callee(n)].name
        block.add("COND_IF", Const(FLAG), out=[], then_graph=name, else_graph=name)
    with pytest.raises(FerryError, match=message):
        convert(*blocks)
