"""How one version of a module is served. Over HTTP each option is a query parameter."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field


class ModuleOptions(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    batch: list[str] = Field(
        default=[], description="Methods whose waiting calls may be joined along the first axis."
    )
    max_batch_size: int = Field(default=32, gt=0, description="Rows in one joined call.")
    pad: list[Annotated[str, Field(pattern=r"^[^:]+(:-?[0-9]{1,15}(\.[0-9]+)?)?$")]] = Field(
        default=[], description="Arguments to pad along their second axis, as NAME or NAME:VALUE."
    )
    pad_lengths: list[Annotated[int, Field(gt=0, le=1 << 20)]] = Field(
        default=[16, 32, 64, 128, 256, 512], min_length=1, description="Lengths to pad to."
    )
    trim: list[str] = Field(
        default=[], description="Parts of the result to cut back, by position, field or key."
    )
    precision: Literal["int8", "bfloat16", "float16"] | None = Field(
        default=None,
        description="Trades accuracy for speed: int8 or bfloat16 on a CPU, float16 on a GPU.",
    )
    replicas: int | None = Field(
        default=None, gt=0, le=1024, description="With Ray: actors. Default: the server's workers."
    )
    cpus: float | None = Field(
        default=None, gt=0, le=1024, description="With Ray: CPUs to reserve for each replica."
    )
    gpus: float | None = Field(
        default=None, ge=0, le=1, description="With Ray: the share of a GPU for each replica."
    )

    def missing_from(self, other: "ModuleOptions") -> dict[str, Any]:
        """The options that are set here, and have their defaults in `other`."""
        kept = set(other.model_dump(exclude_defaults=True))
        return self.model_dump(exclude_defaults=True, exclude=kept)
