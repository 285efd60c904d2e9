"""One class for each database that timv runs on, by the scheme of its URL."""

from timv.tasks.warehouse.dialects.base import Dialect
from timv.tasks.warehouse.dialects.duckdb import DuckDB
from timv.tasks.warehouse.dialects.mysql import MySQL
from timv.tasks.warehouse.dialects.postgres import PostgreSQL
from timv.tasks.warehouse.dialects.snowflake import Snowflake
from timv.tasks.warehouse.dialects.sqlite import SQLite

DIALECTS: dict[str, type[Dialect]] = {
    "duckdb": DuckDB,
    "mariadb": MySQL,
    "mysql": MySQL,
    "postgres": PostgreSQL,
    "postgresql": PostgreSQL,
    "snowflake": Snowflake,
    "sqlite": SQLite,
}
