"""What `timv remove` lists, and then deletes."""

from timv.schemas.config import Config
from timv.schemas.dataset import without_credentials
from timv.tasks.store.versions import Store
from timv.tasks.warehouse.connection import Warehouse
from timv.tasks.warehouse.lake.output_files import OutputFiles
from timv.tasks.warehouse.lock import SCORING, TRAINING, locked
from timv.tasks.warehouse.output.ownership import check_contents
from timv.tasks.warehouse.output.removal import drop_all, own_tables
from timv.tasks.warehouse.output.runs import latest_run
from timv.tasks.warehouse.output.tables import Tables, is_timv_output
from timv.tasks.warehouse.source.catalogue import is_elsewhere, refuse_own_output


def belongings(config: Config) -> list[tuple[str, str]]:
    """The kind and the name of each."""
    warehouse, store, own_file = Warehouse(config.dataset), Store(config), config.dataset.own_file
    tables, found = Tables(warehouse.dialect), []
    has_file = own_file and (config.dataset.folder / own_file).exists()
    if config.output.path:
        OutputFiles(tables).check()
        found += [("file", without_credentials(f.location)) for f in OutputFiles(tables).present()]
        found += [("file", own_file)] if own_file and has_file else []
    elif has_file or not own_file:
        with warehouse.session() as session:
            if is_timv_output(session, tables.output):
                if not is_elsewhere(config.dataset):
                    refuse_own_output(session)
                check_contents(session, [], latest_run(session))
            found += [
                ("view" if own.name == tables.fills.name else "table", own.fullname)
                for own in own_tables(session)
            ]
    if store.files.exists(""):
        found.append(("models", f"{store.files.root} ({len(store.versions())} versions)"))
    return found


def remove_output(config: Config) -> None:
    """The models go last, so that a table which cannot be dropped leaves a working output."""
    warehouse, store, wait = Warehouse(config.dataset), Store(config), config.execution.wait_seconds
    with locked(warehouse, TRAINING, wait), locked(warehouse, SCORING, wait):
        if config.output.path:
            OutputFiles(Tables(warehouse.dialect)).remove()
        with warehouse.session(writes=True) as session:
            drop_all(session)
            is_spent = config.dataset.own_file and session.dialect.is_empty(session)
        store.files.remove("")
    if is_spent:
        warehouse.dialect.delete_file()
