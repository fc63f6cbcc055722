"""The keys that a suite file and the `oloproof` marker have in common."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from pytest_oloproof.calls.budget import Budget, Price
from pytest_oloproof.files.strict import StrictModel
from pytest_oloproof.reuse.options import ReplayOptions

CALL_MEASURES = ("latency_ms", "input_tokens", "output_tokens", "cost_usd")


class Concurrency(StrictModel):
    system: int = Field(default=8, ge=1, le=1024)
    judge: int = Field(default=4, ge=1, le=1024)

    @model_validator(mode="before")
    @classmethod
    def _from_number(cls, data: Any) -> Any:
        return {"system": data} if isinstance(data, int) else data


class QuantileMetric(StrictModel):
    id: str
    type: Literal["quantile"]
    source: str
    quantile: float = Field(gt=0, lt=1)


class EveryCriterionMetric(StrictModel):
    id: str
    type: Literal["every_criterion"]
    criteria: list[str] = Field(min_length=1)


class CriterionMetric(StrictModel):
    id: str
    type: Literal["every_replicate", "every_case_in_group", "classification"]
    criterion: str


DeclaredMetric = QuantileMetric | EveryCriterionMetric | CriterionMetric


class SuiteOptions(StrictModel):
    replicates: int = Field(default=1, ge=1, le=1000)
    concurrency: Concurrency | None = None
    metrics: list[Annotated[DeclaredMetric, Field(discriminator="type")]] = []
    slices: list[str] = []
    replay: ReplayOptions | bool = True
    budget: Budget | None = None
    pricing: list[Price] = []
    retention_days: float = Field(default=7, ge=0)

    @field_validator("pricing", mode="before")
    @classmethod
    def _one_or_several(cls, data: Any) -> Any:
        return [data] if isinstance(data, dict) else data
