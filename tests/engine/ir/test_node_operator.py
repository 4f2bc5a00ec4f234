"""What a node knows through its operator, and how it prints."""

import io

import numpy as np
import pytest

from jitserve.engine.errors import IRError
from jitserve.engine.ir import Graph
from jitserve.engine.ir.source import Source, SourceRange
from jitserve.engine.ir.types import INT, NONE, STR, TENSOR, ListType, OptionalType

ADD = "aten::add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor"
RELU = "aten::relu(Tensor self) -> Tensor"


def test_the_overload_follows_the_input_types(nodes, values):
    assert str(nodes.sum.schema) == ADD
    assert nodes.sum.operator is nodes.sum.maybe_operator
    assert nodes.sum.maybe_schema is nodes.sum.schema
    nodes.sum.replace_input(1, values.one)
    assert nodes.sum.schema.overload_name == "Scalar"


def test_retyping_a_value_clears_the_operator_of_its_users(nodes, values):
    assert nodes.sum.schema.overload_name == "Tensor"
    values.y.type = INT
    assert nodes.sum.schema.overload_name == "Scalar"


@pytest.mark.parametrize("name", ["operator", "schema"])
def test_no_match_shows_types_and_candidates(nodes, values, name):
    values.sum.type = STR
    assert nodes.relu.maybe_operator is nodes.relu.maybe_schema is None
    with pytest.raises(IRError, match=r"(?s)aten::relu\(str\).*aten::relu\(Tensor self\)"):
        getattr(nodes.relu, name)


def test_an_operation_works_on_the_top_of_a_stack(nodes):
    stack = ["below", np.array([1.0]), np.array([2.0]), 10]
    nodes.sum.get_operation()(stack)
    assert [stack[0], stack[1].tolist(), len(stack)] == ["below", [21.0], 2]
    with pytest.raises(IRError, match="needs 3 inputs"):
        nodes.sum.get_operation()([])
    with pytest.raises(IRError, match="no operator"):
        nodes.chosen.get_operation()


def test_matches_checks_name_count_types_and_constants(nodes, values):
    assert nodes.sum.matches(ADD)
    assert nodes.sum.matches(ADD, const_inputs=["alpha"])
    assert not nodes.sum.matches(ADD, const_inputs=["other"])
    assert not nodes.tanh.matches(RELU)
    nodes.sum.remove_input(2)
    assert not nodes.sum.matches(ADD)
    values.sum.type = INT
    assert not nodes.relu.matches(RELU)


def test_matches_binds_type_variables_and_allows_varargs(graph, values):
    ints = graph.add_input("ints", ListType(INT))
    append = graph.insert("aten::append", ints, 1).schema
    assert graph.create("aten::append", [ints, values.one], 0).matches(append)
    assert not graph.create("aten::append", [ints, values.x]).matches(append)
    formatted = graph.insert("aten::format", "{} {}", values.x, values.one)
    assert formatted.matches(formatted.schema)


def test_matches_refuses_an_unregistered_schema(nodes):
    with pytest.raises(IRError, match="no operator is registered"):
        nodes.relu.matches("aten::relu(str self) -> str")


def test_is_member_of(nodes):
    assert nodes.relu.is_member_of({ADD, RELU})
    assert not nodes.tanh.is_member_of({ADD, RELU})


def test_named_inputs(nodes, values):
    assert nodes.sum.has_named_input("alpha")
    assert not nodes.sum.has_named_input("beta")
    assert nodes.sum.named_input("other") is values.y
    with pytest.raises(IRError, match="no operator"):
        nodes.chosen.has_named_input("self")


@pytest.mark.parametrize("method", ["named_input", "get", "is_constant"])
def test_lookups_need_a_schema_and_a_known_name(nodes, method):
    with pytest.raises(IRError, match="no argument 'beta'"):
        getattr(nodes.sum, method)("beta")
    with pytest.raises(IRError, match="no operator"):
        getattr(nodes.chosen, method)("self")


def test_is_constant_tells_none_from_unknown(graph, nodes, values):
    linear = graph.insert("aten::linear", values.x, values.y)
    assert nodes.sum.get("alpha") == 1
    assert linear.get("bias") is linear.get("weight") is None
    assert linear.is_constant("bias")
    assert not linear.is_constant("weight")


def test_must_be_none(graph):
    maybe = OptionalType(INT)
    assert graph.insert_typed("test::op", [], [NONE]).must_be_none
    assert graph.insert_constant(None, maybe).node.must_be_none
    assert graph.create("prim::AutogradZero").must_be_none
    assert not graph.insert_constant(1, maybe).node.must_be_none
    assert not graph.insert_typed("test::op", [], [maybe]).must_be_none
    assert not graph.insert_typed("test::op", [], [NONE, NONE]).must_be_none


def test_dropout_is_random_unless_train_is_constant_false(graph, nodes, values):
    dropouts = [graph.insert("aten::dropout", values.x, 0.5, t) for t in (True, values.flag, False)]
    assert [node.is_nondeterministic for node in dropouts] == [True, True, False]
    assert graph.insert("aten::rand_like", values.x).is_nondeterministic
    assert not nodes.sum.is_nondeterministic


@pytest.mark.parametrize(
    "kind",
    [
        *("prim::Print", "aten::warn", "prim::RaiseException", "aten::save", "aten::manual_seed"),
        *("prim::CallFunction", "prim::CallMethod", "aten::wait", "prim::Enter", "prim::Exit"),
        "prim::PythonOp",
    ],
)
def test_kinds_with_side_effects(graph, kind):
    assert graph.create(kind).has_side_effects


def test_writes_forks_profiles_and_control_flow_have_no_side_effects(graph, nodes, values):
    nodes.chosen.blocks[0].append_node(graph.create("prim::Print", [values.x], 0))
    others = [graph.create(kind) for kind in ("prim::fork", "prim::profile", "prim::Loop")]
    for node in (nodes.chosen, graph.insert("aten::relu_", values.x), *others):
        assert not node.has_side_effects


def test_opaque_operators_have_side_effects_and_unknown_ones_cannot_say(graph):
    assert graph.insert("aten::set_grad_enabled", False).has_side_effects
    with pytest.raises(IRError, match="no operator"):
        _ = graph.create("test::op").has_side_effects


def test_not_executed_op(graph, nodes):
    for kind in ("prim::Constant", "prim::profile", "prim::profile_ivalue"):
        assert graph.create(kind).not_executed_op
    assert not nodes.sum.not_executed_op


def printed(node, *args, **options):
    out = io.StringIO()
    assert node.print(out, *args, **options) is out
    return out.getvalue()


def test_print_options(nodes):
    node = nodes.one
    node.scope, node.source_range = node.scope.push("fc"), SourceRange(Source("", "m.py"), 3, 4)
    line = "%one : int = prim::Constant[value=1](), scope: fc # m.py:3:4\n"
    assert printed(node, 2) == "    " + line
    assert printed(node, source_locations=False) == line.replace(" # m.py:3:4", "")
    assert printed(node, attributes=False) == line.replace("[value=1]", "")
    assert printed(node, scopes=False) == line.replace(", scope: fc", "")


def test_print_without_the_body(nodes):
    assert "\n  block1():\n    %neg : Tensor = aten::neg(%sum)\n    -> (%neg)" in str(nodes.chosen)
    assert printed(nodes.chosen, body=False) == "%chosen : Tensor = prim::If(%flag)"


def test_print_collects_groups(graph, nodes):
    group, groups = graph.insert_typed("test::Group", [], [TENSOR]), [nodes.sum]
    group.g_("Subgraph", Graph())
    assert "= test::Group[Subgraph=<Graph>]()" in printed(group)
    assert "= test::Group_1()" in printed(group, groups=groups)
    assert groups == [nodes.sum, group]


def test_dump(nodes, capsys):
    nodes.relu.dump()
    assert capsys.readouterr().out == "%relu : Tensor = aten::relu(%sum)\n"
