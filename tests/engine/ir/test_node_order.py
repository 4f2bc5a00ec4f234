"""A node's place in its block, and in the graph."""

import pytest

from jitserve.engine.errors import IRError
from jitserve.engine.ir import Graph


def test_a_block_is_a_ring_with_sentinels(graph, nodes):
    assert nodes.one.next_in_graph == (nodes.sum, graph.param_node)
    assert nodes.square.next is graph.return_node
    assert graph.return_node.next is graph.param_node
    assert graph.param_node.prev is graph.return_node
    assert graph.create("test::op").next_in_graph == (None, None)


def test_iterators_start_with_self_and_stay_in_the_block(nodes):
    assert list(nodes.sum.iterator()) == [nodes.sum, nodes.chosen, nodes.square]
    assert list(nodes.chosen.reverse_iterator()) == [nodes.chosen, nodes.sum, nodes.one]
    assert list(nodes.relu.iterator()) == [nodes.relu, nodes.tanh]


def test_a_loop_over_nodes_skips_the_removed_and_the_new(graph):
    block = graph.create("test::owner").add_block()
    first, second, third = (block.append_node(graph.create("test::op")) for _ in range(3))
    seen = []
    for node in block.nodes:
        seen.append(node)
        if node is first:
            second.destroy()
            graph.create("test::op").insert_after(first)
            first.destroy()
    assert seen == [first, third]


def test_insertion_returns_self(graph, nodes):
    before, after = graph.create("test::a"), graph.create("test::b")
    assert before.insert_before(nodes.neg) is before
    assert after.insert_after(nodes.neg) is after
    assert list(nodes.neg.owning_block.nodes) == [before, nodes.neg, after]


def test_insertion_errors(graph, nodes):
    new = graph.create("test::op")
    attempts = {
        "already in a block": lambda: nodes.sum.insert_after(nodes.one),
        "not in a block": lambda: new.insert_before(graph.create("test::op")),
        "far side of prim::Return": lambda: new.insert_after(graph.return_node),
        "far side of prim::Param": lambda: new.insert_before(graph.param_node),
        "another graph": lambda: new.insert_before(Graph().return_node),
    }
    for message, attempt in attempts.items():
        with pytest.raises(IRError, match=message):
            attempt()


def test_moves_cross_blocks_and_check_no_dependencies(graph, nodes):
    nodes.neg.move_before(nodes.one)
    nodes.sum.move_after(nodes.tanh)
    assert list(graph.nodes) == [nodes.neg, nodes.one, nodes.chosen, nodes.square]
    assert nodes.sum.owning_block is nodes.tanh.owning_block


def test_a_refused_move_leaves_the_node_in_place(graph, nodes):
    attempts = {
        "not in a block": lambda: graph.create("test::op").move_before(nodes.sum),
        "its own blocks": lambda: nodes.chosen.move_after(nodes.relu),
        "far side": lambda: nodes.sum.move_after(graph.return_node),
        "cannot leave": lambda: graph.return_node.move_before(nodes.sum),
    }
    for message, attempt in attempts.items():
        with pytest.raises(IRError, match=message):
            attempt()
    graph.check()


@pytest.mark.parametrize("pair", ["one sum", "sum relu", "relu tanh", "neg square"])
def test_order_is_strict(nodes, pair):
    early, late = (getattr(nodes, name) for name in pair.split())
    assert early.is_before(late)
    assert late.is_after(early)
    assert not early.is_after(late)
    assert not late.is_before(early)


@pytest.mark.parametrize("pair", ["sum sum", "chosen relu", "relu neg"])
def test_self_owners_and_opposite_arms_have_no_order(nodes, pair):
    a, b = (getattr(nodes, name) for name in pair.split())
    assert not a.is_before(b)
    assert not a.is_after(b)
    assert not b.is_dominated_by(a)


def test_domination_needs_an_enclosing_block(nodes):
    assert nodes.tanh.is_dominated_by(nodes.relu)
    assert nodes.tanh.is_dominated_by(nodes.sum)
    assert not nodes.square.is_dominated_by(nodes.relu)
    assert not nodes.sum.is_dominated_by(nodes.square)


def test_common_ancestor_and_depth(graph, nodes):
    assert nodes.relu.find_common_ancestor_block_with(nodes.tanh) is nodes.chosen.blocks[0]
    assert nodes.relu.find_common_ancestor_block_with(nodes.neg) is graph.block
    assert (nodes.sum.blocks_from_graph_block, nodes.neg.blocks_from_graph_block) == (0, 1)


@pytest.mark.parametrize("query", ["is_before", "is_after", "find_common_ancestor_block_with"])
def test_order_needs_attached_nodes_of_one_graph(graph, nodes, query):
    for other in (graph.create("test::op"), Graph().return_node):
        with pytest.raises(IRError):
            getattr(nodes.sum, query)(other)


def test_depth_needs_an_attached_node(graph):
    with pytest.raises(IRError, match="not in a block"):
        _ = graph.create("test::op").blocks_from_graph_block


@pytest.mark.parametrize("insert", ["insert_before", "insert_after"])
@pytest.mark.parametrize("follows_the_new_node", [False, True])
def test_order_survives_crowding_one_spot(graph, nodes, insert, follows_the_new_node):
    anchor = nodes.sum
    for _ in range(500):
        new = getattr(graph.create("test::op"), insert)(anchor)
        assert new.prev.is_before(new)
        assert new.is_before(new.next)
        anchor = new if follows_the_new_node else anchor
    assert all(node.is_before(node.next) for node in graph.nodes)
