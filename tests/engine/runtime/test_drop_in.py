"""What works on the result of `torch.jit.load` works on ours, and gives the same."""

import copy
import io
import pickle
from typing import Final

import numpy as np
import pytest
import torch
from torch import Tensor, nn

from jitserve.engine import ArgumentError, StateError, compile_source, load
from tests.engine.frontend.exports import exported
from tests.oracle import RUNS_TO_FINAL_PLAN, archive_of, assert_same, to_numpy

X = torch.arange(8.0).view(2, 4)


class Offset(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("shift", torch.ones(4))

    def forward(self, x):
        return x + self.shift

    @torch.jit.export
    def nudge(self):
        self.shift.add_(1)


class Net(nn.Module):
    width: Final[int]

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4))
        self.offset = Offset()
        self.width, self.gain, self.calls, self.labels = 4, 2.0, 0, ["a", "b"]

    def forward(self, x):
        self.calls += 1
        return self.offset(self.layers(x)) * self.gain + self.calls


@pytest.fixture(scope="module")
def archive():
    torch.manual_seed(0)
    buffer = io.BytesIO()
    torch.jit.save(torch.jit.script(Net().eval()), buffer, _extra_files={"notes.txt": "hi"})
    return buffer.getvalue()


@pytest.mark.parametrize(
    "steps",
    [
        "m.training, m.gain, m.width, m.labels, m.original_name, hasattr(m, 'nothing')",
        "m.eval().to('cpu').to(torch.device('cpu'), torch.float32).cpu().float() is m",
        "m(x), m.calls, m.offset.shift",
        "dict(m.state_dict()), list(m.named_parameters()), list(m.buffers())",
        "[name for name, _ in m.named_modules()], [c.original_name for c in m.children()]",
        "sum(p.numel() for p in m.parameters()), str(next(m.parameters()).device)",
        "[layer(x) for _, layer in m.layers.named_children()], getattr(m.layers, '2').weight",
        "m.code.startswith('def forward(self'), 'self.gain' in m.code",
        "m(x), m(x), setattr(m, 'calls', 50), m(x)",
        "[(setattr(m, 'gain', gain), m(x), m(x), m(x)) for gain in (3.0, 4.0, 5.0)]",
        "(f := m.forward)(x), setattr(m.offset, 'shift', x[1]), f(x), m.offset(x)",
        "m(x), m(x), m.offset.nudge(), m(x), m.offset(x)",
        "m(x), m.train().layers.training, m(x), m.eval()(x), dict(m.state_dict())",
        "m(x), (c := copy.deepcopy(m))(x), setattr(m, 'gain', 9.0), c(x), m(x), c.gain",
        "(c := copy.deepcopy(m))(x), c.offset.nudge(), c(x), m(x)",
        "(c := copy.copy(m))(x), setattr(c, 'gain', 9.0), c(x), m(x)",
        "m(x.clone().requires_grad_())",
    ],
)
def test_expressions_give_what_torch_gives(archive, steps):
    ours, theirs = load(archive, tensors="torch"), torch.jit.load(io.BytesIO(archive))
    with torch.no_grad():
        found, expected = (
            eval(steps, {"torch": torch, "copy": copy, "m": m, "x": X}) for m in (ours, theirs)
        )
    assert_same(to_numpy(found), expected)


def test_torchs_options_of_load(archive):
    files = {"notes.txt": "", "absent": ""}
    module = load(archive, map_location=torch.device("cpu"), _extra_files=files)
    assert files == {"notes.txt": b"hi", "absent": ""}
    assert isinstance(module(X), np.ndarray)


def test_what_the_model_would_not_see_is_refused(archive):
    module = load(archive)
    for name, value, error in [
        ("gain", "high", ArgumentError),
        ("width", 5, StateError),
        ("offset", None, StateError),
        ("forward", print, StateError),
    ]:
        with pytest.raises(error, match=name):
            setattr(module, name, value)
    with pytest.raises(ArgumentError, match="float16"):
        module.to(torch.float16)
    with pytest.raises(ValueError, match="read-only"):
        module.offset.shift[0] = 3


@pytest.mark.parametrize(
    "write",
    [
        "w.zero_()",
        "w[0] = 3",
        "w.data.zero_()",
        "w.data = w * 2",
        "w.detach().mul_(2)",
        "w.numpy()[0] = 3",
    ],
)
def test_a_torch_weight_refuses_a_write(archive, write):
    weight = load(archive, tensors="torch").offset.shift
    with pytest.raises(Exception, match=r"Inplace update|no setter|read-only"):
        exec(write, {"w": weight})


def test_copies_of_torch_weights_are_plain(archive):
    weights = load(archive, tensors="torch").layers.state_dict()
    torch.save(weights, saved := io.BytesIO())
    for copies in (torch.load(io.BytesIO(saved.getvalue())), copy.deepcopy(weights)):
        assert type(copies["0.bias"].mul_(1)) is Tensor
        assert_same(to_numpy(copies), weights)
    (layers := Net().layers).load_state_dict(weights)
    assert type(weights["0.bias"] * 2) is Tensor
    assert torch.equal(layers[0].weight, weights["0.weight"])


def test_torch_tensors_share_memory_both_ways():
    module = load(archive_of(torch.jit.script(nn.ReLU(inplace=True))), tensors="torch")
    for dtype in (torch.float32, torch.bfloat16):
        x = torch.tensor([-1, 1], dtype=dtype)
        result = module.forward.run_async([x]).result()
        assert (result.dtype, result.data_ptr(), x.tolist()) == (dtype, x.data_ptr(), [0, 1])


def test_a_pickle_holds_the_model_and_its_present_state(archive, tmp_path):
    (path := tmp_path / "net.pt").write_bytes(archive)
    module = load(path)
    path.unlink()
    module(X)
    module.gain = 7.0
    module.offset.nudge()
    again = pickle.loads(pickle.dumps(module))
    assert (again.calls, again.extra_files) == (1, {"notes.txt": b"hi"})
    assert_same(again(X), module(X))
    assert_same(pickle.loads(pickle.dumps(module.layers))(X), module.layers(X))
    assert pickle.loads(pickle.dumps(compile_source("def f(n: int): return n + 1"))).f(1) == 2


def test_a_pickle_does_not_drop_an_edit():
    module = compile_source("def f(n: int): return n + 1")
    graph = module.f.graph
    assert pickle.loads(pickle.dumps(module)).f(1) == 2
    graph.return_node.replace_input(0, graph.inputs[1])
    with pytest.raises(StateError, match="edited"):
        pickle.dumps(copy.deepcopy(module))


def test_a_pickle_does_not_drop_an_edit_of_a_tensor():
    module = load(archive_of(torch.jit.trace(lambda x: x * torch.tensor([1.0] * 40), X[0, 0])))
    (constant,) = (node for node in module.graph.walk() if "<Tensor>" in str(node))
    constant.t_("value", np.full(40, 5, np.float32))
    with pytest.raises(StateError, match="edited"):
        pickle.dumps(module)


def test_an_exported_program_has_weights_and_pickles():
    model = Net().eval().layers
    module = load(exported(model, X))
    assert_same(module.state_dict(), dict(model.state_dict()))
    assert_same(pickle.loads(pickle.dumps(module))(X), model(X))


def test_a_models_own_methods_win_over_torchs_names():
    module = compile_source("def eval(n: int): return n + 1\ndef code(): return 5")
    assert (module.eval(1), module.code()) == (2, 5)


def shift_input(module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0] + 1


def only_look(module, inputs: tuple[Tensor]) -> None:
    assert inputs[0].numel() > 0


def add_input(module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    return output * 2 + inputs[0]


def test_calling_the_module_runs_its_hooks_and_forward_does_not():
    model = Offset()
    model.register_forward_pre_hook(shift_input)
    model.register_forward_pre_hook(only_look)
    model.register_forward_hook(add_input)
    ours = load(archive_of(torch.jit.script(model)))
    for _ in range(RUNS_TO_FINAL_PLAN):
        assert_same((ours(X), ours.forward(X)), (model(X), model.forward(X)))
    assert "hooks (shift_input, only_look, add_input)" in ours.warnings[0]


@pytest.mark.parametrize(
    ("body", "warning"),
    [
        ("torch.manual_seed(1); return torch.poisson(x)", "does not draw torch's numbers"),
        ("return x.resize_([9])", "can only reshape"),
        ("x.conj().zero_(); return x", "copies a complex tensor"),
    ],
)
def test_known_differences_are_warnings(body, warning):
    (found,) = compile_source(f"def forward(x): {body}").warnings
    assert warning in found
