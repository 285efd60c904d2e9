"""Streaming one moment of a source into a scratch table, which then stands in for it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

import pandas as pd
from sqlalchemy import TableClause, select

from timv.schemas.dataset import Dataset, Mirror
from timv.schemas.errors import TimvError, Transient, listed
from timv.schemas.table import Shape
from timv.tasks.warehouse.connection import Session, Warehouse
from timv.tasks.warehouse.lake.downloads import downloaded
from timv.tasks.warehouse.lock import SAMPLING, locked
from timv.tasks.warehouse.output.tables import Tables
from timv.tasks.warehouse.source.catalogue import declared_shape, is_elsewhere, refuse_own_output
from timv.tasks.warehouse.sql import cell
from timv.tasks.warehouse.transfer.carried_checks import carried_constraints
from timv.tasks.warehouse.transfer.carrier import Carrier

_PASSES = 4  # a second one is needed where a late value does not fit its column's type


def for_scoring(dataset: Dataset, run_id: str) -> Dataset:
    """With a mirror, if it needs one. That goes with the run's other scratch tables."""
    if not is_elsewhere(dataset):
        return dataset
    return _mirrored(dataset, Tables(Warehouse(dataset).dialect).scratch(run_id, "source"))


@contextmanager
def for_sampling(dataset: Dataset) -> Iterator[Dataset]:
    """The same, until the block ends."""
    if not is_elsewhere(dataset):
        yield dataset
        return
    warehouse = Warehouse(dataset)
    target = Tables(warehouse.dialect).sampled
    with locked(warehouse, SAMPLING, dataset.wait_seconds):
        try:
            yield _mirrored(dataset, target)
        finally:
            with suppress(TimvError), warehouse.session(writes=True) as session:
                session.dialect.drop_table(session, target)  # or else the next run does


def _mirrored(dataset: Dataset, target: TableClause) -> Dataset:
    destination = Warehouse(dataset)
    with downloaded(dataset) as at_hand:
        origin = Warehouse(at_hand.at_source)
        is_same_database = (identity := origin.identity()) and identity == destination.identity()
        with origin.session() as reading:
            shape, version = declared_shape(reading), origin.dialect.original().name
            if is_same_database:
                refuse_own_output(reading)
        longest = destination.dialect.longest_name
        if long := [name for name in shape.by_name if len(name.encode()) > longest]:
            raise TimvError(
                f"the column name {listed(long)} is longer than the {longest} bytes that the"
                " output's database allows: rename it in source.query"
            )
        carriers, rows = _transfer(origin, destination, shape, target)
        if origin.dialect.original().name != version:  # it holds each file's size and time
            raise Transient("the source's files changed while they were being read")
    source_name = Warehouse(dataset.at_source).dialect.source_name
    shape = _shape_of_copy(destination, target, shape, carriers, origin.dialect.syntax)
    return replace(dataset, mirror=Mirror(target.name, rows, shape, source_name))


def _transfer(
    origin: Warehouse, destination: Warehouse, shape: Shape, target: TableClause
) -> tuple[list[Carrier], int]:
    carriers: list[Carrier] = []
    for _ in range(_PASSES):
        with origin.session() as reading, destination.session(writes=True) as writing:
            writing.dialect.make_room(writing, len(shape.columns))
            carriers = carriers or [
                Carrier(column, origin.dialect, writing.dialect) for column in shape.columns
            ]
            if (rows := _one_pass(reading, writing, carriers, target)) is not None:
                writing.dialect.analyse(writing, target)
                return carriers, rows
    raise Transient("the source's values changed their types while they were being read")


def _one_pass(
    reading: Session, writing: Session, carriers: list[Carrier], target: TableClause
) -> int | None:
    """The number of rows, or None if a column changed its type after the first batch."""
    source, rows = reading.dialect.original().alias("s"), 0
    query = select(
        *(
            reading.dialect.exact(cell(source, own.column.name), own.column).label(f"timv_{place}")
            for place, own in enumerate(carriers)
        )
    ).select_from(source)

    def types() -> dict[str, str]:
        return {reading.dialect.bare(own.column.name): own.declared for own in carriers}

    def create() -> dict[str, str]:
        writing.dialect.drop_table(writing, target)
        Tables(writing.dialect).create(writing, target, types())
        return types()

    created = None
    with closing(reading.stream(query)) as batches:
        for batch in batches:
            arrays = [own.carry(cells) for own, cells in zip(carriers, batch, strict=True)]
            created = created or create()
            if created == types():  # otherwise the rest is read only to settle the types
                parts = zip(created, map(pd.arrays.ArrowExtensionArray, arrays), strict=True)
                writing.write(target, pd.DataFrame(dict(parts), copy=False))
                rows += len(arrays[0])
    return rows if (created or create()) == types() else None


def _shape_of_copy(
    destination: Warehouse,
    target: TableClause,
    shape: Shape,
    carriers: list[Carrier],
    syntax: str | None,
) -> Shape:
    with destination.session() as session:
        copies = session.describe(target)
    names = {name: copy.name for name, copy in zip(shape.by_name, copies, strict=True)}
    key = [names.get(name, name) for name in shape.key]
    identifying = {*key, destination.dataset.source.updated_at}
    return Shape(
        columns=[
            own.described(copy, copy.name in identifying)
            for own, copy in zip(carriers, copies, strict=True)
        ],
        key=key,
        key_is_enforced=shape.key_is_enforced,
        is_an_output=shape.is_an_output,
        constraints=carried_constraints(destination, target, shape.constraints, syntax, names),
    )
