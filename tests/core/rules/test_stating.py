"""Rules as people and databases write them."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.tables import orders
from timv_core import Imputer
from timv_core.rules.parsing import parse_rule
from timv_core.rules.stating import name_of

NAMES = ["total", "net", "Tax", "end", "start", "Lot.Area", "unit price", 'a"b']


@pytest.mark.parametrize(
    ("text", "syntax", "read"),
    [
        ("total = net + tax", None, ["total = net + Tax"]),
        (" NET+TAX == Total ", None, ["total = net + Tax"]),
        ("total = net × (1 + Tax / 100)", None, ["total = net + 0.01 * Tax * net"]),  # noqa: RUF001
        ("net = total / (Tax / 100) ** 2", None, ["net = 10000 * total / Tax^2"]),
        ("end ≥ start and start > net", None, ["end >= start", "start > net"]),
        ('Lot.Area <= "unit price" / 12', None, ['"unit price" / 12 >= Lot.Area']),
        ('net, "a""b" -> total', None, ['net, "a""b" -> total']),
        ("if net = 'x -> y' then total = 0", None, ["net -> total"]),
        ("net between 0 and total", None, ["net >= 0", "total >= net"]),
        ("abs(total - net) < 0.01", None, ["total = net"]),
        ("((total = round((net * (1.19)::numeric), 2)))", "postgres", ["total = 1.19 * net"]),
        (
            '(("end" IS NULL) OR ("end" >= (start + \'1 day\'::interval)))',
            "postgres",
            ["end >= start + 1"],
        ),
        ("(`total` = (`net` + `Tax`))", "mysql", ["total = net + Tax"]),
        ("(`net` <> _utf8mb4'None') or (`total` = 0)", "mysql", ["net -> total"]),
        ('(net = julianday("end") - julianday(start))', "sqlite", ["net = end - start"]),
    ],
)
def test_a_rule_is_read(text, syntax, read):
    assert list(map(name_of, parse_rule(text, NAMES, syntax))) == read


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("total = nett + tax", "no column 'nett'"),
        ("total", "no equation, order or lookup"),
        ("", "no equation, order or lookup"),
        ("total = ", "cannot be read"),
        ("total = tax; DROP TABLE orders", "cannot be read"),
        ("__import__('os').system('touch x') = 1", "only \\+ - \\* /"),
        ("total = sqrt(tax)", "only \\+ - \\* /"),
        ("total = tax / (qty + 1)", "divides by a sum"),
        ("total = tax / 0", "divides by a sum or by 0"),
        ("total = total", "says nothing"),
        ("total = ((tax ^ 6) ^ 6) ^ 6", "factors in one"),
        ("total = " + "(" * 900 + "tax" + ")" * 900, "cannot be read|too deeply"),
        ("total = tax" + " + 1" * 600, "longer than"),
        ("total = city + 1", "'city' is not read as a number"),
        ("city is null or paid = total", "only where another column is not NULL"),
        ("total = tax", "holds in only 0% of 50 rows"),
        ("total = ordered", "a date can only"),
        ("qty, tax, paid -> total", "one or two columns"),
        ("if qty = 1 then total = 'x'", "cannot be compared"),
    ],
)
def test_a_rule_that_cannot_be_used_is_named_with_the_reason(text, reason):
    with pytest.raises(ValueError, match=f"^the rule .* cannot be used: .*({reason})"):
        Imputer(rules=[text]).fit(orders(50))


def test_a_list_holds_the_only_rules_unless_it_asks_for_more():
    frame, stated = orders(1000), "debt = total - paid"
    assert list(map(str, Imputer(rules=[stated]).fit(frame).rules_)) == [stated]
    more = Imputer(rules=[stated, "auto"]).fit(frame).rules_
    assert sum({*rule.columns} == {"debt", "total", "paid"} for rule in more) == 1
    assert "postcode -> city" in map(str, more)
    assert list(map(str, Imputer(rules=more).fit(frame).rules_)) == list(map(str, more))
    assert Imputer(rules=None).fit(frame).rules_ == []


def test_a_stated_rule_needs_no_evidence():
    frame = pd.DataFrame(
        {"net": [10.5, 20.25, np.nan], "tax": [np.nan, 2, 3], "gross": [12, np.nan, 33.1]}
    )
    filled = Imputer(rules=["gross = net + tax"]).fit_transform(frame)
    assert filled.to_numpy().tolist() == [[10.5, 1.5, 12], [20.25, 2, 22.25], [30.1, 3, 33.1]]


def test_a_stated_rounding_to_hundreds_is_not_taken_for_equality():
    frame = pd.DataFrame({"a": np.arange(0.0, 9000, 17)})
    imputer = Imputer(rules=["c = round(a, -2)"]).fit(frame.assign(c=frame["a"].round(-2)))
    fills = imputer.fills(frame.assign(c=np.nan))
    assert imputer.rules_[0].holds == 1
    assert "rule" not in set(fills["method"])
