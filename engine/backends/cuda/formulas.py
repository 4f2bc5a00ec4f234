"""A run of pointwise steps as one kernel: the primitive, and its text in CUDA C++.

Every value is a float, a bool being 0 or 1. The text holds only the tables' words, and numbers.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...ir.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, DType
from ...prims import elementwise, term
from ...prims.composites import Gelu, Sigmoid, Silu
from ...prims.elementwise import Convert, Select
from ...prims.term import Literal, Primitive
from .sweeps import Form

TYPES = {FLOAT32: "float", FLOAT16: "Half", BFLOAT16: "BFloat16", BOOL: "bool"}
_NAMED_AS_IN_C = (
    "sqrt exp expm1 log log1p tanh erf sin cos tan asin acos sinh cosh floor trunc rint"
)
EXPRESSIONS: dict[Primitive, str] = {
    **{getattr(elementwise, name): name + "f({0})" for name in _NAMED_AS_IN_C.split()},
    **{Convert(dtype): "{0}" for dtype in TYPES},
    term.add: "{0} + {1}",
    term.subtract: "{0} - {1}",
    term.multiply: "__fmul_rn({0}, {1})",  # never joined to a sum, so it rounds as in torch
    term.divide: "{0} / {1}",
    term.negate: "-{0}",
    term.absolute: "fabsf({0})",
    term.bitwise_and: "{0} && {1}",
    term.bitwise_or: "{0} || {1}",
    term.bitwise_xor: "{0} != {1}",
    term.bitwise_not: "!{0}",
    term.less: "{0} < {1}",
    term.less_equal: "{0} <= {1}",
    elementwise.equal: "{0} == {1}",
    elementwise.not_equal: "{0} != {1}",
    elementwise.maximum: "{0} > {1} || {0} != {0} ? {0} : {1}",
    elementwise.minimum: "{0} < {1} || {0} != {0} ? {0} : {1}",
    elementwise.fmod: "fmodf({0}, {1})",
    elementwise.power: "powf({0}, {1})",
    elementwise.atan2: "atan2f({0}, {1})",
    Select(): "{0} ? {1} : {2}",
    Sigmoid(): "1 / (1 + expf(-{0}))",
    Silu(): "{0} / (1 + expf(-{0}))",
    Gelu(by_tanh=False): "{0} * 0.5f * (1 + erff({0} * 0.70710678f))",
    Gelu(by_tanh=True): (
        "{0} * 0.5f * (1 + tanhf(0.79788456f * ({0} + 0.044715f * ({0} * {0} * {0}))))"
    ),
}


class Step(NamedTuple):
    op: Primitive
    operands: tuple[int, ...]
    dtype: DType


class Recipe(NamedTuple):
    """Values are numbered: first the operands, and then the steps."""

    operands: tuple[DType, ...]
    steps: tuple[Step, ...]
    results: tuple[int, ...]
    dtype: DType


@dataclass(frozen=True)
class Formula(Primitive):
    """Each of the recipe's results has `shape`. Several are joined along `axis`."""

    recipe: Recipe
    shape: Any
    axis: int = 0


def source(recipe: Recipe, form: Form) -> str:
    """What follows `formula.cuh`, for a kernel named `formula`."""
    arity, result_type = len(recipe.operands), TYPES[recipe.dtype]
    index = "unsigned long long" if form.is_huge else "unsigned"
    loads = [
        f"auto x{n} = place.lanes<{TYPES[dtype]}, {width}>({n});"
        for n, (dtype, width) in enumerate(zip(recipe.operands, form.widths, strict=False))
    ]
    steps = [f"float v{n} = x{n}[lane];" for n in range(arity)]
    for n, step in enumerate(recipe.steps, arity):
        steps.append(f"float v{n} = {TYPES[step.dtype]}({_expression(step)});")
    written = list(enumerate(recipe.results, arity))
    lanes = f"{result_type}, {form.lanes}"
    return "\n".join(
        [
            f"using Tensors = Sweep<{index}, {form.rank}, {len(form.widths)}>;",
            'extern "C" __global__ void formula(const Tensors tensors) {',
            "Tensors::Place place;",
            "if (!tensors.find(place)) return;",
            *loads,
            *(f"Lanes<{lanes}> y{n};" for n, _ in written),
            "#pragma unroll",
            f"for (int lane = 0; lane < {form.lanes}; lane++) {{",
            *steps,
            *(f"y{n}[lane] = {result_type}(v{value});" for n, value in written),
            "}",
            *(f"place.lanes<{lanes}>({n}) = y{n};" for n, _ in written),
            "}",
        ]
    )


def _expression(step: Step) -> str:
    if isinstance(step.op, Literal):
        bits = step.op.evaluate().astype(FLOAT32).view(np.uint32)
        return f"__uint_as_float({int(bits):#x})"
    return EXPRESSIONS[step.op].format(*(f"v{n}" for n in step.operands))
