"""The configuration file. docs/configuration.md describes each key."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self
from zoneinfo import available_timezones

from pydantic import (
    Field,
    FiniteFloat,
    PrivateAttr,
    field_validator,
    model_serializer,
    model_validator,
)

from timv.schemas.dataset import ColumnType, Dataset, Output, Section, Source, Text, Texts, Values
from timv.schemas.record import digest
from timv_core.data.options import MAX_COLUMNS, Method, MetricName
from timv_core.persistence.archive import FORMAT

MAX_CONFIG_BYTES = 1_000_000


Share = Annotated[float, Field(ge=0, le=1)]


_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DURATION = re.compile(r"(\d+\.?\d*) ?(s|m|min|h|d|w|(?:second|minute|hour|day|week)s?)")


class MaxGap(NamedTuple):
    size: float
    is_duration: bool  # in seconds, or else in a series' usual steps

    @classmethod
    def of(cls, given: int | str) -> Self:
        if isinstance(given, int):
            return cls(given, False)
        if not (found := _DURATION.fullmatch(given.strip())):
            raise ValueError('give a number of rows, or a time such as "30min", "48h" or "7d"')
        return cls(float(found[1]) * _SECONDS[found[2][0]], True)

    def in_steps(self, step: float) -> float:
        return self.size / step if self.is_duration else self.size


class Model(Section):
    store: Text = "models"
    target: Text | None = None
    method: Method = "auto"
    draws: bool = False
    min_confidence: Share = 0.5
    fill_blocks: bool | None = None
    look_ahead: bool = True
    rules: Texts = Field([], max_length=MAX_COLUMNS)
    find_rules: bool = True
    ignore_rules: Texts = Field([], max_length=MAX_COLUMNS)
    training_rows: int = Field(100_000, ge=10, le=5_000_000)


class Knn(Section):
    enabled: bool = True
    reference_rows: int = Field(50_000, ge=1, le=5_000_000)
    neighbours: int = Field(15, ge=1, le=1000)
    metric: MetricName = "weighted"


class ColumnRules(Section):
    fill: bool | None = None
    fill_where: Text | None = None
    fill_blocks: bool | None = None
    min_confidence: Share | None = None
    not_applicable: Literal["auto", False] | Text = "auto"
    predictor: bool | None = None
    type: ColumnType | None = None
    missing: Values | None = None  # an empty list says that there are none
    min: FiniteFloat | None = None
    max: FiniteFloat | None = None
    allowed: Values | None = Field(None, min_length=1)
    max_length: int | None = Field(None, ge=1)
    required: bool = False
    max_gap: Annotated[int, Field(ge=1, le=1_000_000, strict=True)] | Text | None = None

    @field_validator("max_gap")
    @classmethod
    def _readable_gap(cls, given: int | str | None) -> int | str | None:
        if given is not None:
            MaxGap.of(given)
        return given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max")
        if self.fill is False and self.fill_where:
            raise ValueError("fill = false contradicts fill_where")
        return self

    @property
    def asks_for_fills(self) -> bool:
        return bool(self.fill or self.fill_where)


class Checks(Section):
    max_rejected: Share = 0.01
    max_row_drop: Share = 0.5
    max_null_rise: Share = 0.25

    def has_vanished(self, old_null_rate: float, new_null_rate: float) -> bool:
        """Whether a column has lost most of its values: by default, over four fifths."""
        return 1 - new_null_rate < (1 - old_null_rate) * (1 - self.max_null_rise) / 4


class Drift(Section):
    retrain: bool = True
    cooldown_hours: float = Field(12, ge=0, le=1e6)
    max_shift: float = Field(0.25, gt=0)


class Schedule(Section):
    score: Text | None = None
    train: Text | None = None
    timezone: str = "UTC"

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, zone: str) -> str:
        if zone != "UTC" and zone not in available_timezones():
            raise ValueError(f"{zone!r} is not a time zone name such as 'Europe/Paris'")
        return zone

    @property
    def scoring(self) -> str | None:
        """Tables that share this run together."""
        return self.score and f"{self.score} {self.timezone}"


class Notify(Section):
    blocks: Texts = Field([], max_length=100)

    @field_validator("blocks")
    @classmethod
    def _with_their_types(cls, names: list[str]) -> list[str]:
        if not all(re.fullmatch(r"[^/]+/[^/]+", name) for name in names):
            raise ValueError('write each block with its type, as in "slack-webhook/alerts"')
        return names


class Execution(Section):
    engine: Literal["local", "dask"] = "local"
    address: Text | None = None
    workers: int | None = Field(None, ge=1)
    batch_rows: int | None = Field(None, ge=1)
    wait_seconds: float = Field(60, ge=0)

    @model_validator(mode="after")
    def _address_needs_dask(self) -> Self:
        if self.address and self.engine != "dask":
            raise ValueError('address needs engine = "dask"')
        return self


class Config(Section):
    source: Source
    output: Output
    model: Model = Model()
    knn: Knn = Knn()
    columns: dict[str, ColumnRules] = Field({}, max_length=MAX_COLUMNS)
    checks: Checks = Checks()
    drift: Drift = Drift()
    schedule: Schedule = Schedule()
    execution: Execution = Execution()
    notify: Notify = Notify()
    _path: Path = PrivateAttr(default_factory=lambda: Path("timv.toml").absolute())

    @model_serializer(when_used="json")
    def _for_prefect(self) -> str:
        """Prefect stores a flow's parameters as JSON, and any setting may be a secret."""
        return f"the configuration of {self.output.label}"

    @property
    def awaits_blocks(self) -> bool:
        return any(place.block and not place.url for place in (self.source, self.output))

    @property
    def path(self) -> Path:
        """The file that this came from. Paths in it are relative to that file."""
        return self._path

    @property
    def dataset(self) -> Dataset:
        return Dataset(
            source=self.source,
            output=self.output,
            folder=self.path.parent,
            wait_seconds=self.execution.wait_seconds,
            missing={name: rules.missing for name, rules in self.columns.items() if rules.missing},
            types={name: rules.type for name, rules in self.columns.items() if rules.type},
        )

    def located(self, path: Path) -> Self:
        self._path = path
        return self

    def rules(self, column: str) -> ColumnRules:
        return self.columns.get(column, _NO_RULES)

    def min_confidence(self, column: str) -> float:
        own = self.rules(column).min_confidence
        return self.model.min_confidence if own is None else own

    @property
    def max_gaps(self) -> dict[str, MaxGap]:
        return {name: MaxGap.of(r.max_gap) for name, r in self.columns.items() if r.max_gap}

    def fills_blocks(self, column: str) -> bool | None:
        """Whether gaps that come together with others are filled. None if nobody has said."""
        rules = self.rules(column)
        answers = rules.fill_blocks, rules.asks_for_fills or None, self.model.fill_blocks
        return next((answer for answer in answers if answer is not None), None)

    def fills_empty_rows(self, column: str) -> bool:
        """A row with no evidence is the largest of blocks, and `fill = true` does not reach it."""
        own = self.rules(column).fill_blocks
        return bool(self.model.fill_blocks if own is None else own)

    def training_settings(self) -> dict[str, Any]:
        """What a model depends on, by the key's name. An edit to any of it calls for a retrain."""
        settings = {
            "the model format": FORMAT,
            "source.query": self.source.query and digest(self.source.query.split()),
            "source.key": self.source.key,
            "source.entity": self.source.entity,
            "source.time": self.source.time,
            "look_ahead": None if self.model.look_ahead else False,
            **self.model.model_dump(include=RULE_SETTINGS, exclude_defaults=True),
            **self.model.model_dump(include={"target", "method", "training_rows"}),
            **{f"knn.{key}": value for key, value in self.knn.model_dump().items()},
        }
        for name, rules in self.columns.items():
            skipped = {"fill", "fill_where", "fill_blocks", "min_confidence", "not_applicable"}
            chosen = rules.model_dump(mode="json", exclude=skipped, exclude_defaults=True)
            chosen["fill"] = rules.asks_for_fills or None
            settings |= {f"columns.{name}.{key}": value for key, value in chosen.items()}
        return {key: value for key, value in settings.items() if value is not None}


_NO_RULES = ColumnRules()
RULE_SETTINGS = {"rules", "find_rules", "ignore_rules"}
# After an edit to these alone, the current model can still be compared with the next one.
TUNING_SETTINGS = {"method", "training_rows", "knn.reference_rows", "knn.neighbours", "knn.metric"}
