"""Where a source and its output are, and how the source's cells are to be read."""

import os
import re
from dataclasses import dataclass
from datetime import date, datetime
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SecretStr, model_validator

from timv.schemas.errors import listed
from timv.schemas.record import digest


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Text = Annotated[str, Field(min_length=1)]
Value = bool | int | float | str | datetime | date
Values = Annotated[list[Value], BeforeValidator(_as_list)]
Texts = Annotated[list[Text], BeforeValidator(_as_list)]
ColumnType = Literal["number", "category"]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given if isinstance(given, dict) else ():
            if key not in known:
                close = get_close_matches(key.lower(), known, 1)
                hint = f"did you mean {close[0]!r}?" if close else f"use {listed(known, 12)}"
                raise ValueError(f"unknown key {key!r}: {hint}")
        return given


class Csv(Section):
    """How to read a CSV file. What is left out is worked out from the file, at each run."""

    separator: Text | None = None
    decimal: Literal[".", ","] | None = None
    skip: int | None = Field(None, ge=0)
    encoding: Literal["utf-8", "utf-16", "latin-1"] = "utf-8"
    trim: bool | None = None
    nulls: Annotated[list[str], BeforeValidator(_as_list)] = []
    types: dict[str, Text] = {}


class Source(Section):
    path: Text | None = None
    csv: Csv = Csv()
    url: SecretStr | None = None
    url_env: Text | None = None
    table: Text | None = None
    query: Text | None = None
    namespace: Text | None = Field(None, alias="schema")
    key: Texts | None = None
    updated_at: Text | None = None
    entity: Texts | None = None
    time: Text | Literal[False] | None = None

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        for one, other in (("url", "url_env"), ("table", "query")):
            given = [key for key in (one, other) if getattr(self, key) is not None]
            if self.path and given:
                raise ValueError(f"path stands in place of {given[0]}: give only one of them")
            if not self.path and len(given) != 1:
                raise ValueError(f"give either {one} or {other}, or else the path of a file")
        if self.url_env and "://" in self.url_env:
            raise ValueError("url_env is the name of an environment variable: use url for a URL")
        if self.key and len(set(self.key)) < len(self.key):
            raise ValueError("key names a column twice")
        if self.entity and len({*self.entity, self.time}) <= len(self.entity):
            raise ValueError("entity and time name a column twice")
        return self


class Output(Section):
    table: Text
    namespace: Text | None = Field(None, alias="schema")

    @property
    def label(self) -> str:
        return f"{self.namespace}.{self.table}" if self.namespace else self.table

    @property
    def file_name(self) -> str:
        """Of the database that receives the output, where the source is a file."""
        return re.sub(r"[^\w-]", "_", self.table) + ".duckdb"

    @property
    def identity(self) -> str:
        """Names this output's scratch tables, lock, models and events."""
        return digest([self.namespace, self.table], 8)


@dataclass(frozen=True)
class Dataset:
    """All that the SQL layer knows of a configuration."""

    source: Source
    output: Output
    folder: Path  # paths are relative to it
    wait_seconds: float
    missing: dict[str, list[Value]]  # by column, the values that stand for a gap
    types: dict[str, ColumnType]  # by column, where the user has overruled the declared type

    @property
    def database_url(self) -> str | None:
        """With its password. None if `url_env` names a variable that is not set."""
        source = self.source
        if source.path:
            return f"duckdb:///{self.output.file_name}"
        return source.url.get_secret_value() if source.url else os.environ.get(source.url_env or "")
