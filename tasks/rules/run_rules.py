"""The rules of one scoring run: the model's, with today's lookup tables, less those that fail."""

import threading
from collections.abc import Callable, Collection
from math import sqrt

from timv.schemas.config import Config
from timv.schemas.model import Manifest
from timv.schemas.rule_records import RuleCount
from timv.schemas.snapshot import Snapshot
from timv.schemas.stage import Stage
from timv.tasks.rules.rule_cells import add_rule_columns, rule_cells
from timv.tasks.store.trained import Trained
from timv.tasks.warehouse.cells import Cells
from timv.tasks.warehouse.connection import Session
from timv.tasks.warehouse.reading import Rows, Selection
from timv.tasks.warehouse.rule_sql import RuleSql
from timv.tasks.warehouse.sql import Query, rows_of
from timv.tasks.warehouse.staging.scratch import Scratch
from timv_core.data.options import MAX_CATEGORIES
from timv_core.rules.rule_set import AnyRule, Pairs, RuleSet

_MOST_PAIRS = 2 * MAX_CATEGORIES  # of a key and a value; some keys have more than one
_MOST_CELLS = 20_000_000  # that are read at once
# A rule has drifted, or is suspended, once this much more of the rows break it than in training.
DRIFT_SHARE, _SUSPENDING_SHARE = 0.02, 0.05
_SIGMAS, _FEWEST_BROKEN = 4, 5

_latest: dict[str, tuple[RuleSet, list[RuleCount]]] = {}
_reading = threading.Lock()


def model_rules(trained: Trained, config: Config) -> RuleSet:
    """A found rule informs fills, so it goes when one of its columns is barred as a predictor."""
    barred = {name for name, rules in config.columns.items() if rules.predictor is False}
    return trained.fill.rules.only(lambda r: r.origin != "found" or barred.isdisjoint(r.columns))


def fails(rule: AnyRule, count: RuleCount, share: float) -> bool:
    """Whether more rows break it than training led one to expect, by that share and beyond luck.

    A stated rule rejects the rows that break it instead.
    """
    if rule.origin == "stated" and getattr(rule, "reach", None) != "table":
        return False
    expected = (1 - rule.holds) * count.tested
    excess = count.broken - expected
    return excess >= max(share * count.tested, _SIGMAS * sqrt(expected), _FEWEST_BROKEN)


def count_rules(
    snapshot: Snapshot, manifest: Manifest, rules: RuleSet
) -> tuple[list[RuleCount], list[RuleCount]]:
    """How the whole source keeps them, and how the staged rows do."""
    if not rules.rules:
        return [], []
    scratch, tests = Scratch(snapshot), [rule for rule in snapshot.rules if not rule.is_table]
    with scratch.warehouse.session() as session:
        whole = staged = RuleSql(scratch.cells, snapshot.rule_columns).count(session, tests)
        if snapshot.incremental:
            whole = RuleSql(scratch.whole, snapshot.rule_columns).count(session, tests)
    tables, by_name = _tables_of_run(snapshot, manifest, rules)[1], {r.name: r for r in rules.rules}
    return [
        count.model_copy(update={"is_suspended": True})
        if fails(by_name[count.name], count, _SUSPENDING_SHARE)
        else count
        for count in (*whole, *tables)
    ], [*staged, *tables]


def rules_of_run(stage: Stage, trained: Trained) -> RuleSet:
    rules = _tables_of_run(stage.snapshot, stage.manifest, model_rules(trained, stage.config))[0]
    return rules.only(lambda rule: rule.name not in stage.suspended)


def read_tables(
    session: Session,
    cells: Cells,
    manifest: Manifest,
    rules: RuleSet,
    gappy: Collection[str],
    rows: Callable[[list[str]], Query] | int,
) -> tuple[RuleSet, list[RuleCount]]:
    """Only a lookup with a `gappy` column gets its table.

    `rows` chooses the rows for a lookup's columns, or is their number if all of them count.
    """
    tables = [rule for rule in rules.tables if {*rule.columns} & {*gappy}]
    names = list(dict.fromkeys(name for rule in tables for name in rule.columns))

    def selecting(columns: list[str]) -> Selection:
        selection = Selection(cells, with_keys=False)
        add_rule_columns(selection, columns, manifest.roles)
        return selection

    def as_pairs(found: Rows, columns: list[str]) -> Pairs:
        own, blocked = rule_cells(found, columns, cells.shape, manifest.roles)
        counts = found.extras.get("rows")
        return Pairs(own, None if counts is None else counts.to_numpy(), blocked)

    pairs, too_large = {}, []
    # One read is quicker than having the database group its rows once for each lookup.
    if isinstance(rows, int) and len(tables) > 1 and rows * len(names) <= _MOST_CELLS:
        every = as_pairs(selecting(names).read(session, rows_of(cells.rows)), names)
        pairs = dict.fromkeys((rule.name for rule in tables), every)
    for rule in [rule for rule in tables if rule.name not in pairs]:
        known = [cells.clean(cells.shape.by_name[name]).is_not(None) for name in rule.columns]
        chosen = rows_of(cells.rows) if isinstance(rows, int) else rows(rule.columns)
        found = selecting(rule.columns).read_distinct(
            session, chosen.where(*known), _MOST_PAIRS + 1
        )
        if len(found) > _MOST_PAIRS:
            too_large.append(RuleCount(name=rule.name, tested=0, broken=0, is_suspended=True))
        else:
            pairs[rule.name] = as_pairs(found, rule.columns)
    rules, today = rules.with_tables(pairs)
    counts = [RuleCount(name=rule.name, tested=rule.tested, broken=rule.broken) for rule in today]
    return rules, counts + too_large


def _tables_of_run(
    snapshot: Snapshot, manifest: Manifest, rules: RuleSet
) -> tuple[RuleSet, list[RuleCount]]:
    """A process reads them once, however many batches it works on."""
    if not rules.tables:
        return rules, []
    with _reading:
        if snapshot.run_id not in _latest:
            scratch, gappy = (
                Scratch(snapshot),
                [n for n, gaps in snapshot.census.gaps.items() if gaps],
            )
            with scratch.warehouse.session() as session:
                found = read_tables(
                    session, scratch.whole, manifest, rules, gappy, snapshot.census.rows
                )
            _latest.clear()
            _latest[snapshot.run_id] = found
        return _latest[snapshot.run_id]
