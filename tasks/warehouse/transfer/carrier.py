"""One column on its way to another database, where it gets the best type that is exact."""

from collections.abc import Sequence

import pyarrow as pa

from timv.schemas.errors import TimvError
from timv.schemas.table import Column
from timv.tasks.warehouse.dialects.base import Dialect
from timv.tasks.warehouse.dialects.portable import TEXT, Portable, choices
from timv.tasks.warehouse.transfer.conversion import Misfit, as_array, converted


class Carrier:
    def __init__(self, column: Column, origin: Dialect, destination: Dialect) -> None:
        self.column, self.holdings = column, destination.holdings
        self.keeps_type = isinstance(origin, type(destination)) and origin.is_built_in(column)
        wanted = choices(column, origin.syntax, origin.loose_types, self.holdings.most_digits)
        last = [TEXT, Portable("binary")] if column.kind == "other" else [TEXT]  # as for geometry
        self.choices = [own for own in (*wanted, *last) if self.holdings.type_for(own)]

    @property
    def declared(self) -> str:
        """As far as the values have shown."""
        if self.keeps_type:
            return self.column.plain
        return self.holdings.type_for(self.choices[0]) or ""

    def carry(self, cells: pa.Array | Sequence[object]) -> pa.Array:
        """What to write. A type that does not hold these cells is given up."""
        try:
            array = as_array(cells)
            if self.keeps_type:
                return array.cast(pa.large_binary()) if pa.types.is_binary(array.type) else array
            if not self.column.plain and any(isinstance(cell, str) for cell in cells):
                self.choices = [TEXT]  # "007" is no number
            return self._in_best_type(array)
        except Misfit as misfit:
            raise TimvError(
                f"the source's column {self.column.name!r} {misfit}, so the output's database"
                " cannot hold it exactly: cast it or leave it out, in source.query"
            ) from None

    def _in_best_type(self, array: pa.Array) -> pa.Array:
        while True:
            try:
                return converted(array, self.choices[0], self.holdings)
            except Misfit:
                if len(self.choices) == 1:
                    raise
                del self.choices[0]

    def described(self, copy: Column, identifies: bool) -> Column:
        """The column of the copy, with what only the source's catalogue knows."""
        known = {"nullable", "is_foreign_key", "labels", "max_length"}
        facts = self.column.model_dump(include=known)
        if self.column.labels:
            facts["is_text"] = False
        if self.column.is_number and copy.is_text and not identifies:
            facts["kind"] = "float"
        return copy.model_copy(update=facts)
