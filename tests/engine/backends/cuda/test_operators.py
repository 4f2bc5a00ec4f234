"""Each kernel gives the engine's own answer, and can be captured."""

import numpy as np
import pytest

from jitserve.engine import compile_source, set_fusion_strategy
from jitserve.engine.backends.cuda.kernels import has_kernel
from jitserve.engine.prims import elementwise, term
from tests.engine.backends.cuda.modules import CALLS_TO_REPLAY, assert_answered, report_of
from tests.oracle import assert_same

UNARY = """neg abs sign square sqrt rsqrt reciprocal exp exp2 expm1 log log2 log10 log1p sin cos tan
    atan sinh cosh tanh erf sigmoid relu floor ceil round trunc nan_to_num isnan isinf isfinite
    logical_not sum prod mean var std max min argmax argmin any all tril triu clone selu celu t
    zeros_like ones_like gelu silu mish elu leaky_relu softplus hardtanh hardsigmoid hardswish
    relu6 log_sigmoid glu flatten diagonal linalg_vector_norm"""
BINARY = """add sub rsub mul div floor_divide remainder fmod pow atan2 minimum maximum eq ne lt le
    gt ge logical_and logical_or logical_xor matmul mm linear expand_as reshape_as max min"""
EXPRESSIONS = {
    "unary": [f"torch.{name}(x)" for name in UNARY.split()],
    "binary": [f"torch.{name}(x, y)" for name in BINARY.split()],
    "numbers": [
        "x + 2",
        "1 - x",
        "x * 0.5",
        "2 ** x",
        "x >= 0.5",
        "x / x.size(0)",
        "i // 2",
        *("i % 3", "i // (i + 1)", "1 / (x * -0.0)", "1 / (x * 0.0)"),
    ],
    "choices": [
        *("torch.where(x > y, x, 0.0)", "torch.where(x > y, 1, 2)", "x.clamp(0.2, 0.6)"),
        *("x.masked_fill(x > y, -1.0)", "x.masked_fill(x > y, y.sum())", "x.clamp(min=y)"),
        *("(x > y) & (y > 0.5)", "~(x > y) | (y > 0.5)", "i ^ 1", "x.lerp(y, 0.25)"),
    ],
    "reductions": [
        *("x.sum(0)", "i.cumsum(1)", "x.amax([1])", "x.max(1)[1]", "x.softmax(1)", "x.var(1)"),
        *("x.log_softmax(0)", "x.logsumexp(1)", "x.mean([0], True)", "torch.norm(x, 1, [1])"),
    ],
    "shapes": [
        *("x[1]", "x[:, 1::2]", "x.narrow(1, 1, 2)", "x.chunk(2)[1]", "x.split([1, 3])[1]"),
        *("x.unbind(1)[2]", "torch.cat([x, y])", "torch.stack([x, y], 1)", "x.repeat(2, 1)"),
        *("x.flip(0)", "x.roll(1, 0)", "x.view(x.size(0) // 2, -1)", "x.unfold(1, 2, 1)"),
        *("torch.pad(x, [1, 2])", "torch.pad(x, [1, 1], 'reflect')", "x.t().contiguous()"),
    ],
    "factories": [
        *("torch.arange(x.size(0)) + x", "torch.zeros(x.size()) + i", "x.new_ones(x.size()) + y"),
        *("torch.full_like(i, 7)", "x.to(torch.int32)", "i.type_as(x)", "x.to(torch.bfloat16)"),
    ],
    "indexes": [
        *("torch.embedding(x, i)", "x.index_select(1, i[0])", "x.gather(0, i)", "x[i - 4]"),
        *("x[:, i[0]]", "x.scatter(1, i[:, :1], y)", "x.scatter(1, i, 2.0)"),
        *("x.scatter_add(0, i, y)", "x.scatter_reduce(0, i, y, 'amax')", "x[i[0, 0]]"),
        *("x.index_put([i[0], i[1]], y[0], True)", "(x > y).scatter_add(0, i, x > 0.5)"),
    ],
    "layers": [
        *("torch.layer_norm(x, [4], y[0], y[1])", "torch.group_norm(image, 2)"),
        "torch.batch_norm(image, None, None, x[0], y[0], False, 0.1, 1e-5, True)",
        *("torch.conv2d(image, image)", "torch.conv1d(image[0], image[0], None, 1, 'valid')"),
        *("torch.max_pool2d(image, [2, 2])", "torch.avg_pool2d(image, [2, 2])"),
        *("torch.max_pool2d(image, [3, 1], [2, 1], [1, 0])", "torch.max_pool1d(image[0], [2])"),
        "torch.avg_pool2d(image, [3, 3], [2, 2], [1, 1], True, False)",
        "torch.scaled_dot_product_attention(image, image, image, x > y)",
        *("torch.adaptive_avg_pool2d(image, [1, 1])", "torch.pixel_shuffle(image, 2)"),
        *("torch.upsample_nearest2d(image, [8, 8])", "torch.prelu(x, y[0])"),
        *("torch.upsample_bilinear2d(image, [5, 7], False)", "torch.addmm(x, x, y, alpha=2)"),
        "torch.scaled_dot_product_attention(image, image, image, is_causal=True)",
        *("torch.einsum('ij,kj->ik', [x, y])", "torch.conv_transpose2d(image, image)"),
    ],
}
RANDOM = np.random.default_rng(0)
ARGUMENTS = [RANDOM.uniform(0.1, 1, s).astype(np.float32) for s in [(4, 4), (4, 4), (4, 4, 4, 4)]]
ARGUMENTS.append(RANDOM.integers(0, 4, (4, 4)))


@pytest.mark.parametrize("behavior", ["STATIC", "DYNAMIC"])
@pytest.mark.parametrize("family", EXPRESSIONS)
def test_agrees_with_numpy(family, behavior, accelerator):
    set_fusion_strategy([(behavior, 1)])
    results = "".join(f"{text}, " for text in EXPRESSIONS[family])
    source = f"def f(x, y, image, i):\n    return {results}"
    method = compile_source(source, "cuda").get_method("f")
    expected = method(*ARGUMENTS)  # the first call is NumPy's
    for _ in range(CALLS_TO_REPLAY):
        assert_same(method(*ARGUMENTS), expected)
    assert_answered(method, CALLS_TO_REPLAY)
    assert report_of(method).unfused == []


def test_every_elementwise_primitive_has_a_kernel():
    named = (*vars(term).values(), *vars(elementwise).values())
    primitives = [op for op in named if isinstance(op, term.Elementwise)]
    assert primitives
    assert [op for op in primitives if not has_kernel(op)] == []
