"""The demo command."""

from importlib import resources

import click
import numpy as np

from onnx_ferry.cli.terminal import say, working
from onnx_ferry.graphs.operator import DOMAIN, operator_name

_EXAMPLES = (
    ("TOSA", "lookup.tosa", [[4, 0, 2, 0]]),
    ("MindSpore Lite", "dedup.ms", [7, 3, 7, 7, 1, 3, 9, 1]),
)


@click.command()
def demo() -> None:
    """Convert and run two small models that ship with the package."""
    from onnx_ferry import convert, session

    for dialect, name, numbers in _EXAMPLES:
        with working(f"Converting and running {name}"):
            with resources.as_file(resources.files("onnx_ferry.models") / name) as path:
                model = convert(path)
            feeds = {model.graph.input[0].name: np.array(numbers, np.int32)}
            results = session(model).run(None, feeds)
        ours = [operator_name(x.op_type) for x in model.graph.node if x.domain == DOMAIN]
        say(f"{name} ({dialect}) became {', '.join(ours)}")
        outputs = zip((output.name for output in model.graph.output), results, strict=True)
        for role, tensors in (("in ", feeds.items()), ("out", outputs)):
            for label, array in tensors:
                prefix = f"  {role} {label} = "
                click.echo(prefix + np.array2string(array, separator=", ", prefix=prefix))
