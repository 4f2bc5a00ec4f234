"""Models that hold no TorchScript: ensembles, and Python models that a processor stands in for.

Each is stored as a module whose `forward` only says what it is, so that it has versions, a queue
and metrics as any other does.
"""

from ...errors import InvalidRequestError
from ...pipelines.ensembles import Ensemble, Step
from .config import ModelConfig


def placeholder_source(config: ModelConfig) -> bytes:
    advice = (
        "this is an ensemble: call it on /v2 or over gRPC"
        if config.is_ensemble
        else "this is a Python model: only its processor can answer"
    )
    return f"def forward() -> None:\n    raise Exception({advice!r})\n".encode()


def ensemble_of(config: ModelConfig) -> Ensemble:
    if not config.ensemble_scheduling or not config.ensemble_scheduling.step:
        raise InvalidRequestError("an ensemble needs ensemble_scheduling, with at least one step")
    steps = [
        Step(
            each.model_name,
            each.model_version if each.model_version >= 0 else None,
            each.input_map,
            each.output_map,
        )
        for each in config.ensemble_scheduling.step
    ]
    inputs, outputs = ([each.name for each in side] for side in (config.input, config.output))
    return Ensemble(steps, inputs, outputs)
