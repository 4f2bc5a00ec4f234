"""Random draws. They come from the process's generator, unless the model has seeded its own."""

import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from ...ir.context import KernelContext
from ...ir.dtypes import FLOAT64, INT64, DType, Tensor, is_complex
from ...ir.operators import Effects, Layout
from ..checks import check_allocation, check_same_dtype, require, widened
from ..layouts import contiguous, like_first
from ..promotion import result_type
from ..registry import op
from .conversion import copy_into
from .creation import LIKE_OPTIONS, LONG_OPTIONS, OPTIONS, chosen_dtype, zeros_like
from .generator import Generator
from .operands import FLOATS, INEXACT, ORDERED, Operand, cast, cast_exactly

_RANDOM = Effects(random=True)
_GENERATOR = "Generator? generator=None"
_process_generator: Generator | None = None

Draw = Callable[..., Tensor]


def manual_seed(seed: int) -> None:
    """Seed the draws of every model that does not seed itself."""
    global _process_generator
    _process_generator = Generator(seed)


def generator_of(context: KernelContext) -> Generator:
    global _process_generator
    if _process_generator is None:
        _process_generator = Generator()
    return context.generator or _process_generator


@op("aten::manual_seed(int seed) -> ()", effects=Effects(opaque=True), takes_context=True)
def seed_run(context: KernelContext, seed: int) -> None:
    context.generator = Generator(seed)


def _factory(*schemas: str) -> Callable[[Draw], Draw]:
    """Register a function that takes the run's generator first."""

    def register(draw: Draw) -> Draw:
        @op(*schemas, effects=_RANDOM, takes_context=True, layout=None)
        def kernel(context: KernelContext, *args: Any) -> Tensor:
            return draw(generator_of(context), *args)

        return draw

    return register


def _sampler(
    *signatures: str, inplace: bool | str = True, layout: Layout = like_first
) -> Callable[[Draw], Draw]:
    """As `_factory`, for schemas that end in an optional generator, which is left out here."""

    def register(draw: Draw) -> Draw:
        schemas = (f"aten::{start}, *, {_GENERATOR}) -> Tensor" for start in signatures)

        @op(*schemas, effects=_RANDOM, takes_context=True, inplace=inplace, layout=layout)
        def kernel(context: KernelContext, *args: Any) -> Tensor:
            return draw(args[-1] or generator_of(context), *args[:-1])

        return draw

    return register


def _placeholder(shape: Any, dtype: DType) -> Tensor:
    """A tensor of this shape and dtype that takes no memory."""
    check_allocation(shape, dtype)
    return np.broadcast_to(np.zeros((), dtype), shape)


def _shaped_as(model: Tensor, values: Any) -> Tensor:
    return cast(values, model.dtype).reshape(model.shape)


def _real_draws(model: Tensor, draw: Callable[[int, DType], Any]) -> Tensor:
    """A complex element takes two draws."""
    part = model.real.dtype
    values = draw(INEXACT.admit(model.dtype).itemsize // part.itemsize * model.size, part)
    return cast(values, part).view(model.dtype).reshape(model.shape)


@_sampler("uniform(Tensor self, float from=0., float to=1.")
def uniform(generator: Generator, model: Tensor, low: float = 0, high: float = 1) -> Tensor:
    require(low <= high, f"uniform_ expects from <= to, but found {low} > {high}")

    def draw(count: int, dtype: DType) -> Tensor:
        values = cast(generator.uniform(count, dtype) * (high - low) + low, dtype)
        return np.where(values == cast(high, dtype), cast(low, dtype), values)  # rounded up

    return _real_draws(model, draw)


@_sampler("normal_functional(Tensor self, float mean=0., float std=1.", inplace="aten::normal_")
def normal_like(generator: Generator, model: Tensor, mean: float = 0, std: float = 1) -> Tensor:
    require(std >= 0, f"normal expects std >= 0.0, but found std {std}")
    scale = std * math.sqrt(0.5) if is_complex(model.dtype) else std
    return _real_draws(model, lambda *what: generator.normal(*what) * scale + mean)


@_sampler(
    "normal.Tensor_float(Tensor mean, float std=1.",
    "normal.float_Tensor(float mean, Tensor std",
    "normal.Tensor_Tensor(Tensor mean, Tensor std",
    inplace=False,
    layout=contiguous,
)
def normal(generator: Generator, mean: Operand, std: Operand) -> Tensor:
    require(np.greater_equal(std, 0).all(), "normal expects all elements of std >= 0.0")
    model = _placeholder(np.broadcast(mean, std).shape, INEXACT.admit(result_type(mean, std)))
    return cast(widened(normal_like(generator, model)) * std + mean, model.dtype)


@_factory(
    f"aten::normal.float_float(float mean, float std, int[] size, *, {_GENERATOR},{OPTIONS[2:]})"
    " -> Tensor"
)
def normal_of_size(
    generator: Generator, mean: float, std: float, size: list[int], own: Any, *options: Any
) -> Tensor:
    return normal_like(own or generator, _placeholder(size, chosen_dtype(options)), mean, std)


def _standard_factories(name: str, draw: Draw) -> None:
    @_factory(f"aten::{name}(int[] size, {OPTIONS}) -> Tensor")
    def of_size(generator: Generator, size: list[int], *options: Any) -> Tensor:
        return draw(generator, _placeholder(size, chosen_dtype(options)))

    @_factory(
        f"aten::{name}.generator(int[] size, *, Generator? generator,{OPTIONS[2:]}) -> Tensor"
    )
    def with_generator(generator: Generator, size: list[int], own: Any, *options: Any) -> Tensor:
        return of_size(own or generator, size, *options)

    @_factory(f"aten::{name}_like(Tensor self, {LIKE_OPTIONS}) -> Tensor")
    def like(generator: Generator, model: Tensor, *options: Any) -> Tensor:
        result = zeros_like(model, *options)
        return copy_into(result, draw(generator, result))


_standard_factories("rand", uniform)
_standard_factories("randn", normal_like)


@_sampler("random.from(Tensor self, int from, int? to")
def integers_like(generator: Generator, model: Tensor, low: int, high: int) -> Tensor:
    require(high is not None, "random_ without an upper bound is not supported")
    require(low < high, f"random_ expects 'from' to be less than 'to', but got {low} >= {high}")
    for bound in (low, high - 1):
        cast_exactly(bound, ORDERED.admit(model.dtype))
    return _shaped_as(model, generator.integers(model.size, low, high))


@_sampler("random.to(Tensor self, int to")
def integers_below(generator: Generator, model: Tensor, high: int) -> Tensor:
    return integers_like(generator, model, 0, high)


@_factory(f"aten::randint(int high, int[] size, {LONG_OPTIONS}) -> Tensor")
def randint_below(generator: Generator, *args: Any) -> Tensor:
    return randint(generator, 0, *args)


@_factory(f"aten::randint.low(int low, int high, int[] size, {LONG_OPTIONS}) -> Tensor")
def randint(generator: Generator, low: int, high: int, size: list[int], *options: Any) -> Tensor:
    return integers_like(generator, _placeholder(size, chosen_dtype(options)), low, high)


@_factory(f"aten::randint_like(Tensor self, int high, {LIKE_OPTIONS}) -> Tensor")
def randint_like_below(generator: Generator, model: Tensor, *args: Any) -> Tensor:
    return randint_like(generator, model, 0, *args)


@_factory(f"aten::randint_like.low_dtype(Tensor self, int low, int high, {LIKE_OPTIONS}) -> Tensor")
def randint_like(generator: Generator, model: Tensor, low: int, high: int, *options: Any) -> Tensor:
    result = zeros_like(model, *options)
    return copy_into(result, integers_like(generator, result, low, high))


@_factory(f"aten::randperm(int n, {LONG_OPTIONS}) -> Tensor")
def randperm(generator: Generator, count: int, *options: Any) -> Tensor:
    check_allocation([count], INT64)
    return cast(generator.permutation(count), chosen_dtype(options, INT64))


@_sampler("bernoulli(Tensor self", inplace=False, layout=contiguous)
def bernoulli(generator: Generator, chances: Tensor) -> Tensor:
    return bernoulli_like(generator, chances, chances)


@_sampler("bernoulli.p(Tensor self, float p=0.5", layout=contiguous)
@_sampler("bernoulli.Tensor(Tensor self, Tensor p")
def bernoulli_like(generator: Generator, model: Tensor, chance: Operand) -> Tensor:
    chances = widened(np.asarray(chance))
    require(((chances >= 0) & (chances <= 1)).all(), "bernoulli expects probabilities in [0, 1]")
    draws = generator.uniform(model.size, FLOATS.admit(chances.dtype)).reshape(model.shape)
    return _shaped_as(model, draws < chances)


@_sampler("exponential(Tensor self, float lambd=1.")
def exponential(generator: Generator, model: Tensor, rate: float = 1) -> Tensor:
    require(rate > 0, f"exponential_ expects lambda > 0.0, but found lambda={rate}")
    FLOATS.admit(model.dtype)
    return _shaped_as(model, -np.log1p(-generator.uniform(model.size)) / rate)


@_sampler("cauchy(Tensor self, float median=0., float sigma=1.")
def cauchy(generator: Generator, model: Tensor, median: float, sigma: float) -> Tensor:
    require(sigma > 0, f"cauchy_ expects sigma > 0.0, but found sigma={sigma}")
    FLOATS.admit(model.dtype)
    return _shaped_as(model, median + sigma * np.tan(np.pi * (generator.uniform(model.size) - 0.5)))


@_sampler("log_normal(Tensor self, float mean=1., float std=2.")
def log_normal(generator: Generator, model: Tensor, mean: float, std: float) -> Tensor:
    require(std > 0, f"log_normal_ expects std > 0.0, but found std={std}")
    return cast(np.exp(widened(normal_like(generator, model, mean, std))), model.dtype)


@_sampler("geometric(Tensor self, float p")
def geometric(generator: Generator, model: Tensor, chance: float) -> Tensor:
    require(0 < chance < 1, f"geometric_ expects p to be in (0, 1), but got p={chance}")
    return _shaped_as(model, np.ceil(np.log(generator.uniform(model.size)) / np.log1p(-chance)))


@_sampler(
    "multinomial(Tensor self, int num_samples, bool replacement=False",
    inplace=False,
    layout=contiguous,
)
def multinomial(generator: Generator, weights: Tensor, count: int, replacement: bool) -> Tensor:
    require(weights.ndim in (1, 2), "prob_dist must be 1 or 2 dim")
    FLOATS.admit(weights.dtype)
    weights = widened(weights)
    require((np.isfinite(weights) & (weights >= 0)).all(), "a probability is inf, nan or below 0")
    require(weights.any(-1).all(), "invalid multinomial distribution (sum of probabilities <= 0)")
    require(count > 0, "cannot sample n_sample <= 0 samples")
    if replacement and count > 1:
        return _sample_with_replacement(generator, weights, count)
    require(count <= weights.shape[-1], "cannot sample more than all without replacement")
    arrival_rates = weights / exponential(generator, weights)
    return np.argsort(-arrival_rates, kind="stable")[..., :count].copy()


def _sample_with_replacement(generator: Generator, weights: Tensor, count: int) -> Tensor:
    shape = (*weights.shape[:-1], count)
    check_allocation(shape, INT64)
    bounds = np.atleast_2d(weights).cumsum(-1)
    draws = generator.uniform(math.prod(shape)).reshape(-1, count)
    rows = map(np.searchsorted, bounds / bounds[:, -1:], draws)
    return np.array(list(rows), INT64).reshape(shape)


def _limits_of(x: Tensor) -> Any:
    return ml_dtypes.finfo(FLOATS.admit(x.dtype))  # type: ignore[no-untyped-call]


@_factory(f"aten::_standard_gamma(Tensor self, {_GENERATOR}) -> Tensor")
def standard_gamma(generator: Generator, shapes: Tensor, own: Any) -> Tensor:
    """Never 0, whose logarithm a density would take."""
    smallest = _limits_of(shapes).tiny
    draws = (own or generator).numpy().standard_gamma(np.maximum(cast(shapes, FLOAT64), 0))
    return _shaped_as(shapes, np.maximum(draws, float(smallest)))


@_factory(f"aten::_sample_dirichlet(Tensor self, {_GENERATOR}) -> Tensor")
def dirichlet(generator: Generator, concentrations: Tensor, own: Any) -> Tensor:
    limits = _limits_of(concentrations)
    draws = standard_gamma(generator, cast(concentrations, FLOAT64), own)
    shares = draws / draws.sum(-1, keepdims=True)
    return _shaped_as(concentrations, shares.clip(float(limits.tiny), 1 - float(limits.epsneg)))


@_factory(f"aten::poisson(Tensor self, {_GENERATOR}) -> Tensor")
def poisson(generator: Generator, rates: Tensor, own: Any) -> Tensor:
    FLOATS.admit(rates.dtype)
    require((rates >= 0).all(), "invalid Poisson rate, expected rate to be non-negative")
    return _shaped_as(rates, (own or generator).numpy().poisson(cast(rates, FLOAT64)))


@_factory(f"aten::binomial(Tensor count, Tensor prob, {_GENERATOR}) -> Tensor")
def binomial(generator: Generator, counts: Tensor, chances: Tensor, own: Any) -> Tensor:
    check_same_dtype(counts, chances)
    model = _placeholder(np.broadcast(counts, chances).shape, FLOATS.admit(counts.dtype))
    trials, chances = np.maximum(cast(counts, INT64), 0), cast(chances, FLOAT64).clip(0, 1)
    return _shaped_as(model, (own or generator).numpy().binomial(trials, chances))
