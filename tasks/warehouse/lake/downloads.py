"""Files in an object store are fetched whole, and then read as local ones are."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from timv.schemas.dataset import Dataset, without_credentials
from timv.schemas.errors import TimvError, Transient
from timv.tasks.warehouse.lake.delta import is_delta
from timv.tasks.warehouse.lake.locations import file_errors, file_system


@contextmanager
def downloaded(dataset: Dataset) -> Iterator[Dataset]:
    """With a source that is at hand until the block ends."""
    location = dataset.source.path or ""
    if "://" not in location or is_delta(location):
        yield dataset
        return
    with TemporaryDirectory(prefix="timv-") as folder:
        with file_errors(location):
            pattern = _download(location, Path(folder))
        yield replace(dataset, source=dataset.source.model_copy(update={"path": pattern}))


def _download(location: str, folder: Path) -> str:
    """Return the local pattern. The folders are kept, as year=2024 gives a column."""
    system, pattern = file_system(location)

    def local(path: str) -> Path:
        parts = without_credentials(path).split("/")
        return folder.joinpath(*(part for part in parts if part != ".."))

    def listing() -> dict[str, str]:
        paths = [pattern] if system.isfile(pattern) else filter(system.isfile, system.glob(pattern))
        return {path: system.ukey(path) for path in paths}

    if not (files := listing()):
        raise TimvError(
            f"there is no file or Delta table at {without_credentials(location)}: a folder's files"
            " are named as in folder/*.parquet"
        )
    for path in files:
        local(path).parent.mkdir(parents=True, exist_ok=True)
        system.get_file(path, str(local(path)))
    if listing() != files:
        raise Transient("the source's files changed while they were being read")
    return str(local(pattern))
