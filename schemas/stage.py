"""A scoring run in progress."""

from timv.schemas.config import Config
from timv.schemas.contract import Contract
from timv.schemas.model import Manifest
from timv.schemas.rule_records import RuleCount
from timv.schemas.run import Finding, Tally
from timv.schemas.snapshot import Snapshot


class Stage:
    """What each step of a scoring run is given. Prefect passes it on without looking inside."""

    def __init__(
        self,
        config: Config,
        manifest: Manifest,
        snapshot: Snapshot,
        source: str,
        settings: str,
        warnings: list[str],
        rule_counts: list[RuleCount],
        staged_rule_counts: list[RuleCount],
    ) -> None:
        self.config, self.manifest, self.snapshot = config, manifest, snapshot
        self.source, self.settings, self.warnings = source, settings, warnings
        self.shape, self.census = snapshot.shape, snapshot.census
        self.contract = Contract.of(snapshot.shape, config, manifest.contract.rules)
        self.rule_counts, self.staged_rule_counts = rule_counts, staged_rule_counts
        self.suspended = {count.name for count in rule_counts if count.is_suspended}
        # The generated columns that a rule keeps in step with the fills that they are made from
        self.computed = {n.computes for n in manifest.rules if n.name not in self.suspended} - {
            None
        }
        # Each check leaves its result here. A later step makes any that a flow has left out.
        self.passed_outage_check = False
        self.validation: Tally | None = None
        self.findings: list[Finding] | None = None

    @property
    def batches(self) -> list[range]:
        return list(self.snapshot.batches)

    def forbids_fills(self, name: str) -> str | None:
        bound = self.shape.constraints
        is_computed = name in self.computed and name not in (*bound.unique, *bound.uncheckable)
        return None if is_computed else bound.forbids_fills(name)
