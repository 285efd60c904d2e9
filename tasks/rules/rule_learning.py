"""A sample's rules: the configuration's, the source's own constraints, and those that it shows."""

from collections.abc import Iterator

from timv.schemas.config import Config
from timv.schemas.errors import TimvError
from timv.schemas.rule_records import RuleNote
from timv.schemas.table import Check, Column, Role, Shape
from timv.tasks.rules.rule_cells import holds_days, rule_cells
from timv.tasks.training.series_sample import SeriesSample
from timv.tasks.warehouse.reading import LONGEST_CATEGORY, Rows
from timv_core.data.columns import CategoryEncoder
from timv_core.data.encoding import Encoding
from timv_core.rules.discovery.finder import RuleFinder, Written, subject
from timv_core.rules.lookup_rule import Lookup
from timv_core.rules.parsing import Statement, UnusableRule, parse_rule
from timv_core.rules.rule import Origin
from timv_core.rules.rule_set import AnyRule
from timv_core.rules.stating import name_of
from timv_core.rules.words import in_words

_MOST_PLACES = 40
_NAME_SHOWN = 200


def may_have_rules(column: Column, shape: Shape, config: Config) -> bool:
    """Whether a found rule may read the column. The target informs no fill."""
    return not (
        column.kind == "binary"
        or [column.name] == shape.key
        or column.name in (config.source.updated_at, config.model.target)
        or config.rules(column.name).predictor is False
    )


class RuleLearner:
    """It starts with the configuration's rules."""

    def __init__(
        self, rows: Rows, roles: dict[str, Role], shape: Shape, config: Config, encoding: Encoding
    ) -> None:
        self.shape, self.config, self.unusable = shape, config, list[RuleNote]()
        self.computes: dict[str, str] = {}
        names = [name for name in rows.values if _can_be_written(roles[name])]
        places = {c.name: c.scale for c in shape.columns if c.scale is not None and c.scale >= 0}
        declared = {name: 10 ** min(own, _MOST_PLACES) for name, own in places.items()}
        cells, blocked = rule_cells(rows, names, shape, roles)
        self.finder = RuleFinder(cells, encoding, blocked, declared)
        try:
            for text in config.model.rules:
                self.finder.state_text(text, shape.by_name)
        except UnusableRule as error:
            raise TimvError(f"model.rules: {error}") from None

    def learn(self, syntax: str | None, series: SeriesSample | None) -> None:
        """The source's constraints are written in that `syntax`."""
        ignored, finder = list(self._ignored()), self.finder
        for check in self.shape.constraints.checks:
            self._take(check, syntax, ignored)
        if self.config.model.find_rules:
            columns = self.shape.columns
            names = [c.name for c in columns if may_have_rules(c, self.shape, self.config)]
            finder.find(names, ignored, *((series.survey, series.key.entity) if series else ()))
        finder.rules = [rule for rule in finder.rules if self._has_whole_labels(rule)]

    @property
    def notes(self) -> list[RuleNote]:
        return [
            RuleNote(
                name=rule.name,
                origin=rule.origin,
                words=in_words(rule, self.finder.operands),
                tested=rule.tested,
                broken=rule.broken,
                computes=self.computes.get(rule.name),
            )
            for rule in self.finder.rules
        ] + self.unusable

    def _ignored(self) -> Iterator[Statement]:
        for text in self.config.model.ignore_rules:
            try:
                yield from parse_rule(text, self.shape.by_name)
            except UnusableRule as reason:
                raise TimvError(f"model.ignore_rules: {text[:_NAME_SHOWN]!r}: {reason}") from None

    def _take(self, check: Check, syntax: str | None, ignored: list[Statement]) -> None:
        origin: Origin = "generated" if check.computes else "CHECK"
        try:
            for statement in parse_rule(check.sql, self.shape.by_name, syntax or ""):
                known = {rule.name for rule in self.finder.rules}
                name = name_of(statement)
                if subject(statement) not in map(subject, ignored) and name not in known:
                    self.finder.state(Written(statement, name, origin))
                    self.computes |= {name: check.computes} if check.computes else {}
        except UnusableRule as reason:
            name = " ".join(check.sql.split())[:_NAME_SHOWN]
            self.unusable.append(RuleNote(name=name, origin=origin, unusable=str(reason)))

    def _has_whole_labels(self, rule: AnyRule) -> bool:
        """Training reads only the start of a long text, and SQL cannot spell a NUL."""
        if not isinstance(rule, Lookup) or rule.reach == "table":
            return True
        labels = (
            own.categories[int(code)]
            for name, codes in rule.values_by_column.items()
            if isinstance(own := self.finder.operands[name], CategoryEncoder)
            for code in codes
        )
        return all(
            isinstance(t, str) and len(t) <= LONGEST_CATEGORY and "\0" not in t for t in labels
        )


def _can_be_written(role: Role) -> bool:
    """A model's dates must be the rules' dates too."""
    if role.use == "date":
        return holds_days(role)
    return role.use != "timestamp" or bool(role.date_layout)
