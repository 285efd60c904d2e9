"""Who may read what on PostgreSQL, where default privileges open each new table by themselves."""

from typing import NamedTuple

from timv.schemas.errors import listed
from timv.tasks.warehouse.dialects.base import Dialect, Executor
from timv.tasks.warehouse.sql import rows_of

# A view's tables are known through its rule. A function may read anything, so it counts as a limit.
# So does a view that uses its reader's privileges, or asks who that is.
_BEHIND = r"""
    WITH RECURSIVE used (oid, depth) AS (
        SELECT {}::regclass::oid, 0
        UNION
        SELECT d.refobjid, LEAST(depth + 1, 2)
        FROM used JOIN pg_rewrite r ON r.ev_class = used.oid
        JOIN pg_depend d ON (d.classid, d.objid) = ('pg_rewrite'::regclass, r.oid)
        WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid <> used.oid
    )
    SELECT c.oid::bigint, nspname, relname, depth,
           relrowsecurity
           OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND cardinality(attacl) > 0)
           OR EXISTS (SELECT FROM pg_rewrite r JOIN pg_depend d ON d.objid = r.oid
                      WHERE r.ev_class = c.oid AND d.refclassid = 'pg_proc'::regclass)
           OR COALESCE(reloptions::text, '') LIKE '%security_invoker%'
           OR definition ~ $$\mUSER\M|\mhas_\w+_privilege\($$
           OR definition ~* '(current|session|system)_user|current_(role|schema|setting)'
           OR definition ~ 'pg_has_role|getpgusername|row_security_active|inet_client_addr'
    FROM used JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace,
         COALESCE(pg_get_viewdef(c.oid), '') definition
"""
_GRANTS = """
    SELECT CASE grantee WHEN 0 THEN 'public' ELSE pg_get_userbyid(grantee) END,
           CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
           privilege_type, is_grantable
    FROM pg_class, aclexplode(relacl) WHERE oid = {}::regclass AND grantee <> relowner
"""


class SourceTable(NamedTuple):
    oid: int
    schema: str
    name: str
    depth: int  # 0 for what the source itself names
    is_limited: bool  # some readers see only a part of it


class Grant(NamedTuple):
    role: str
    quoted_role: str
    privilege: str
    is_grantable: bool

    def statement(self, table: str) -> str:
        option = " WITH GRANT OPTION" if self.is_grantable else ""
        return f"GRANT {self.privilege} ON {table} TO {self.quoted_role}{option}"


class Access:
    """Tables are given by their quoted names."""

    def __init__(self, dialect: Dialect, session: Executor) -> None:
        self.dialect, self.session = dialect, session

    def source_tables(self) -> list[SourceTable]:
        source = self.dialect.original()
        if self.dialect.dataset.source.table:
            return self._behind(self.dialect.name(source))
        query = self.dialect.render(rows_of(source.alias("q")))
        self.session.run(f"CREATE TEMPORARY VIEW timv_query AS {query}")
        tables = self._behind("pg_temp.timv_query")
        self.session.run("DROP VIEW pg_temp.timv_query")
        is_limited = any(table.is_limited for table in tables) or len(tables) == 1
        return [t._replace(depth=t.depth - 1, is_limited=is_limited) for t in tables if t.depth]

    def grants_on(self, table: str) -> list[Grant]:
        found = self.session.rows(_GRANTS.format(self.dialect.literal(table)))
        return [Grant(*row) for row in found]

    def revoke(self, table: str, kept: list[str]) -> None:
        if roles := {g.quoted_role for g in self.grants_on(table) if g.role not in kept}:
            self.session.run(f"REVOKE ALL ON {table} FROM {', '.join(sorted(roles))} CASCADE")

    def limit_to_source_readers(self, tables: list[str]) -> str | None:
        is_elsewhere = self.dialect.dataset.mirror is not None
        sources = [] if is_elsewhere else self.source_tables()
        is_limited = not sources or any(source.is_limited for source in sources)
        roles = sorted({grant.role for table in tables for grant in self.grants_on(table)})
        kept = [] if is_limited else [role for role in roles if self._reads(role, sources)]
        for table in tables:
            self.revoke(table, kept)
        way_out = f"To open it: GRANT SELECT ON {', '.join(tables)} TO a role"
        if is_elsewhere and roles:
            return (
                f"who may read the source is unknown here, so the output starts closed. {way_out}"
            )
        if is_limited and sources:
            return f"not everyone sees all of the source, so the output starts closed. {way_out}"
        if refused := [role for role in roles if role not in kept]:
            why = f"{listed(refused)} cannot read the source, and so cannot read the output"
            return f"{why}. {way_out}"
        return None

    def _behind(self, relation: str) -> list[SourceTable]:
        found = self.session.rows(_BEHIND.format(self.dialect.literal(relation)))
        return [SourceTable(*row) for row in found]

    def _reads(self, role: str, sources: list[SourceTable]) -> bool:
        literal = self.dialect.literal
        tests = [
            f"has_table_privilege({literal(role)}, {source.oid}::oid, 'SELECT')"
            f" AND has_schema_privilege({literal(role)}, {literal(source.schema)}, 'USAGE')"
            for source in sources
            if source.depth == 0
        ]
        return bool(self.session.value(f"SELECT {' AND '.join(tests)}"))
