"""What a user should hear about a module before running it."""

from collections.abc import Iterator

from ..ir import Graph, Node
from .program import Program

_TRAINING_FLAGS = {"dropout": "train", "batch_norm": "training", "rrelu": "training"}


def unsupported_operators(program: Program) -> list[str]:
    names = {node.s("name") for _, node in _nodes(program) if node.kind == "prim::MissingOperator"}
    return sorted(names)


def warnings_for(program: Program) -> list[str]:
    found = [f"{name} cannot run: {error}" for name, error in program.compile_errors.items()]
    found += [
        f"the operator {name} is not supported: a call that reaches it will fail"
        for name in unsupported_operators(program)
    ]
    training = {(name, node.kind) for name, node in _nodes(program) if _is_training(node)}
    found += [
        f"{name} runs {kind} in training mode, so its answers are random or depend on the batch; "
        "call eval() before saving the model if that is not meant"
        for name, kind in sorted(training)
    ]
    return found


def _nodes(program: Program) -> Iterator[tuple[str, Node]]:
    for name, function in program.functions.items():
        if name not in program.compile_errors:
            yield from ((name, node) for node in _with_forks(program.frozen_graph(function)))


def _with_forks(graph: Graph) -> Iterator[Node]:
    for node in graph.walk():
        yield node
        if node.has_attribute("Subgraph"):
            yield from _with_forks(node.g("Subgraph"))


def _is_training(node: Node) -> bool:
    schema = node.maybe_schema
    if schema is None:
        return False
    if schema.index_of("dropout") is not None and schema.index_of("train") is not None:
        return bool(node.get("dropout") and node.get("train"))  # a recurrent layer
    for word, flag in _TRAINING_FLAGS.items():
        if word in node.kind and schema.index_of(flag) is not None:
            drops_nothing = schema.index_of("p") is not None and node.get("p") == 0
            return bool(node.get(flag)) and not drops_nothing
    return False
