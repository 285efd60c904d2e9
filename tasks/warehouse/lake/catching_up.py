"""Making the DuckDB file agree with the published files, as on a machine that is new to them."""

from timv.tasks.warehouse.connection import Warehouse
from timv.tasks.warehouse.lake.output_files import OutputFiles
from timv.tasks.warehouse.output.removal import drop_all
from timv.tasks.warehouse.output.runs import create_runs_table, latest_run
from timv.tasks.warehouse.output.tables import Tables


def catch_up(warehouse: Warehouse) -> None:
    """Hold the lock first. Only the runs are read back, so the next one rebuilds every row."""
    tables = Tables(warehouse.dialect)
    if not warehouse.dataset.output.path or (runs := OutputFiles(tables).runs()) is None:
        return
    with warehouse.session(writes=True) as session:
        if not (own := latest_run(session)) or own.run_id != runs["run_id"].iloc[-1]:
            drop_all(session)
            create_runs_table(session, tables)
            session.write(tables.runs, runs)
