"""Whether a batch of one column's values fits a type exactly, and what to send for it."""

import json
from collections.abc import Sequence
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from timv.tasks.warehouse.dialects.portable import Holdings, Portable

_TEXT, _BYTES = pa.large_string(), pa.large_binary()
_ARROW_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: _TEXT, bytes: _BYTES}
_MOMENTS = {"date": pa.date32(), "timestamp": pa.timestamp("us")}
_MOMENTS["instant"] = pa.timestamp("us", "UTC")
_PATTERNS = {
    "time": r"^([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6}0*)?$",
    "uuid": r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$",
}


class Misfit(Exception):
    """The type does not hold one of the values."""


def as_array(cells: pa.Array | Sequence[object]) -> pa.Array:
    """Of booleans, numbers, bytes or text. Other values, and a mixture, are spelled out."""
    if isinstance(cells, pa.Array):
        return cells
    kinds = set(map(type, cells)) - {type(None)}
    if kinds & {bytes, bytearray, memoryview}:
        if kinds - {bytes, bytearray, memoryview}:
            raise Misfit("mixes bytes with other values")
        kinds = {bytes}
    if kinds == {int, float}:
        kinds = {float}
    if len(kinds) == 1 and (kind := _ARROW_TYPES.get(kinds.pop())):
        try:
            return pa.array(cells, kind)
        except pa.ArrowInvalid, OverflowError:  # a whole number is too long
            pass
    return pa.array(list(map(_spelled, cells)), _TEXT)


def _spelled(value: object) -> str | None:
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, Decimal):
        return f"{value:f}"
    return None if value is None else str(value)


def converted(cells: pa.Array, portable: Portable, holdings: Holdings) -> pa.Array:
    """Raises Misfit. Decimals and times are sent as text, which each database reads exactly."""
    try:
        return _converted(cells, portable, holdings)
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        raise Misfit("holds a value that no type there can") from None


def _converted(cells: pa.Array, portable: Portable, holdings: Holdings) -> pa.Array:
    family, digits, scale = portable
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), _TEXT)
    is_bytes = pa.types.is_binary(cells.type) or pa.types.is_large_binary(cells.type)
    _require(is_bytes == (family == "binary"), "mixes bytes with other values")
    match family:
        case "binary":
            return cells.cast(_BYTES)
        case "boolean":
            if not pa.types.is_boolean(cells.type):
                _require(_all_match(cells.cast(_TEXT), "^[01]$"))
            return cells.cast(pa.bool_())
        case "int32" | "int64":
            if not pa.types.is_integer(cells.type):
                _require(_all_match(cells.cast(_TEXT), r"^-?\d+$"))
            return cells.cast(family).cast(pa.int64())
        case "single" | "double":
            return _floats(cells, holdings)
        case "decimal":
            # Arrow's own cast lets a long decimal overflow. NaN is a gap, which no decimal holds.
            texts = cells.cast(_TEXT)
            texts = pc.if_else(pc.equal(texts, "NaN"), None, texts)
            pattern = rf"^-?0*\d{{0,{digits - scale}}}(\.\d{{0,{scale}}}0*)?$"
            _require(_all_match(texts, pattern) and _all_match(texts, r"\d"))
            return texts
        case "date" | "timestamp" | "instant":
            return _moments(cells.cast(_TEXT), family, holdings)
        case "time" | "uuid":
            _require(_all_match(cells.cast(_TEXT), _PATTERNS[family]))
            return cells
    texts = cells.cast(_TEXT)
    if not holdings.has_nul:
        _require(not pc.any(pc.match_substring(texts, "\0")).as_py(), "holds the NUL character")
    return texts


def _floats(cells: pa.Array, holdings: Holdings) -> pa.Array:
    _require(pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type))
    numbers = cells.cast(pa.float64())
    _require(holdings.has_infinity or not pc.any(pc.is_inf(numbers)).as_py())
    return numbers if holdings.has_nan else pc.if_else(pc.is_nan(numbers), None, numbers)


def _moments(texts: pa.Array, family: str, holdings: Holdings) -> pa.Array:
    _require(_all_match(texts, r"^([1-9]\d\d\d|0[1-9]\d\d|00[1-9]\d|000[1-9])-"))
    if family == "date":
        texts.cast(_MOMENTS[family])
        return texts
    to_microseconds = pc.replace_substring_regex(texts, r"(\.\d{6})0+ ?", r"\1")
    spelled = to_microseconds.cast(_MOMENTS[family]).cast(_MOMENTS["timestamp"]).cast(_TEXT)
    _require(_all_match(spelled, r"^\d{4}-"))  # in UTC, it may have left the calendar
    spelled = pc.replace_substring(spelled, ".000000", "")
    if family == "timestamp":
        return spelled
    ending, nothing = (pa.scalar(text, _TEXT) for text in (holdings.utc_offset, ""))
    return pc.binary_join_element_wise(spelled, ending, nothing)


def _all_match(texts: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(texts, pattern), min_count=0).as_py())


def _require(holds: bool, otherwise: str = "") -> None:
    if not holds:
        raise Misfit(otherwise)
