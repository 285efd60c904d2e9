"""Which files a path stands for."""

import glob
from pathlib import Path
from typing import NamedTuple

from timv.schemas.dataset import is_parquet_name
from timv.schemas.errors import TimvError
from timv.tasks.warehouse.dialects.rendering import quote_text


class SourceFile(NamedTuple):
    """Two of these are equal only if the file has not changed between them."""

    path: Path
    size: int
    modified: int


def find_files(pattern: str, folder: Path) -> tuple[SourceFile, ...]:
    """A file of exactly that name, or else those that the pattern matches."""
    exact = folder / Path(pattern).expanduser()
    matches = glob.glob(str(Path(pattern).expanduser()), root_dir=folder, recursive=True)
    paths = [exact] if exact.is_file() else [folder / match for match in sorted(matches)]
    if exact.is_dir():
        ending = "parquet" if any(exact.rglob("*.parquet")) else "csv"
        example = f"{pattern.rstrip('/')}/*.{ending}"
        raise TimvError(f"{exact} is a folder: name its files, as in {example}")
    if not (paths := [path for path in paths if path.is_file()]):
        raise TimvError(f"there is no file at {exact}")
    return tuple(SourceFile(path, path.stat().st_size, path.stat().st_mtime_ns) for path in paths)


def is_parquet(files: tuple[SourceFile, ...]) -> bool:
    return all(is_parquet_name(file.path) for file in files)


def as_sql(files: tuple[SourceFile, ...]) -> str:
    """A list in which DuckDB takes no name for a pattern."""
    return f"[{', '.join(quote_text(glob.escape(str(file.path))) for file in files)}]"
