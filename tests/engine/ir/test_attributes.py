import numpy as np
import pytest

from jitserve.engine.errors import IRError
from jitserve.engine.ir import AttributeKind, Graph
from jitserve.engine.ir.types import INT, STR

ARRAY, SUBGRAPH = np.ones(2), Graph()
SAMPLES = {
    "f": 1.5,
    "fs": [1.5, 2.5],
    "c": 1 + 2j,
    "cs": [1j],
    "i": 2**62,
    "is": [1, 2],
    "s": "a",
    "ss": ["a", "b"],
    "t": ARRAY,
    "ts": [ARRAY],
    "g": SUBGRAPH,
    "gs": [SUBGRAPH],
    "ty": INT,
    "tys": [INT, STR],
    "ival": {"key": (1, None)},
}


def getter(node, kind):
    return getattr(node, "ints" if kind == "is" else kind)


@pytest.fixture
def node():
    return Graph().create("test::op")


def test_there_are_fifteen_kinds():
    assert set(AttributeKind) == set(SAMPLES)


@pytest.mark.parametrize("kind", SAMPLES)
def test_only_the_matching_getter_reads_a_value(node, kind):
    with pytest.raises(IRError, match="no attribute 'a'"):
        getter(node, kind)("a")
    assert getattr(node, f"{kind}_")("a", SAMPLES[kind]) is node
    assert [getter(node, kind)("a")] == [SAMPLES[kind]]  # lists compare arrays by identity
    assert node.kind_of("a") == kind
    for other in SAMPLES.keys() - {kind}:
        with pytest.raises(IRError, match="of kind"):
            getter(node, other)("a")


def test_a_kind_may_be_given_by_its_letters(node):
    assert node.set_attribute("count", "i", 2).i("count") == 2


def test_booleans_are_stored_as_integers(node):
    assert repr(node.i_("a", True).i("a")) == "1"


def test_setting_again_keeps_the_position(node):
    assert (node.has_attributes, node.num_attributes) == (False, 0)
    node.i_("b", 1).i_("a", 2).s_("b", "text")
    assert (node.has_attributes, node.num_attributes) == (True, 2)
    assert (node.attribute_names, node.kind_of("b")) == (["b", "a"], "s")


def test_removal(node):
    assert node.i_("a", 1).has_attribute("a")
    assert node.remove_attribute("a") is node
    assert not node.has_attribute("a")
    for call in (node.remove_attribute, node.kind_of):
        with pytest.raises(IRError, match="no attribute"):
            call("a")


def test_lists_are_not_shared_with_the_caller(node):
    given = [1]
    node.is_("a", given).ints("a").append(2)
    given.append(3)
    assert node.ints("a") == [1]


def test_copy_takes_graphs_deeply_and_tensors_by_reference(node, graph):
    source = Graph().create("test::op").t_("t", ARRAY).g_("g", graph).gs_("gs", [graph])
    assert node.i_("own", 1).copy_attributes(source) is node
    assert node.attribute_names == ["t", "g", "gs"]
    assert node.t("t") is ARRAY
    for copy in (node.g("g"), *node.gs("gs")):
        assert copy is not graph
        assert str(copy) == str(graph)
