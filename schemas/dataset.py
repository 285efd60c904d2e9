"""Where a source and its output are, and how the source's cells are to be read."""

import os
import re
from dataclasses import dataclass, replace
from datetime import date, datetime
from difflib import get_close_matches
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SecretStr, model_validator

from timv.schemas.errors import listed
from timv.schemas.record import digest
from timv.schemas.table import Shape


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Text = Annotated[str, Field(min_length=1)]
Value = bool | int | float | str | datetime | date
Values = Annotated[list[Value], BeforeValidator(_as_list)]
Texts = Annotated[list[Text], BeforeValidator(_as_list)]
ColumnType = Literal["number", "category"]

PLACE_KEYS = "url", "url_env", "block", "path"  # each stands in place of the others
_CREDENTIALS = re.compile(r"(?<=//)[^/]*@|password=[^&]*")


def without_credentials(address: str) -> str:
    """A link's query string may be a signature."""
    address = address.partition("?")[0] if address.startswith("http") else address
    return _CREDENTIALS.sub("", address.strip())


def is_parquet_name(path: str | Path) -> bool:
    return str(path).lower().endswith((".parquet", ".pq"))


def table_name_for(path: str) -> str:
    return re.sub(r"\W+", "_", PurePosixPath(path).name.partition(".")[0]).strip("_") or "files"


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


class Place(Section):
    """A database, or files."""

    url: SecretStr | None = None
    url_env: Text | None = None
    block: Text | None = None  # a flow reads its URL into `url`
    path: Text | None = None
    namespace: Text | None = Field(None, alias="schema")

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if len(given := [key for key in PLACE_KEYS if getattr(self, key) is not None]) > 1:
            raise ValueError(f"{given[-1]} stands in place of {given[0]}: give only one of them")
        if self.url_env and "://" in self.url_env:
            raise ValueError("url_env is the name of an environment variable: use url for a URL")
        return self

    @property
    def names_a_database(self) -> bool:
        return bool(self.url or self.url_env or self.block)

    @property
    def database_url(self) -> str | None:
        """With its password. None if `url_env` names a variable that is not set."""
        return self.url.get_secret_value() if self.url else os.environ.get(self.url_env or "")


class Source(Place):
    csv: Csv = Csv()
    table: Text | None = None
    query: Text | None = None
    key: Texts | None = None
    updated_at: Text | None = None
    entity: Texts | None = None
    time: Text | Literal[False] | None = None
    after: Texts = []

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        given = [key for key in ("table", "query") if getattr(self, key) is not None]
        if self.path and given:
            raise ValueError(f"path stands in place of {given[0]}: give only one of them")
        if not self.path and not self.names_a_database:
            raise ValueError("give either url or url_env, or a block, or else the path of a file")
        if not self.path and len(given) != 1:
            raise ValueError("give either table or query, or else the path of a file")
        if self.key and len(set(self.key)) < len(self.key):
            raise ValueError("key names a column twice")
        if self.entity and len({*self.entity, self.time}) <= len(self.entity):
            raise ValueError("entity and time name a column twice")
        return self


class Output(Place):
    table: Text
    flags: bool = False

    @model_validator(mode="before")
    @classmethod
    def _named_after_its_path(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(path := given.get("path"), str):
            return given | {"table": given.get("table") or table_name_for(path)}
        return given

    @model_validator(mode="after")
    def _is_a_writable_path(self) -> Self:
        if not self.path:
            return self
        name = PurePosixPath(self.path).name
        if "." in name and not is_parquet_name(name) and not name.lower().endswith(".delta"):
            raise ValueError(
                "path must end in .parquet, or for a Delta table in .delta or in no extension"
            )
        if not name or re.search(r"[*?]", self.path):
            raise ValueError("path must name one file or Delta table")
        if self.namespace:
            raise ValueError("files have no schema: give only one of path and schema")
        return self

    @property
    def label(self) -> str:
        return f"{self.namespace}.{self.table}" if self.namespace else self.table

    @property
    def identity(self) -> str:
        """Names this output's scratch tables, lock, models and events."""
        return digest([self.namespace, self.table], 8)


@dataclass(frozen=True)
class Mirror:
    """A scratch table beside the output, with one moment of a source that lies elsewhere."""

    table: str
    rows: int
    shape: Shape
    source_name: str


@dataclass(frozen=True)
class Dataset:
    """All that the SQL layer knows of a configuration."""

    source: Source
    output: Output
    folder: Path  # paths are relative to it
    wait_seconds: float
    missing: dict[str, list[Value]]  # by column, the values that stand for a gap
    types: dict[str, ColumnType]  # by column, where the user has overruled the declared type
    mirror: Mirror | None = None  # it stands in for the source
    saves_memory: bool = False  # the work is retried, so it may start with too little
    only_reads: bool = False  # the database is the source's, and the output lies elsewhere

    @property
    def at_source(self) -> Self:
        return replace(self, only_reads=True, mirror=None)

    @property
    def side(self) -> Literal["source", "output"]:
        """The section of the configuration that names the database."""
        has_own = self.output.names_a_database or self.output.path
        return "output" if has_own and not self.only_reads else "source"

    @property
    def is_behind_files(self) -> bool:
        """Whether the database is only timv's workplace for an output that is files."""
        return bool(self.output.path) and not self.only_reads

    @property
    def own_file(self) -> str | None:
        """The DuckDB file that timv works in, where the output has no other database."""
        stem = re.sub(r"[^\w-]", "_", self.output.table)
        if self.output.path:
            return f".timv/{stem}-{digest(without_credentials(self.output.path), 8)}.duckdb"
        return f"{stem}.duckdb" if self.source.path and self.side == "source" else None

    @property
    def database_url(self) -> str | None:
        """With its password. None if `url_env` names a variable that is not set."""
        if self.only_reads:
            return "duckdb:///:memory:" if self.source.path else self.source.database_url
        if self.own_file:
            return f"duckdb:///{self.own_file}"
        return (self.output if self.side == "output" else self.source).database_url

    @property
    def destination(self) -> str:
        """The output, for messages."""
        if self.output.path:
            return without_credentials(self.output.path)
        return self.output.label + (f" in {self.own_file}" if self.own_file else "")

    def locate(self, path: str) -> str:
        return path if "://" in path else str(self.folder / Path(path).expanduser())
