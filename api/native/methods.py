"""Looking into a method: its schema, graph, plan and executor."""

from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import Depends
from fastapi.responses import PlainTextResponse

from ...engine.ir.schema import Argument
from ...service.jobs import Target
from ...service.runners.results import plain_result
from ..http.exchange import CurrentExchange
from ..http.families import OwnFamily
from ..wire.documents import jsonable
from .models import ArgumentInfo, ErrorReply, MethodInfo, TensorInfo

family = OwnFamily("methods", error_model=ErrorReply)

METHOD = "/v1/modules/{name}/methods/{method}"


async def _target(
    exchange: CurrentExchange, name: str, method: str, version: int | None = None
) -> AsyncIterator[Target]:
    with await exchange.service.resolve(name, method, version) as target:
        yield target


CurrentTarget = Annotated[Target, Depends(_target)]


@family.inference.get(METHOD)
async def get_method(target: CurrentTarget) -> MethodInfo:
    return describe_method(target)


@family.inference.get(f"{METHOD}/graph", response_class=PlainTextResponse)
async def get_graph(exchange: CurrentExchange, target: CurrentTarget) -> Any:
    """The method's IR, as compiled."""
    return await exchange.service.inspect(target, "graph")


@family.inference.get(f"{METHOD}/plan", response_class=PlainTextResponse)
async def get_plan(exchange: CurrentExchange, target: CurrentTarget) -> Any:
    """The IR of the plan that runs now, with its guards and fusion groups."""
    return await exchange.service.inspect(target, "plan")


@family.inference.get(f"{METHOD}/plan-diagram")
async def get_plan_diagram(exchange: CurrentExchange, target: CurrentTarget) -> dict[str, Any]:
    """The same plan as nested boxes, which the console draws."""
    return dict(await exchange.service.inspect(target, "plan-diagram"))


@family.inference.get(f"{METHOD}/debug-state")
async def get_debug_state(exchange: CurrentExchange, target: CurrentTarget) -> dict[str, Any]:
    """The executor's plans, guard hits and misses, and why each node stayed unfused."""
    return dict(await exchange.service.inspect(target, "debug-state"))


@family.management.post(f"{METHOD}/profile")
async def profile_method(exchange: CurrentExchange, target: CurrentTarget) -> dict[str, Any]:
    """Time a recent call again: its share outside compiled groups, by operator and reason."""
    return await exchange.service.profile(target)


@family.management.post(f"{METHOD}/flush", status_code=204)
async def flush_plans(exchange: CurrentExchange, target: CurrentTarget) -> None:
    """Drop the method's profiles and plans, so that it is specialised afresh."""
    await exchange.service.flush(target)


def describe_method(target: Target) -> MethodInfo:
    schema = target.description.schema
    return MethodInfo(
        name=target.method,
        signature=str(schema),
        arguments=[_describe_argument(argument) for argument in schema.arguments],
        inputs=[TensorInfo(**each.as_json()) for each in target.offered_inputs.values()],
        returns=", ".join(result.type.annotation for result in schema.returns),
        stateful=target.description.is_stateful,
        batched=target.lane.max_batch_rows > 0,
    )


def _describe_argument(argument: Argument) -> ArgumentInfo:
    default = plain_result(argument.default, copy=False) if argument.has_default else None
    return ArgumentInfo(
        name=argument.name,
        type=argument.type.annotation,
        required=not argument.has_default,
        default=jsonable(default),
        keyword_only=argument.kwarg_only,
    )
