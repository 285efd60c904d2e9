"""Rules in the flows, on every database: what is published is exact, and contradicts nothing."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from benchmarks.tables import orders
from tests.core.samples import hidden
from tests.sites import once_before
from timv.schemas.errors import TimvError
from timv.tasks import read_config
from timv.tasks.profiling.draft import draft
from timv.tasks.report.explanation import explanation_text
from timv.tasks.report.page import render
from timv.tasks.scoring import publication
from timv.tasks.scoring.explain import explain
from timv.tasks.scoring.report_data import read_report_data

ORDERS = """
    id INTEGER PRIMARY KEY, product VARCHAR(9), price NUMERIC(9, 2), qty INTEGER, tax NUMERIC(9, 2),
    total NUMERIC(9, 2), paid NUMERIC(9, 2), debt NUMERIC(9, 2), postcode VARCHAR(5),
    city VARCHAR(20), service VARCHAR(9), ordered DATE, delivered DATE, version INTEGER
"""
TRUTH = orders(1500, products=30, postcodes=90).astype({"ordered": str, "delivered": str})
TRUTH = TRUTH.astype({"qty": "Int64"})
NO_KNN = "[knn]\nenabled = false\n"
INCREMENTAL = 'table = "src"\nupdated_at = "version"'
DEDUCED = (
    "SELECT id, column_name FROM clean_fills WHERE method IN ('rule', 'lookup') AND fill <> ''"
)


def keyed(frame, start=0):
    frame = frame.assign(version=1)
    frame.insert(0, "id", range(start, start + len(frame)))
    return frame


def loaded(site, more="", truth=TRUTH, **settings):
    site.load(keyed(hidden(truth, 0.1)), ORDERS).configure(NO_KNN + more, **settings)
    return site


def offenders(site):
    """In the analyst's own SQL."""
    wrong = "ABS(qty * price + tax - total) > 0.001 OR ABS(paid + debt - total) > 0.001"
    wrong += " OR delivered < ordered OR debt < 0 OR qty < 0"
    found = site.one(f"SELECT COUNT(*) FROM clean WHERE {wrong}")
    for key, value in (("product", "price"), ("postcode", "city")):
        mixed = f"SELECT {key} FROM clean WHERE {key} <> '' GROUP BY {key}"
        found += len(site.sql(f"{mixed} HAVING MIN({value}) <> MAX({value})"))
    return found


def test_orders_are_exact_where_determined_and_obey_their_rules(site):
    loaded(site, "[columns.delivered]\nfill = true\n[execution]\nbatch_rows = 400").run()
    clean, deduced = site.frame("clean"), pd.DataFrame(site.sql(DEDUCED), columns=["id", "name"])
    assert set(deduced["name"]) == set(TRUTH) - {"postcode", "service", "ordered", "delivered"}
    for name, own in deduced.groupby("name"):
        found = clean[name][own["id"]].astype(TRUTH[name].dtype)
        assert found.tolist() == TRUTH[name][own["id"]].tolist(), name
    assert not offenders(site)
    fills = site.frame("clean_fills")
    city = fills[(fills["column_name"] == "city") & (fills["method"] == "lookup")]
    assert set(city["rule"]) == {"postcode -> city"}
    assert city["id"].tolist() == [i for (i,) in site.sql(
        "SELECT id FROM src WHERE city IS NULL AND postcode IS NOT NULL ORDER BY id"
    )]  # fmt: skip
    dates = fills[(fills["column_name"] == "delivered") & fills["fill"].notna()]
    errors = pd.to_datetime(TRUTH["delivered"][dates["id"]]).array - pd.to_datetime(dates["fill"])
    assert set(dates["method"]) == {"distance"}
    assert errors.dt.days.between(dates["low"], dates["high"]).mean() > 0.8
    config = read_config(site.path)
    for key in fills["id"][fills["rule"].notna() & fills["fill"].notna()].unique()[:400:40]:
        assert all(g.reproduced == g.published.fill for g in explain(config, [str(key)]).gaps)


def test_a_date_with_no_related_date_in_its_row_stays_null(sqlite):
    loaded(sqlite, "[columns.delivered]\nfill = true\n[columns.ordered]\nfill = true").run()
    both = "SELECT id FROM src WHERE ordered IS NULL AND delivered IS NULL ORDER BY id"
    left = "SELECT id FROM clean WHERE ordered IS NULL OR delivered IS NULL ORDER BY id"
    assert sqlite.sql(left) == sqlite.sql(both) != []


def test_draws_obey_the_rules_too(sqlite):
    loaded(sqlite, model="draws = true\nmin_confidence = 0\nfill_blocks = true").run()
    assert sqlite.one("SELECT COUNT(*) FROM clean_fills WHERE rule <> '' AND method LIKE 'boo%'")
    assert not offenders(sqlite)


def test_long_numbers_are_exact(site):
    a, b = np.random.default_rng(0).integers(2**60, 2**61, (2, 400))
    truth = pd.DataFrame({"a": a, "b": b, "c": a + b}).astype(object)
    kind = "BIGINT"
    if site.kind != "sqlite":  # it keeps decimals as doubles
        fine = truth.map(lambda number: Decimal(number).scaleb(-10))
        truth = truth.join(fine[::-1].reset_index(drop=True).set_axis(list("xyz"), axis=1))
    types = (f"{name} {kind if name in 'abc' else 'NUMERIC(38, 10)'}" for name in truth)
    gappy = truth.mask(np.arange(400)[:, None] % 10 == np.arange(truth.shape[1]))
    site.load(keyed(gappy), f"id INTEGER PRIMARY KEY, {', '.join(types)}, version INTEGER").run()
    assert site.sql(f"SELECT {', '.join(truth)} FROM clean ORDER BY id") == list(
        map(tuple, truth.values)
    )


def test_times_are_deduced_in_the_form_that_they_have(site):
    random = np.random.default_rng(0)
    start = pd.Timestamp("2024") + pd.to_timedelta(random.integers(10**7, size=500), "s")
    minutes = random.integers(1, 600, 500)
    form = "%Y-%m-%dT%H:%M:%SZ" if site.kind == "sqlite" else "%Y-%m-%d %H:%M:%S"
    end = start + pd.to_timedelta(minutes, "min")
    truth = pd.DataFrame(
        {"began": start.strftime(form), "ended": end.strftime(form), "minutes": minutes}
    )
    kind = "TIMESTAMPTZ" if site.kind == "postgres" else "DATETIME"
    columns = (
        f"id INTEGER PRIMARY KEY, began {kind}, ended {kind}, minutes INTEGER, version INTEGER"
    )
    site.load(keyed(truth), columns, "truth")
    gappy = truth.astype(object).mask(np.arange(500)[:, None] % 10 == np.arange(3))
    site.load(keyed(gappy), columns).run()
    pd.testing.assert_frame_equal(site.frame("clean").iloc[:, :5], site.frame("truth"))


def test_no_rule_counts_with_local_times_that_skip_an_hour(open_site):
    """The server's clocks go from 02:00 to 03:00 on the 31st of March."""
    minutes = np.random.default_rng(0).integers(1, 600, 300)
    start = pd.date_range("2024-04-01", periods=300, freq="7h")
    frame = pd.DataFrame({"began": start, "ended": start + pd.to_timedelta(minutes, "min")})
    frame = frame.astype(str).assign(minutes=minutes)
    frame.loc[0] = "2024-03-31 01:30:00", None, 60
    columns = "id INTEGER PRIMARY KEY, began TIMESTAMP NULL, ended TIMESTAMP NULL, minutes INTEGER"
    site = open_site("mariadb").load(keyed(frame), f"{columns}, version INTEGER")
    site.run()
    assert site.reasons("ended") == {"date or time": 1}


def test_a_lookup_uses_the_whole_source_and_copies_any_text(site):
    random = np.random.default_rng(0)
    customer = random.permutation(np.arange(6000) % 1500)
    truth = pd.DataFrame({
        "customer_id": customer,
        "email": [f"o'{number}@example.com" for number in customer],
        "amount": random.normal(size=6000),
    })  # fmt: skip
    gappy = truth.assign(email=hidden(truth)["email"])
    columns = (
        "id INTEGER PRIMARY KEY, customer_id INTEGER, email TEXT, amount FLOAT8, version INTEGER"
    )
    site.load(keyed(gappy), columns).configure(NO_KNN, model="training_rows = 1000")
    site.run()
    is_known = gappy.groupby("customer_id")["email"].transform("count") > 0
    assert site.frame("clean")["email"].equals(truth["email"].where(is_known))
    assert not any(
        b"example.com" in path.read_bytes() for path in site.folder.glob("models/*/*/*/*")
    )


def test_an_incremental_run_equals_a_rebuild(site):
    loaded(site, source=INCREMENTAL).run()
    lone = site.one("SELECT MIN(id) FROM src WHERE city IS NULL AND postcode IS NOT NULL")
    own = f"postcode = '{TRUTH['postcode'][lone]}'"
    edits = [
        # A new postcode has no city at first, and then a later row brings it.
        "INSERT INTO src (id, postcode, qty, version) VALUES (2000, '99999', 1, 1)",
        "INSERT INTO src (id, postcode, city, version) VALUES (2001, '99999', 'Newtown', 1)",
        f"UPDATE src SET city = 'Renamed', version = 2 WHERE {own} AND city IS NOT NULL",
        "DELETE FROM src WHERE id = 2001",
    ]
    cities = []
    for edit in edits:
        site.sql(edit)
        scored = site.score()
        assert scored.incremental
        assert scored.tally.rows < len(TRUTH) / 2
        published = site.published()
        cities.append(
            tuple(site.one(f"SELECT city FROM clean WHERE id = {i}") for i in (2000, lone))
        )
        site.score(full=True)
        assert site.published() == published
    assert [new == "Newtown" for new, _ in cities] == [False, True, True, False]
    assert [old == "Renamed" for _, old in cities] == [False, False, True, True]


def test_a_row_that_contradicts_a_found_rule_is_kept_and_reported(sqlite):
    loaded(sqlite).train()
    sqlite.sql(
        "INSERT INTO src (id, total, paid, debt) VALUES (2000, 10, 4, 5), (2001, 10, 15, NULL)"
    )
    scored = sqlite.score()
    assert not scored.tally.rejected
    assert {count.name: count.broken for count in scored.rules if count.broken} == {
        "total = paid + debt": 1
    }
    assert sqlite.sql("SELECT total, paid, debt FROM clean WHERE id >= 2000") == [
        (10, 4, 5),
        (10, 15, None),
    ]
    assert sqlite.sql(
        "SELECT reason, rule FROM clean_fills WHERE id = 2001 AND column_name = 'debt'"
    ) == [("no value would obey the rules", "total = paid + debt")]


@pytest.mark.parametrize(("rows", "is_suspended"), [(25, False), (300, True)])
def test_a_rule_that_stops_holding_is_drift(sqlite, rows, is_suspended):
    loaded(sqlite, source=INCREMENTAL).run()
    with_fees = TRUTH[:rows].assign(debt=TRUTH["debt"][:rows] + 2.5)
    sqlite.load(keyed(hidden(with_fees, 0.1), 2000), None)
    scored = sqlite.score()
    (finding,) = (finding for finding in scored.findings if finding.kind == "rule")
    assert finding.detail.startswith("total = paid + debt held in 100.0%")
    assert scored.asks_for_retrain
    assert scored.incremental != is_suspended
    named = sqlite.one("SELECT COUNT(*) FROM clean_fills WHERE rule = 'total = paid + debt'")
    assert bool(named) != is_suspended


def test_a_stated_rule_is_part_of_the_contract(site):
    rules = [
        "total = qty * price + tax",
        "delivered >= ordered",
        "if service = 'none' then qty = 0",
    ]
    loaded(site, model=f"rules = {rules}\nfind_rules = false").sql(
        "INSERT INTO src (id, qty, price, tax, total) VALUES (2000, 2, 5, 1, 11.01)",
        "INSERT INTO src (id, ordered, delivered) VALUES (2001, '2024-02-02', '2024-02-01')",
        "INSERT INTO src (id, service, qty) VALUES (2002, 'none', 3), (2003, 'none', NULL)",
    )
    site.run()
    reasons = site.frame("clean_rejects")["timv_reason"].str.split(" breaks the rule ").str[1]
    assert reasons.tolist() == rules
    assert site.one("SELECT qty FROM clean WHERE id = 2003") == 0
    assert set(site.frame("clean_fills")["rule"].dropna()) == {rules[0], rules[2]}


def test_a_stated_rule_that_cannot_be_used_stops_the_run(sqlite):
    loaded(sqlite, model='rules = ["total = log(qty)"]')
    with pytest.raises(TimvError, match=r"model.rules: the rule 'total = log\(qty\)' cannot be"):
        sqlite.run()


def test_checks_and_generated_columns_are_rules(site):
    net, tax = np.random.default_rng(0).integers(1, 9000, (2, 300)) / 100
    truth = pd.DataFrame({"id": range(300), "net": net, "tax": tax, "gross": (net + tax).round(2)})
    gappy = truth.mask((np.arange(300)[:, None] % 10 == np.arange(4)) & [False, True, True, True])
    stored = "STORED" if site.kind == "postgres" else "VIRTUAL"
    site.sql(
        "CREATE TABLE src (id INTEGER PRIMARY KEY, net NUMERIC(8, 2), tax NUMERIC(8, 2), gross"
        f" NUMERIC(8, 2), fee NUMERIC(8, 2) GENERATED ALWAYS AS (ROUND(net * 0.5, 1)) {stored},"
        " CHECK (ABS(gross - net - tax) < 0.001), CHECK (id % 1000 = id))"
    )
    site.load(gappy, None, f"src ({', '.join(gappy)})").configure(
        NO_KNN, model="find_rules = false"
    )
    site.run()
    clean = site.frame("clean").astype(float)
    pd.testing.assert_frame_equal(clean[list(truth)], truth.astype(float))
    assert ((clean["fee"] - clean["net"] / 2).abs() <= 0.0501).all()
    page = render(read_report_data(read_config(site.path)))
    assert "fee is 0.5 * net, rounded" in page
    assert "a CHECK constraint, gives no fills: it holds" in page


def test_the_rules_are_shown_and_one_can_be_turned_off(sqlite):
    text = draft(read_config(loaded(sqlite).path))
    line = '    # "postcode -> city",   # rows with the same postcode have the same city: all of'
    assert line in text
    assert "# delivered is never before ordered: all of" in text
    sqlite.path.write_text(text)
    sqlite.run()
    key = sqlite.one("SELECT MIN(id) FROM clean_fills WHERE rule = 'total = paid + debt'")
    _, sheets = explanation_text(explain(read_config(sqlite.path), [str(key)]))
    assert "rule: total = paid + debt" in str(sheets[0].rows)
    assert "total is paid + debt" in str(sheets[1].rows)
    sqlite.path.write_text(
        text.replace('# "postcode -> city",', '"postcode -> city", "debt=total-paid"')
    )
    with pytest.raises(TimvError, match="ignore_rules changed"):
        sqlite.score()
    sqlite.run()
    named = set(sqlite.frame("clean_fills")["rule"])
    assert "product -> price" in named
    assert not named & {"postcode -> city", "total = paid + debt"}


@pytest.mark.parametrize(
    ("edit", "rule"),
    [
        ("c7 = c7 + 1", r"total = paid \+ debt"),
        ("c9 = 'Nowhere' WHERE c9 IS NOT NULL", "postcode -> city"),
    ],
)
def test_the_audit_stops_a_fill_that_breaks_a_rule(site, monkeypatch, edit, rule):
    def tamper():
        (patch,) = (name for name in site.scratch() if name.endswith("_patch"))
        site.sql(f"UPDATE {patch} SET {edit}")

    once_before(monkeypatch, publication, "publish_run", tamper)
    with pytest.raises(TimvError, match=f"audit failed: .* the rule {rule}"):
        loaded(site).run()
    assert "clean" not in site.tables()


def test_a_gap_that_is_not_applicable_or_excluded_is_not_deduced(sqlite):
    more = "[columns.city]\nfill = false\n[columns.debt]\nnot_applicable = \"service = 'express'\""
    loaded(sqlite, more).run()
    assert sqlite.reasons("city").keys() == {"fill = false"}
    assert not sqlite.one(
        "SELECT COUNT(c.debt) FROM clean c JOIN src s USING (id) WHERE s.debt IS NULL"
        " AND s.service = 'express'"
    )


def test_the_target_informs_no_fill_through_a_found_rule(sqlite):
    loaded(sqlite, model='target = "total"').run()
    assert not sqlite.one("SELECT COUNT(*) FROM clean_fills WHERE rule LIKE '%total%'")


@pytest.mark.parametrize(
    ("kind", "precision"), [("FLOAT8", np.float64), ("FLOAT8", np.float32), ("FLOAT4", np.float32)]
)
def test_floats_are_copied_and_banded_as_they_are(postgres, kind, precision):
    random = np.random.default_rng(0)
    key, size = random.integers(30, size=1200), random.integers(100, 400, 1200) / 10
    truth = pd.DataFrame({"k": key.astype(str), "v": (key + 1) * 1.1, "size": size})
    truth = truth.assign(band=np.array(list("abc"))[(size // 10).astype(int) - 1])
    truth = truth.astype(dict.fromkeys(("v", "size"), precision)).astype(
        {"v": float, "size": float}
    )
    columns = f"id INTEGER PRIMARY KEY, k TEXT, v {kind}, size {kind}, band TEXT, version INTEGER"
    postgres.load(keyed(hidden(truth, 0.1)), columns).run()
    assert {"k -> v", "band -> size"} & set(postgres.frame("clean_fills")["rule"])
    assert not postgres.sql("SELECT k FROM clean WHERE k <> '' GROUP BY k HAVING MIN(v) < MAX(v)")


def test_a_stated_rule_allows_for_places_that_training_never_saw(sqlite):
    net = np.arange(5, 1500, 5)
    frame = keyed(pd.DataFrame({"net": net, "gross": net * 6 // 5}))
    sqlite.load(
        frame, "id INTEGER PRIMARY KEY, net NUMERIC(9, 2), gross NUMERIC(9, 2), version INT"
    )
    sqlite.configure(model='rules = "gross = round(net * 1.2, 2)"')
    sqlite.train()
    sqlite.sql("INSERT INTO src VALUES (900, 10.01, 12.01, 1), (901, 10.02, NULL, 1)")
    sqlite.score()
    assert sqlite.sql("SELECT gross FROM clean WHERE id >= 900") == [(12.01,), (12.02,)]


def test_a_stray_among_dates_is_no_key(sqlite):
    days = pd.date_range("2024", periods=40).astype(str)[np.arange(800) % 40]
    frame = pd.DataFrame(
        {"day": days, "rate": np.arange(800) % 40 * 7 % 41, "n": np.arange(800) % 7}
    )
    sqlite.load(keyed(frame), "id INTEGER PRIMARY KEY, day DATE, rate INT, n INT, version INT")
    sqlite.configure(source='table = "src"\ntime = false', model="min_confidence = 0")
    sqlite.train()
    strays = ("'2024-01-03 10:00'", "1700000000", "'9999-12-31'")
    for place, day in enumerate(strays):
        sqlite.sql(
            f"INSERT INTO src VALUES (90{place}, {day}, 99, 1, 1), (91{place}, {day}, NULL, 1, 1)"
        )
    sqlite.sql("UPDATE src SET rate = NULL WHERE id = 3")
    sqlite.score()
    assert sqlite.sql("SELECT id, fill FROM clean_fills WHERE method = 'lookup'") == [(3, "21")]
