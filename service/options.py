"""How one version of a module is served. Over HTTP each option is a query parameter."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class ModuleOptions(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    batch: list[str] = Field(
        default=[], description="Methods whose waiting calls may be joined along the first axis."
    )
    max_batch_size: int = Field(default=32, gt=0, description="Rows in one joined call.")
    precision: Literal["int8", "float16"] | None = Field(
        default=None, description="Trades accuracy for speed: int8 on a CPU, float16 on a GPU."
    )
