"""Delta tables, through delta-rs."""

import re
from typing import TYPE_CHECKING

from timv.tasks.warehouse.lake.locations import file_errors, file_system

if TYPE_CHECKING:
    import pyarrow as pa

_LOG = "_delta_log"
_DATA = re.compile(r"part-\d+-[0-9a-f-]{36}.*\.parquet(#\d+)?")
_WRITER = "timv"  # as the log names it
_ROW_GROUP_BYTES = 64_000_000


def is_delta(location: str) -> bool:
    if any(mark in location for mark in "*?") or location.startswith("http"):
        return False
    with file_errors(location):
        system, path = file_system(location)
        return bool(system.isdir(f"{path.rstrip('/')}/{_LOG}"))


def read_delta(location: str) -> pa.RecordBatchReader:
    """The newest version, which is one moment."""
    import pyarrow as pa

    with file_errors(location):
        from deltalake import DeltaTable

        return pa.RecordBatchReader.from_stream(DeltaTable(location).scan())


def was_written_by_timv(location: str) -> bool:
    from deltalake import DeltaTable

    return is_delta(location) and DeltaTable(location).transaction_version(_WRITER) is not None


def write_delta(location: str, rows: pa.RecordBatchReader, run_id: str, run_number: int) -> None:
    """One commit replaces the rows, and follows their columns."""
    from deltalake import CommitProperties, Transaction, WriterProperties, write_deltalake

    marks = CommitProperties({"timv_run_id": run_id}, None, [Transaction(_WRITER, run_number)])
    write_deltalake(
        location,
        rows,
        mode="overwrite",
        schema_mode="overwrite",
        writer_properties=WriterProperties(
            compression="SNAPPY", max_row_group_bytes=_ROW_GROUP_BYTES
        ),
        commit_properties=marks,
    )


def erase_old_versions(location: str) -> None:
    """Their files, and their log entries, which hold each file's least and greatest values."""
    from deltalake import DeltaTable

    table, (system, path) = DeltaTable(location), file_system(location)
    table.vacuum(0, dry_run=False, enforce_retention_duration=False)
    table.update_incremental()
    table.create_checkpoint()
    # The log no longer names the oldest files. A full VACUUM would also take others' files.
    live = set(map(_name, table.file_uris()))
    for entry in system.ls(path, detail=False):
        if _DATA.fullmatch(_name(entry)) and _name(entry) not in live:
            system.rm_file(entry)
    for entry in system.ls(f"{path}/{_LOG}", detail=False):
        version = _name(entry).partition(".")[0]
        if version.isdecimal() and int(version) < table.version():
            system.rm_file(entry)


def remove_delta(location: str) -> None:
    """Whatever else lies in its folder stays. The log goes last, as it shows whose table it is."""
    system, path = file_system(location)
    for entry in system.ls(path, detail=False):
        if _DATA.fullmatch(_name(entry)):
            system.rm_file(entry)
    system.rm(f"{path}/{_LOG}", recursive=True)


def _name(path: str) -> str:
    return path.rpartition("/")[2]
