"""Who may read what on PostgreSQL, where default privileges open each new table by themselves."""

from typing import TYPE_CHECKING, NamedTuple

from timv.schemas.errors import listed

if TYPE_CHECKING:
    from timv.tasks.warehouse.connection import Session

# A view's tables are known through its rule. A function may read anything, so it counts as a limit.
_BEHIND = """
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
           OR COALESCE(pg_get_viewdef(c.oid), '')
              ~* 'current_user|current_role|session_user|current_setting|pg_has_role'
    FROM used JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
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


def source_tables(session: "Session") -> list[SourceTable]:
    source = session.warehouse.source
    if session.warehouse.config.source.table:
        found = session.rows(_BEHIND.format(session.dialect.literal(source)))
        return [SourceTable(*row) for row in found]
    session.run(f"CREATE TEMPORARY VIEW timv_query AS SELECT * FROM {source} q")
    tables = [SourceTable(*row) for row in session.rows(_BEHIND.format("'pg_temp.timv_query'"))]
    session.run("DROP VIEW pg_temp.timv_query")
    is_limited = any(table.is_limited for table in tables) or len(tables) == 1
    return [t._replace(depth=t.depth - 1, is_limited=is_limited) for t in tables if t.depth]


def grants_on(session: "Session", table: str) -> list[Grant]:
    return [Grant(*row) for row in session.rows(_GRANTS.format(session.dialect.literal(table)))]


def revoke(session: "Session", table: str, kept: list[str]) -> None:
    if roles := {g.quoted_role for g in grants_on(session, table) if g.role not in kept}:
        session.run(f"REVOKE ALL ON {table} FROM {', '.join(sorted(roles))} CASCADE")


def limit_to_source_readers(session: "Session", tables: list[str]) -> str | None:
    sources = source_tables(session)
    is_limited = not sources or any(source.is_limited for source in sources)
    roles = sorted({grant.role for table in tables for grant in grants_on(session, table)})

    def reads_the_source(role: str) -> bool:
        name, literal = session.dialect.literal(role), session.dialect.literal
        tests = [
            f"has_table_privilege({name}, {source.oid}::oid, 'SELECT')"
            f" AND has_schema_privilege({name}, {literal(source.schema)}, 'USAGE')"
            for source in sources
            if source.depth == 0
        ]
        return bool(session.rows(f"SELECT {' AND '.join(tests)}")[0][0])

    kept = [] if is_limited else list(filter(reads_the_source, roles))
    for table in tables:
        revoke(session, table, kept)
    way_out = f"To open it: GRANT SELECT ON {', '.join(tables)} TO a role"
    if is_limited and sources:
        return f"not everyone sees all of the source, so the output starts closed. {way_out}"
    if refused := [role for role in roles if role not in kept]:
        return f"{listed(refused)} cannot read the source, and so cannot read the output. {way_out}"
    return None
