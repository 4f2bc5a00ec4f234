"""Seeded random edits, checked against a naive account of uses and order."""

import random
from collections import defaultdict

import pytest

from jitserve.engine.ir import Graph, Use, parse_ir
from jitserve.engine.ir.type_parser import parse_type

TYPES = [parse_type(text) for text in ("int", "Tensor?", "Float(2, *)", "(str, int[])")]
NAMES = ["x", "x.1", "input", "7", "a b", ""]


def blocks_of(graph):
    return [graph.block, *(block for node in graph.walk() for block in node.blocks)]


def visible_at(node):
    """The values that `node` may use."""
    block = node.owning_block
    earlier = [block.param_node, *block.nodes, block.return_node]
    values = [value for other in earlier[: earlier.index(node)] for value in other.outputs]
    return values + (visible_at(block.owning_node) if block.owning_node else [])


class Editor:
    """Each edit leaves the graph well formed."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.graph = Graph()
        self.graph.add_input("x")

    def step(self):
        nodes = list(self.graph.walk())
        if not nodes or self.random.random() < 0.3:
            self.insert()
            return
        edits = [self.edit_inputs, self.edit_outputs, self.edit_blocks, self.edit_attributes]
        self.random.choice([*edits, self.move, self.destroy])(self.random.choice(nodes))

    def any_place(self):
        block = self.random.choice(blocks_of(self.graph))
        return self.random.choice([*block.nodes, block.return_node])

    def insert(self):
        place = self.any_place()
        inputs = self.random.choices(visible_at(place), k=self.random.randrange(4))
        node = self.graph.create("test::op", inputs, self.random.randrange(3))
        node.insert_after(place.prev)

    def shuffled(self, items):
        return self.random.sample(range(len(items)), len(items))

    def edit_inputs(self, node):
        value = self.random.choice(visible_at(node))
        node.insert_input(self.random.randint(0, len(node.inputs)), value)
        node.permute_inputs(self.shuffled(node.inputs))
        node.replace_input_with(self.random.choice(node.inputs), value)
        if self.random.random() < 0.5:
            node.remove_input(self.random.randrange(len(node.inputs)))

    def edit_outputs(self, node):
        added = node.insert_output(self.random.randint(0, len(node.outputs)))
        added.type, added.debug_name = self.random.choice(TYPES), self.random.choice(NAMES)
        node.permute_outputs(self.shuffled(node.outputs))
        node.owning_block.register_output(added)
        if self.random.random() < 0.5:
            node.output(0).replace_all_uses_with(self.graph.inputs[0])
            node.erase_output(0)

    def edit_blocks(self, node):
        if node.blocks and self.random.random() < 0.3:
            node.erase_block(self.random.randrange(len(node.blocks)))
        else:
            node.add_block().add_input(self.random.choice(NAMES))

    def edit_attributes(self, node):
        number, text = self.random.uniform(-1e9, 1e9), chr(self.random.randrange(0x3000))
        node.f_("a", number).ss_("b", [text, '"\\']).is_("c", [int(number)]).ty_("d", TYPES[2])

    def move(self, node):
        place = self.any_place()
        if node.has_uses or node.blocks or place is node:
            return
        node.move_before(place)
        for i, value in enumerate(node.inputs):
            if value not in visible_at(node):
                node.replace_input(i, self.graph.inputs[0])

    def destroy(self, node):
        for output in node.outputs:
            output.replace_all_uses_with(self.random.choice(visible_at(node)))
        node.destroy()


def assert_uses_are_exact(graph):
    blocks = blocks_of(graph)
    expected = defaultdict(set)
    for node in (*graph.walk(), *(block.return_node for block in blocks)):
        for offset, value in enumerate(node.inputs):
            expected[value].add(Use(node, offset))
    for node in (*graph.walk(), *(block.param_node for block in blocks)):
        for value in node.outputs:
            assert set(value.uses) == expected[value]


def path_to(node):
    """Its position, after that of each enclosing node and the number of the block inside it."""
    block = node.owning_block
    owner = block.owning_node
    prefix = (*path_to(owner), owner.blocks.index(block)) if owner else ()
    return (*prefix, list(block.nodes).index(node))


def comes_before(a, b):
    for depth, (mine, theirs) in enumerate(zip(path_to(a), path_to(b), strict=False)):
        if mine != theirs:
            return depth % 2 == 0 and mine < theirs
    return False


@pytest.mark.parametrize("seed", range(15))
def test_random_edits_keep_uses_order_and_text(seed):
    editor = Editor(seed)
    graph = editor.graph
    for _ in range(120):
        editor.step()
        assert_uses_are_exact(graph)
        if nodes := list(graph.walk()):
            a, b = editor.random.choices(nodes, k=2)
            assert a.is_before(b) == b.is_after(a) == comes_before(a, b)
    graph.check()
    assert str(parse_ir(str(graph))) == str(graph)
    assert_uses_are_exact(graph.copy())
