"""Programs that use each feature of the language. The tests compile this file's text too."""

import math
from enum import Enum
from typing import Any, NamedTuple, Optional, Union

import torch
import torch.nn.functional as F
from torch import Tensor

CALLS = {}
MATRIX = torch.arange(12.0).reshape(3, 4) - 5
IMAGE = torch.linspace(-2, 3, 120).reshape(2, 3, 4, 5).sin()


def called_with(*calls):
    def register(function):
        CALLS[function.__name__] = calls
        return function

    return register


class Colour(Enum):
    RED = 1
    GREEN = 2


class Span(NamedTuple):
    start: int
    length: float = 2.5


@torch.jit.script
class Counter:
    def __init__(self, count: int):
        self.count = count
        self.history: list[int] = []

    @property
    def doubled(self) -> int:
        return 2 * self.count

    @doubled.setter
    def doubled(self, value: int):
        self.count = value // 2

    @staticmethod
    def zero():
        return 0

    def bump(self, by: int = 1):
        self.history.append(self.count)
        self.count += by

    def __len__(self):
        return len(self.history)

    def __getitem__(self, i: int):
        return self.history[i]

    def __add__(self, other: int):
        return self.count + other

    def __enter__(self) -> int:
        self.bump(10)
        return self.count

    def __exit__(self, kind: Any, value: Any, traceback: Any):
        self.bump(100)


def scaled(x: Tensor, by: float = 2.0):
    return x * by


def first_even(items: list[int], counter: Counter):
    with counter as entered:
        for item in items:
            if item % 2 == 0:
                return item + entered
    return -1


@called_with((7, -2, 0.5), (-7, 2, -3.0))
def arithmetic(a: int, b: int, c: float):
    whole = a + b, a - b, a * b, a // b, a % b, -a, a & b, a | b, a ^ b, a << 2, a >> 1, abs(a)
    real = a / b, a**2, c * a, c // 2, c % 2, min(a, c), max([a, b]), float(a), int(c), bool(a)
    return whole, real, math.floor(c), math.sqrt(4.0) * math.pi, divmod(a, b), 1.5 - 2j


@called_with((MATRIX + 0.5,))
def numbers_before_tensors(x: Tensor):
    return 1 + x, 1 - x, 2 * x, 2 / x, 2**x, 1 < x, 1.5 >= x, x // 2, x % 3, -x, x @ x.T  # noqa: SIM300


@called_with((MATRIX,))
def in_place_operators(x: Tensor):
    alias = x
    alias += 1
    alias *= 2
    x[0] -= 1
    x[x > 8] /= 2
    counts = [1, 2]
    same = counts
    same += [3]
    counts[0] += 4
    return x, counts


@called_with((IMAGE, 1), (IMAGE, -1), (IMAGE, 9))
def tensor_indexing(x: Tensor, i: int):
    rows = torch.tensor([1, 0])
    views = x[i], x[:, i], x[..., i], x[None, ..., None], x[i, 1:, ::2, -3:-1], x[0, ..., 1:, None]
    return views, x[rows], x[:, rows, rows], x[0, :, rows], x[x > 0], x[[0, 0, 1]]


@called_with((MATRIX,))
def indexed_assignment(x: Tensor):
    x[0] = 1
    x[1:, ::2] = torch.ones(2) * 7
    x[..., -1] = x[:, 0] * 2
    x[x < 0] = 0.5
    x[:, torch.tensor([1])] = torch.tensor(3.0)
    return x


@called_with((IMAGE,))
def tensor_properties(x: Tensor):
    facts = x.shape, x.ndim, x.dtype == torch.float32, x.device.type, x.is_cuda, x.size(-1), len(x)
    casts = x.long(), x.double(), x.half(), x.to(torch.bool), x.view(2, -1), x.permute(3, 0, 1, 2)
    rows: list[list[float]] = x[0, 0].tolist()
    return facts, casts, rows, x.max(1).indices, x.mT, torch.zeros([]), float(x.sum())


@called_with((-3,), (0,), (4,), (11,))
def early_returns(n: int):
    if n < 0:
        return "negative"
    doubled = n * 2
    if n > 2:
        if doubled > 20:
            return "large"
        doubled += 1
    return f"{n} and {doubled}"


@called_with((0,), (3,), (6,), (40,))
def jumps_in_nested_loops(n: int):
    total, seen = 0, torch.jit.annotate(list[int], [])
    for i in range(n):
        if i == 1:
            continue
        j = 0
        while j < i:
            j += 1
            if j == 4:
                break
            if total > 60:
                return -total, seen
            if j % 2 == 0:
                continue
            total += i * j
        seen.append(j)
    return total, seen


@called_with(([3, 1, 2], MATRIX))
def iteration(items: list[int], x: Tensor):
    out = [i * item for i, item in enumerate(items)]
    for item, row in zip(items, x):  # noqa: B905
        out.append(item + int(row[0]))
    for i in range(10, 0, -4):
        out.append(i)
    for mixed in (1, 2.5):
        out.append(int(mixed))
    for letter in "ab":
        out.append(ord(letter))
    item = 1
    return out, [item * 0.5 for item in items], {str(k): k for k in items}, list(range(3)), item


@called_with((None, None), (MATRIX, None), (MATRIX, 0), (None, 3))
def optional_refinement(x: Optional[Tensor], n: Optional[int]):  # noqa: UP045
    both = x is not None and n is not None and n < x.dim()
    count = n if n is not None else -1
    last: Optional[int] = None  # noqa: UP045
    for i in range(count):
        last = i
    if x is None:
        x = torch.zeros(1)
    if n is None or n == 0:
        return x, both, last
    return x + n, both, last


@called_with((1,), ("text",), ([1, 2],), (None,))
def union_refinement(u: Union[int, str, list[int], None]):  # noqa: UP007
    assert u is not None, "needs a value"
    if isinstance(u, int):
        return u + 1
    if isinstance(u, str):
        return len(u)
    return sum(u)


@called_with((1,), (2.5,), ("a",))
def any_refinement(value: Any):
    if isinstance(value, int):
        return value + 1
    return 0 if isinstance(value, (float, Tensor)) else -1


@called_with(({"a": 1, "b": 2}, [3, 1, 2]))
def containers(table: dict[str, int], items: list[int]):
    copy = table.copy()
    copy["c"] = len(items)
    del copy["a"]
    pairs = [key + str(value) for key, value in copy.items()]
    first, *rest = (1, "two", 3.0)
    a, b, c = items
    tests = "a" in table, 5 not in items, a in (1, 3), items == [a, b, c], table.get("z")
    return copy, pairs, first, rest, tests, sorted(items), items[::-1], items * 2, (a, b, c)[1:]


@called_with(("Hello, World",))
def strings(text: str):
    formatted = "{} é {}".format(text, 1.5), "%d%s" % (2, text)  # noqa: UP031, UP032
    return formatted, text.lower().split(", "), text[1:4], text[-1], "-".join([text, "\n"])


@called_with((3,), (4,))
def classes(n: int):
    counter = Counter(Counter.zero())
    counter.bump()
    counter.bump(by=n)
    counter.doubled = counter.doubled + 4
    found = first_even([1, n], counter)
    return counter.count, counter + 1, counter[1], len(counter), found


@called_with((1,), (2,))
def named_tuples_and_enums(n: int):
    span, colour = Span(n), Colour.RED if n == 1 else Colour.GREEN
    start, length = Span(length=1.0, start=span.start)
    return span.length, span[0], start + length, colour == Colour.RED, colour.name, colour.value


@called_with((MATRIX,))
def forks(x: Tensor):
    futures = [torch.jit.fork(scaled, x, by=float(i)) for i in range(3)]
    return [torch.jit.wait(future) for future in futures], torch.jit.fork(scaled, x).wait()


@called_with((1,), (0,), (-1,))
def exceptions(n: int):
    if n > 0:
        result = n
    elif n == 0:
        raise ValueError("zero")
    else:
        raise NotImplementedError
    return result


@called_with((MATRIX, True), (MATRIX, False))
def a_variable_keeps_its_type_through_a_branch(x: Tensor, flag: bool):
    total, sizes = 0.0, [1]
    if flag:
        total = x.sum()
        sizes = (2, 3)
    return total, sizes


def _commented(x, n):
    # type: (Tensor, int) -> Tensor
    return x * n


@called_with((MATRIX,))
def calls(x: Tensor):
    with torch.no_grad():
        y = scaled(by=3.0, x=_commented(x, 2))
    size = x.sum().long() // 3
    return y, torch.ones(size), torch.cat((x, y), dim=1), torch.einsum("ij,kj->ik", x, y)


@called_with((IMAGE,))
def activations(x: Tensor):
    plain = F.relu(x), F.gelu(x), F.silu(x), F.leaky_relu(x, 0.2), F.elu(x), F.hardtanh(x)
    more = F.softsign(x), F.tanhshrink(x), F.logsigmoid(x), F.softplus(x), F.relu6(x), F.mish(x)
    soft = F.softmax(x, dim=-1), F.log_softmax(x, 1), F.softmin(x, 0), F.dropout(x, training=False)
    return plain, more, soft, F.relu(x, inplace=True)


@called_with((IMAGE,))
def layers(x: Tensor):
    ones = torch.ones(3)
    pools = F.max_pool2d(x, 2), F.avg_pool2d(x, (2, 1)), F.adaptive_max_pool2d(x, 2)
    norms = F.batch_norm(x, ones, ones), F.layer_norm(x, [5]), F.instance_norm(x), F.normalize(x)
    moved = F.pad(x, (1, 2), mode="reflect"), F.unfold(x, 2), F.conv2d(x, x, padding=1)
    ids = torch.tensor([[0, 2], [1, 1]])
    looked_up = F.embedding(ids, x[0, 0]), F.embedding_bag(ids, x[0, 0]), F.one_hot(ids)
    grid = F.affine_grid(x[:, 0, :2, :3], [2, 3, 2, 2], align_corners=False)
    sampled = F.grid_sample(x, grid, padding_mode="border", align_corners=True)
    indices = F.max_pool2d(x, 2, return_indices=True)[1]
    return pools, norms, moved, looked_up, sampled, indices, F.local_response_norm(x, 2)


@called_with((IMAGE, "nearest"), (IMAGE, "bicubic"), (IMAGE[0], "area"), (IMAGE, "unknown"))
def resizing(x: Tensor, mode: str):
    recomputed = F.interpolate(x, scale_factor=1.7, mode=mode, recompute_scale_factor=True)
    return F.interpolate(x, 3, mode=mode), F.interpolate(x, None, 1.5, mode), recomputed


@called_with((MATRIX, torch.tensor([0, 3, 1])))
def losses(x: Tensor, target: Tensor):
    y = x.sigmoid()
    classes = F.cross_entropy(x, target, reduction="none"), F.nll_loss(x, target)
    distances = F.mse_loss(x, y), F.l1_loss(x, y, reduction="sum"), F.smooth_l1_loss(x, y)
    divergence = F.kl_div(x, y, reduction="batchmean")
    return classes, distances, divergence, F.binary_cross_entropy_with_logits(x, y)


@called_with((MATRIX,))
def torch_functions(x: Tensor):
    norms = torch.norm(x), x.norm(2, dim=1), torch.norm(x, p=1), torch.linalg.norm(x, dim=0)
    families = torch.fft.rfft(x), torch.special.expit(x), torch.tensordot(x, x.T, dims=1)
    spectrum = torch.stft(x.flatten(), 4, window=torch.hann_window(4), return_complex=True)
    return norms, families, spectrum, torch.unique(x.abs(), return_counts=True), x.split(2)
