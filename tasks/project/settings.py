"""Reading a configuration file, over the defaults that its folder shares."""

import re
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from timv.schemas.config import MAX_CONFIG_BYTES, Config
from timv.schemas.dataset import PLACE_KEYS
from timv.schemas.errors import TimvError

DEFAULTS = "_defaults.toml"
_ALTERNATIVES = PLACE_KEYS, ("table", "query")

Settings = dict[str, Any]


def parse_file(path: str | Path) -> Config:
    path = Path(path).expanduser().absolute()
    if path.is_dir():
        raise TimvError(f"{path.name} is a folder, and this takes one of its files")
    return parse_config(_merged(shared_settings(path.parent), read_settings(path)), path)


def shared_settings(folder: Path) -> Settings:
    return read_settings(folder / DEFAULTS) if (folder / DEFAULTS).exists() else {}


def read_settings(path: Path) -> Settings:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
        if len(content) > MAX_CONFIG_BYTES:
            raise TimvError(f"{path.name} is past the limit of {MAX_CONFIG_BYTES:,} bytes")
        return tomllib.loads(content.decode("utf-8-sig"))
    except FileNotFoundError:
        cause = f"no such file in {path.parent}: `timv init` drafts one"
    except OSError as error:
        cause = str(error.strerror)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        cause = f"line {line} is not UTF-8: save the file as UTF-8"
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        cause = f"not valid TOML: {error}"
    raise TimvError(f"{path.name}: {cause}")


def parse_config(settings: Settings, path: Path) -> Config:
    try:
        return Config.model_validate(settings).located(path)
    except ValidationError as error:
        raise TimvError(f"{path.name}: {_first_fault(error)}") from None


def _merged(shared: Settings, own: Settings, section: str | None = None) -> Settings:
    """In a source or an output, a key also displaces the shared ones that it stands in place of."""
    displaced = set()
    if section in ("source", "output"):
        displaced = {key for keys in _ALTERNATIVES if own.keys() & {*keys} for key in keys}
        displaced |= {"schema", "table", "query"} if "path" in own else set()
    merged = {key: value for key, value in shared.items() if key not in displaced}
    for key, value in own.items():
        are_sections = isinstance(value, dict) and isinstance(merged.get(key), dict)
        place = f"{section}.{key}" if section else key
        merged[key] = _merged(merged[key], value, place) if are_sections else value
    return merged


def _first_fault(error: ValidationError) -> str:
    fault = error.errors(include_input=False)[0]
    place = [str(part) for part in fault["loc"]]
    key = ".".join(place[: 3 if place[0:1] == ["columns"] or place[1:2] == ["csv"] else 2])
    message = re.sub("^Value error, ", "", fault["msg"])
    if fault["type"] == "missing":
        return f"{key} is required"
    if fault["type"] in ("model_type", "dict_type"):
        return f"{key} must be a section, written [{key}]"
    return f"{key}: {message}" if key else message
