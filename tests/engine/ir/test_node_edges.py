"""A node's identity, metadata, inputs, outputs and blocks."""

import pytest

from jitserve.engine.errors import IRError
from jitserve.engine.ir import Graph, Use
from jitserve.engine.ir.source import CallStack, Source, SourceRange
from jitserve.engine.ir.types import INT, TENSOR

WHERE = SourceRange(Source("y = x + 1", "model.py"), 1, 4, 9)


@pytest.fixture
def foreign():
    return Graph().add_input("foreign")


def test_kind_is_fixed(nodes):
    assert nodes.sum.kind == "aten::add"
    with pytest.raises(AttributeError):
        nodes.sum.kind = "aten::sub"


def test_kind_needs_a_namespace(graph):
    with pytest.raises(IRError, match="namespace"):
        graph.create("add")


def test_a_new_node_has_a_graph_but_no_block(graph):
    node = graph.create("test::op")
    assert (node.owning_graph, node.owning_block) == (graph, None)
    assert graph.append_node(node).owning_block is graph.block


def test_source_range_starts_empty(nodes):
    assert not nodes.sum.source_range
    nodes.sum.source_range = WHERE
    assert str(nodes.sum.source_range) == "model.py:1:4"
    assert nodes.sum.source_range.highlight() == "    y = x + 1\n        ^^^^^"


def test_scope_starts_as_the_current_one(graph):
    with graph.in_scope("encoder"), graph.in_scope("fc"):
        inner = graph.create("test::op")
    outer = graph.create("test::op")
    assert (inner.scope_name, outer.scope_name) == ("encoder/fc", "")
    outer.scope = inner.scope.push("bias")
    assert outer.scope_name == "encoder/fc/bias"
    outer.scope = None
    assert outer.scope_name == ""


def test_historic_schema_name_survives_a_copy(graph, nodes):
    assert nodes.sum.historic_schema_name is None
    nodes.sum.historic_schema_name = "aten::add.old"
    assert graph.copy().find_all("aten::add")[0].historic_schema_name == "aten::add.old"


def test_copy_metadata_takes_the_call_stack_only_if_there_is_one(nodes):
    assert nodes.sum.callstack is None
    nodes.relu.callstack = stack = CallStack("helper", WHERE)
    nodes.sum.source_range, nodes.sum.scope = WHERE, nodes.sum.scope.push("fc")
    assert nodes.relu.copy_metadata(nodes.sum) is nodes.relu
    assert (nodes.relu.source_range, nodes.relu.scope_name) == (WHERE, "fc")
    assert nodes.relu.callstack is stack
    assert nodes.sum.copy_metadata(nodes.relu).callstack is stack


def test_wrap_gives_one_handle_that_outlives_the_node(graph):
    node = graph.create("test::op")
    handle = node.wrap()
    assert node.wrap() is handle
    assert handle.elem is node
    node.destroy()
    assert handle.elem is None


@pytest.mark.parametrize("name", ["inputs", "outputs", "blocks"])
def test_sequences_are_read_only(nodes, name):
    with pytest.raises(TypeError):
        getattr(nodes.chosen, name)[0] = None
    with pytest.raises(AttributeError):
        setattr(nodes.chosen, name, ())


def test_input_and_output_by_index_or_alone(nodes, values):
    assert (nodes.sum.input(1), nodes.relu.input()) == (values.y, values.sum)
    assert nodes.sum.output() is nodes.sum.output(0) is values.sum
    for call in (nodes.sum.input, nodes.x.output):
        with pytest.raises(IRError, match="exactly one"):
            call()


@pytest.mark.parametrize("index", [-1, 3])
@pytest.mark.parametrize(
    "method", ["input", "output", "remove_input", "erase_output", "erase_block"]
)
def test_bad_indices_are_refused(nodes, method, index):
    with pytest.raises(IRError, match="out of range"):
        getattr(nodes.sum, method)(index)


def test_a_return_counts_as_a_use(graph, nodes):
    assert nodes.tanh.has_uses
    assert not graph.create("test::op").has_uses


def test_add_and_insert_input_shift_offsets(nodes, values):
    node = nodes.relu
    assert node.add_input(values.flag) is values.flag
    assert node.insert_input(0, values.one) is values.one
    assert node.inputs == (values.one, values.sum, values.flag)
    assert Use(node, 2) in values.flag.uses
    assert Use(node, 1) not in values.flag.uses


def test_values_of_another_graph_are_refused(graph, nodes, values, foreign):
    edits = [
        lambda: nodes.sum.add_input(foreign),
        lambda: nodes.sum.insert_input(0, foreign),
        lambda: nodes.sum.replace_input(0, foreign),
        lambda: nodes.sum.replace_input_with(values.x, foreign),
        lambda: nodes.sum.replace_input_with(foreign, values.x),
        lambda: values.x.replace_all_uses_with(foreign),
        lambda: graph.create("test::op", [values.x, foreign]),
    ]
    for edit in edits:
        with pytest.raises(IRError, match="another graph"):
            edit()
    assert values.x.uses == (Use(nodes.sum, 0),)


def test_replace_input_returns_the_old_value(nodes, values):
    assert nodes.sum.replace_input(0, values.y) is values.x
    assert not values.x.has_uses
    assert set(values.y.uses) == {Use(nodes.sum, 0), Use(nodes.sum, 1)}
    with pytest.raises(IRError, match="out of range"):
        nodes.sum.replace_input(3, values.y)


def test_replace_input_with_replaces_every_occurrence(nodes, values):
    nodes.square.replace_input_with(values.chosen, values.x)
    nodes.square.replace_input_with(values.y, values.sum)
    assert nodes.square.inputs == (values.x, values.x)
    assert not values.chosen.has_uses


def test_removing_inputs_drops_their_uses(nodes, values):
    nodes.sum.remove_input(0)
    assert (values.x.uses, values.y.uses) == ((), (Use(nodes.sum, 0),))
    nodes.sum.remove_all_inputs()
    assert nodes.sum.inputs == values.y.uses == ()


def test_new_outputs_are_tensors_and_shift_offsets(nodes, values):
    last, first = nodes.one.add_output(), nodes.one.insert_output(0)
    assert nodes.one.outputs == (first, values.one, last)
    assert [value.offset for value in nodes.one.outputs] == [0, 1, 2]
    assert first.type is last.type is TENSOR
    nodes.one.erase_output(0)
    assert values.one.offset == 0


def test_outputs_in_use_cannot_be_erased(graph, nodes):
    for erase in (lambda: nodes.sum.erase_output(0), nodes.sum.remove_all_outputs):
        with pytest.raises(IRError, match="still used by aten::relu, aten::neg"):
            erase()
    unused = graph.create("test::op", num_outputs=2)
    unused.remove_all_outputs()
    assert unused.outputs == ()


def test_permutations_give_slot_k_the_old_slot_order_k(nodes, values):
    nodes.sum.permute_inputs([2, 0, 1])
    assert nodes.sum.inputs == (values.one, values.x, values.y)
    assert values.x.uses == (Use(nodes.sum, 1),)
    nodes.x.permute_outputs([1, 2, 0])
    assert nodes.x.outputs == (values.y, values.flag, values.x)
    assert values.x.offset == 2


@pytest.mark.parametrize("order", [[0, 1], [0, 0, 1], [0, 1, 3], [-1, 0, 1]])
def test_only_full_permutations_are_accepted(nodes, order):
    for permute in (nodes.sum.permute_inputs, nodes.x.permute_outputs):
        with pytest.raises(IRError, match="not a permutation"):
            permute(order)


def test_replace_all_uses_with_compares_counts_but_not_types(graph, nodes, values):
    nodes.sum.replace_all_uses_with(nodes.one)
    assert nodes.relu.input() is nodes.neg.input() is values.one
    with pytest.raises(IRError, match="outputs"):
        nodes.relu.replace_all_uses_with(graph.create("test::op", num_outputs=2))


def test_replace_with_new_symbol_makes_a_twin(nodes):
    old = nodes.sum.i_("tag", 7)
    old.source_range = WHERE
    twin = old.replace_with_new_symbol("aten::sub")
    assert (twin.kind, twin.next, twin.inputs) == ("aten::sub", old, old.inputs)
    assert (twin.i("tag"), twin.source_range) == (7, WHERE)
    assert nodes.relu.input() is twin.output()
    assert not old.has_uses


def test_replace_with_new_symbol_keeps_types_but_not_blocks(nodes):
    assert nodes.one.replace_with_new_symbol("test::op").output().type is INT
    assert nodes.chosen.replace_with_new_symbol("test::op").blocks == ()


def test_replace_with_new_symbol_cannot_lose_the_operator(graph, nodes):
    with pytest.raises(IRError, match="only one of"):
        nodes.sum.replace_with_new_symbol("aten::relu")
    graph.check()


def test_erase_block_destroys_its_contents(nodes, values):
    added, handle = nodes.chosen.add_block(), nodes.relu.wrap()
    assert (added.owning_node, list(added.nodes)) == (nodes.chosen, [])
    nodes.chosen.erase_block(0)
    assert nodes.chosen.blocks == (nodes.neg.owning_block, added)
    assert handle.elem is None
    assert values.sum.uses == (Use(nodes.neg, 0),)


def test_destroy_releases_everything(graph, nodes, values):
    with pytest.raises(IRError, match="still used"):
        nodes.chosen.destroy()
    values.chosen.replace_all_uses_with(values.x)
    nodes.chosen.destroy()
    assert values.flag.uses == values.sum.uses == ()
    assert nodes.sum.next is nodes.square
    graph.check()


def test_a_destroyed_node_is_unusable(graph, values):
    node = graph.create("test::op", [values.x])
    node.destroy()
    for use in (lambda: node.add_input(values.x), lambda: graph.append_node(node), node.destroy):
        with pytest.raises(IRError, match="destroyed"):
            use()


def test_sentinels_cannot_be_destroyed(graph):
    with pytest.raises(IRError, match="cannot leave its block"):
        graph.return_node.destroy()
    assert len(graph.outputs) == 1


def test_a_taken_name_gets_a_suffix(values):
    values.y.debug_name = "x"
    assert (values.x.debug_name, values.y.debug_name) == ("x", "x.1")
