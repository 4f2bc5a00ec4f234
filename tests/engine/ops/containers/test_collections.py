import pytest
import torch

from jitserve.engine.errors import ExecutionError, LimitError

from .scripts import assert_script_follows_torch, compiled, each_body

pytestmark = pytest.mark.filterwarnings("ignore:Creating a tensor from an empty:UserWarning")


@each_body(
    "len(a), a + a, a * 2, 2 * a, list(a), a[1:], a[::-2], a[-9:9]",
    "a[1], a[-1]",
    "3 in a, a == [3, 1, 3], a != [1], a.count(3), sum(a), any(a), all(a), sorted(a)",
    "min(a), max(a), max(a, [3, 2])",
    "a.index(1)",
    "b = a.copy(); b.append(4); b.insert(-9, 5); b.extend(a); b.reverse(); b, a",
    "b = a.copy(); b[-1] = 7; del b[0]; b",
    "b = a.copy(); b.remove(3); b.pop(), b",
    "b = a.copy(); c = b; b += a; b *= 2; b.sort(reverse=True); b, c",
    "sorted([(x % 2, str(x)) for x in a])",
    "torch.tensor(a), torch.tensor([a, a], dtype=torch.float64)",
    "b: List[int] = torch.tensor(a).tolist(); b",
    "torch.tensor([x / 10 for x in a], dtype=torch.float64), torch.tensor(len(a) > 0)",
)
def test_lists(body):
    assert_script_follows_torch("a: List[int]", body, [([3, 1, 3],), ([0],), ([],)])


def test_lists_of_tensors_compare_by_value():
    body = "a = [x + 1, x, x - 1]; sorted(a), a.index(x * 1), a == [x + 1, x, x - 1]"
    assert_script_follows_torch("x", body, [(torch.tensor(2.0),), (torch.ones(2),)])


@each_body(
    "len(d), 'a' in d, d.get('a'), d.get('z', 9), list(d.keys()), list(d.values())",
    "d['a']",
    "d.items(), dict([('x', 1)])",
    "e = d.copy(); e['z'] = 0; e.update({'b': 5}); e.setdefault('y', 3), e",
    "e = d.copy(); e.pop('z', 4), e.pop('a'), e",
    "e = d.copy(); e.popitem(), e",
    "e = d.copy(); del e['b']; e",
)
def test_dicts(body):
    assert_script_follows_torch("d: Dict[str, int]", body, [({"b": 2, "a": 1},), ({"c": 0},)])


def test_a_missing_key_is_named():
    with pytest.raises(ExecutionError, match="KeyError: pear"):
        compiled("d: Dict[str, int]", "d['pear']")({})


@each_body("[0] * n", "'a'.ljust(n)", "'a'.zfill(n)", "str(['a'.ljust(900)] * 100)")
def test_lists_and_strings_are_limited(limits, body):
    method = compiled("n: int", body)
    limits(allocation_bytes=1000)
    with pytest.raises(LimitError):
        method(2000)
