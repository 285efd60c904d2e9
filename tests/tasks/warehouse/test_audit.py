"""The audit can fail: each of its inputs is corrupted in turn, as late as can be."""

import pytest

from tests.sites import once_before
from timv.schemas.errors import TimvError
from timv.tasks.scoring import publication
from timv.tasks.warehouse.output import publishing

RULES = "[columns.age]\nmin = 0\nmax = 120"


def ready_to_change(site, source):
    """What is published, by a run that had one row to reject."""
    site.load().sql("UPDATE src SET age = 200 WHERE id = 1")
    site.configure(
        RULES, f'table = "src"\n{source}', model='target = "churned"\nfind_rules = false'
    )
    site.run()
    site.sql("UPDATE src SET version = 2 WHERE id <= 300")
    return site.published()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("DELETE FROM {}stage WHERE timv_row = 7", "299 rows are staged"),
        ("UPDATE {}stage SET income = NULL", "NULLs of 'income' have a reason"),
        ("DELETE FROM {}changes WHERE id = 7", "299 rows are to be replaced"),
        ("UPDATE {}changes SET id = -7 WHERE id = 7", "601 rows are in the output and rejects"),
        ("DELETE FROM {}scores WHERE timv_row = 7", "299 rows were scored"),
        ("DELETE FROM {}rejected", "0 rows were rejected"),
        ("UPDATE {}patch SET c1 = NULL", "fills of 'age' are on record"),
        ("UPDATE {}patch SET c1 = -c1", "fills of 'age' are outside its min and max"),
        ("DELETE FROM {}gaps WHERE fill IS NULL", "NULLs of '.*' have a reason"),
        ("UPDATE {}gaps SET k0 = NULL", "gaps have a key"),
    ],
)
def test_a_damaged_input_is_not_published(sqlite, monkeypatch, damage, message):
    before = ready_to_change(sqlite, 'updated_at = "version"')

    def corrupt():
        sqlite.sql(damage.format(min(sqlite.scratch()).removesuffix("batches")))

    once_before(monkeypatch, publication, "publish_run", corrupt)
    with pytest.raises(TimvError, match=f"audit failed.*{message}"):
        sqlite.score()
    assert sqlite.published() == before


@pytest.mark.parametrize("key", ['updated_at = "version"', "key = []"])
def test_an_output_that_differs_from_the_stage_is_not_published(site, monkeypatch, key):
    before = ready_to_change(site, key)
    observed = site.one("SELECT MIN(id) FROM src WHERE id > 1 AND income > 0 AND plan = 'basic'")
    filled = site.one("SELECT MIN(id) FROM src WHERE id > 1 AND income IS NULL")
    audit = publishing.audit_output
    for damage, column in (
        (f"clean SET income = income + 0.01 WHERE id = {observed}", "income"),
        (f"clean SET plan = 'BASIC' WHERE id = {observed}", "plan"),
        (f"clean SET plan = NULL WHERE id = {observed}", "plan"),
        (f"clean SET income = income + 1 WHERE id = {filled}", "income"),
        (f"clean SET knn_distance = 9 WHERE id = {filled}", "knn_distance"),
        ("clean_rejects SET age = 20", "age"),
    ):

        def corrupt_and_audit(session, *rest, damage=damage):
            session.run(f"UPDATE {damage}")
            return audit(session, *rest)

        monkeypatch.setattr(publishing, "audit_output", corrupt_and_audit)
        what = "rows" if "[]" in key else f"values of '{column}'"
        with pytest.raises(TimvError, match=f"audit failed: 1 published {what} differ"):
            site.score()
        assert site.published() == before
