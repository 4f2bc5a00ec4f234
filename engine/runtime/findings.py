"""What a user should hear about a module before running it."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ..errors import CompileError
from ..ir import Graph, Node
from ..ir.types import ClassType
from ..passes.alias import AliasAnalysis
from ..passes.editing import graphs_in

_TRAINING_FLAGS = {"dropout": "train", "batch_norm": "training", "rrelu": "training"}
_OWN_DRAWS = {"aten::_standard_gamma", "aten::_sample_dirichlet", "aten::poisson", "aten::binomial"}
_CONJUGATES = {"aten::conj", "aten::mH", "aten::adjoint", "aten::matrix_H"}


class Findings(NamedTuple):
    warnings: list[str]
    unsupported_operators: list[str]


def findings_in(
    class_: ClassType, graphs: Mapping[str, Graph], errors: Mapping[str, CompileError]
) -> Findings:
    """`graphs` are the simplified methods, and `errors` those that do not compile."""
    nodes = (node for graph in graphs.values() for node in _nodes(graph))
    missing = sorted({node.s("name") for node in nodes if node.kind == "prim::MissingOperator"})
    found = [f"{name} cannot run: {error}" for name, error in errors.items()]
    found += [
        f"the operator {name} is not supported: a call that reaches it will fail"
        for name in missing
    ]
    found += sorted({f"{name} {note}" for name in graphs for note in _surprises(graphs[name])})
    if hooks := ", ".join(class_.pre_hooks + class_.hooks):
        found.append(
            f"the module's hooks ({hooks}) run only in module(...): as in torch, a call of "
            "forward skips them, and so do the server and the command line"
        )
    return Findings(found, missing)


def _nodes(graph: Graph) -> Iterator[Node]:
    return (node for inner in graphs_in(graph) for node in inner.walk())


def _surprises(graph: Graph) -> Iterator[str]:
    nodes = list(_nodes(graph))
    kinds = {node.kind for node in nodes}
    for node in filter(_is_training, nodes):
        yield (
            f"runs {node.kind} in training mode, so its answers are random or depend on the "
            "batch; call eval() before saving the model if that is not meant"
        )
    if "aten::manual_seed" in kinds:
        for kind in kinds & _OWN_DRAWS:
            yield f"seeds itself, but {kind} does not draw torch's numbers from a seed"
    for kind in kinds & {"aten::resize_", "aten::resize_as_"}:
        yield f"calls {kind}, which can only reshape a contiguous tensor or grow an empty one"
    if kinds & _CONJUGATES:
        alias = AliasAnalysis(graph)
        for node in nodes:
            if node.kind in _CONJUGATES and alias.is_written(node.output()):
                yield f"may write through {node.kind}, which copies a complex tensor, unlike torch"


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
