"""The SQL that the page offers: this month's bill, with its rates and groups written out."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from textwrap import indent

from gpuwho.billing.groups import Groups, Membership
from gpuwho.billing.rates import Prices, Rate
from gpuwho.database.layout import BASICS, DETAILED_SERVERS, DETAILS, utc
from gpuwho.history.query import periods
from gpuwho.history.query.amounts import GIB_HOUR, HOUR_MS, KWH

# A slice's share of its card is a whole number of these parts, which keeps the sums exact.
_PARTS = 5040
# By the rate's key: the column, what it prices, how many of that make a unit, and when it is known.
_CHARGES = {
    "rate": ("memory_charge", "byte_minutes", GIB_HOUR, "SUM(metered_ms)"),
    "card_hour_rate": ("card_charge", "parts * (active_ms + empty_ms)", HOUR_MS * _PARTS, "TRUE"),
    "kwh_rate": ("energy_charge", "joules", KWH, "SUM(powered_ms) OR NOT SUM(active_ms)"),
}
_BASIC_COLUMNS = "timestamp, server_id, gpu_id, user_id, access, active_ms, metered_ms, byte_minutes"

_BASIC_USE = """\
SELECT {columns}
FROM {basic} WHERE {month}"""

_DETAILED_USE = """\
SELECT {columns},
  account_id, empty_ms, powered_ms, joules
FROM {detailed} WHERE {month}
  AND server_id IN (SELECT * FROM upgraded){in_use}
UNION ALL
SELECT {columns}, 0, 0, 0, 0
FROM {basic} WHERE {month}
  AND server_id NOT IN (SELECT * FROM upgraded)"""

# Jobs with no minutes, cut where a price changes. Each counts from where its owner's earlier ones on the card end.
_UNMETERED = """\
SELECT first, server_id, user_id, access, LEAST(until, last) AS ends,
  GREATEST(since, first, COALESCE(MAX(until) OVER (
    PARTITION BY first, server_id, user_id, gpu_index, gpu_id ORDER BY since, pid
    ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), first)) AS begins,
  COALESCE(gpu_id, (SELECT MIN(gpu_id) FROM gpus WHERE model IS NOT NULL
    AND (gpus.server_id, gpus.gpu_index) = (jobs.server_id, jobs.gpu_index))) AS card_id
FROM unmetered_use AS jobs
LEFT JOIN unmetered_cards USING (server_id, since, gpu_index, pid)
JOIN ({periods}) AS periods
  ON since < last AND until > first"""

_UNMETERED_USE = """
UNION ALL
SELECT first, server_id, card_id, user_id, access, TIMESTAMPDIFF(SECOND, begins, ends) * 1000, 0, 0, 0, 0, 0, 0
FROM unmetered WHERE begins < ends"""

_NAMED = """\
SELECT used.*, username, hostname, model{more}
FROM used
JOIN users USING (user_id)
JOIN servers USING (server_id)
LEFT JOIN gpus USING (gpu_id){joins}"""


def _quoted(text: str) -> str:
    """Anything but plain ASCII is in hex, which no client's character set or SQL mode reads another way."""
    if text.isascii() and text.isprintable() and "\\" not in text:
        return "'" + text.replace("'", "''") + "'"
    return f"_utf8mb4 X'{text.encode(errors='replace').hex()}'"


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(_quoted, names)) or "NULL"


def _case(cases: Iterable[tuple[list[str], object]], otherwise: str) -> str:
    lines = [f"\n  WHEN {' AND '.join(tests) or 'TRUE'} THEN {value}" for tests, value in cases]
    return f"CASE{''.join(lines)}\n  ELSE {otherwise} END" if lines else otherwise


def _dated(since: int, until: int, month: range) -> list[str]:
    bounds = (">=", since), ("<", until)
    return [f"timestamp {sign} '{utc(moment)}'" for sign, moment in bounds if month.start < moment < month.stop]


def _group_cases(groups: Groups, users: Iterable[str], month: range) -> Iterator[tuple[list[str], object]]:
    """Groups go by number, since SQL would take names that differ in case for one."""
    for column, members in zip(("LOWER(account)", "username"), groups.members(users), strict=True):
        names: dict[Membership, list[str]] = defaultdict(list)
        for name, memberships in members.items():
            for each in memberships:
                names[each].append(name)
        for each in sorted(names, reverse=True):
            if each.since < month.stop and each.until > month.start:
                tests = [f"{column} IN ({_listed(names[each])})", *_dated(each.since, each.until, month)]
                yield tests, groups.names.index(each.group) + 1


def _price(rates: list[Rate], groups: Groups, models: set[str], month: range) -> str:
    (general, *others), cases = rates, []
    # Of equals the first prevails, as in the bill.
    for rate in sorted((rate for rate in others if rate.since < month.stop), key=Rate.precedence, reverse=True):
        tests = [f"group_number = {groups.names.index(rate.group) + 1}"] if rate.group else []
        tests += [f"LOWER(profile) = {_quoted(rate.profile.lower())}"] * bool(rate.profile)
        tests += [f"model IN ({_listed(sorted(filter(rate.covers, models)))})"] * bool(rate.model)
        cases.append((tests + _dated(rate.since, month.stop, month), f"{rate.price:f}"))
    return _case(cases, f"{general.price:f}")


def _use(prices: Prices, edges: list[int], is_detailed: bool) -> Iterator[tuple[str, str]]:
    """Named subqueries, of which the last is `used`."""
    step_s = 900 if any(edge % 3600 for edge in edges) else 3600
    fields = {"columns": _BASIC_COLUMNS, "basic": BASICS[step_s], "detailed": DETAILS[step_s]}
    fields["month"] = f"timestamp >= '{utc(edges[0])}' AND timestamp < '{utc(edges[-1])}'"
    if not is_detailed:
        yield "used", _BASIC_USE.format(**fields)
        return
    yield "upgraded", DETAILED_SERVERS
    if not prices.charges_cards:
        yield "used", _DETAILED_USE.format(**fields, in_use=" AND (active_ms OR byte_minutes)")
        return
    spans = [f"SELECT TIMESTAMP '{utc(a)}' AS first, TIMESTAMP '{utc(b)}' AS last" for a, b in pairwise(edges)]
    yield "unmetered", _UNMETERED.format(periods="\n  UNION ".join(spans))
    yield "used", _DETAILED_USE.format(**fields, in_use="") + _UNMETERED_USE


def _rounded(prices: Prices, models: set[str], month: range) -> str:
    """The bill's rows, with each part rounded half up to a cent."""
    keys = "username, server_id, hostname, access" + ", group_number" * bool(prices.groups.names)
    columns = [keys, "IF(SUM(metered_ms), SUM(byte_minutes), NULL) / POW(2, 30) / 60 AS gib_hours"]
    columns += ["SUM(active_ms) > 0 AS is_used"] * bool(prices.charges_energy and prices.groups.names)
    for key, rates in prices.in_force().items():
        name, quantity, unit, is_known = _CHARGES[key]
        total = f"SUM(CAST({quantity} AS DECIMAL(30)) * {_price(rates, prices.groups, models, month)})"
        columns.append(f"IF({is_known}, ({total} * 100 + {unit // 2}) DIV {unit} * 0.01, NULL) AS {name}")
    return "SELECT " + indent(",\n".join(columns), "  ").lstrip() + f"\nFROM named\nGROUP BY {keys}"


def _answer(prices: Prices) -> str:
    parts = [_CHARGES[key][0] for key in prices.in_force()]
    known = " + ".join(f"COALESCE({part}, 0)" for part in parts)
    charge = f"IF(COALESCE({', '.join(parts)}) IS NULL, NULL,\n    {known})" if len(parts) > 1 else parts[0]
    figures = {"gib_hours": "gib_hours", "charge": charge} | {part: part for part in parts if len(parts) > 1}
    if not prices.groups.names:
        columns = [name if name == figure else f"{figure} AS {name}" for name, figure in figures.items()]
        return (
            "SELECT username, hostname, access,\n  " + ",\n  ".join(columns) + "\nFROM billed\nORDER BY gib_hours DESC;"
        )
    columns = [f"ELT(group_number, {_listed(prices.groups.names)}) AS `group`"]
    sums = {name: f"SUM({figure})" for name, figure in figures.items()}
    if prices.charges_energy:
        # As in the bill, an empty hold's 0 says nothing of the processes beside it.
        is_known = "MAX(is_used AND energy_charge IS NOT NULL) OR NOT MAX(is_used)"
        sums["energy_charge"] = f"IF({is_known},\n    SUM(energy_charge), NULL)"
    columns += [f"{total} AS {name}" for name, total in sums.items()]
    return "SELECT " + ",\n  ".join(columns) + "\nFROM billed\nGROUP BY group_number\nORDER BY charge DESC;"


def month_to_date(prices: Prices, now: float, models: set[str], users: Iterable[str]) -> str:
    """Where the settings need nothing of the detail tables, it works on a database that has none."""
    name, groups = time.strftime("%Y-%m", time.localtime(now)), prices.groups
    month = range(*map(int, periods.window(now, "month", month=name)))
    edges = sorted({month.start, month.stop, *(moment for moment in prices.moments if moment in month)})
    has_profiles = any(rate.profile for rate in prices.rates["rate"])
    is_detailed = bool(prices.charges_cards or prices.charges_energy or has_profiles or groups.members(())[0])
    more = f", profile, CAST(ROUND(COALESCE(share, 1) * {_PARTS}) AS SIGNED) AS parts" * is_detailed
    if groups.names:
        more += ",\n" + indent(_case(_group_cases(groups, users, month), "NULL"), "  ") + " AS group_number"
    joins = "\nLEFT JOIN slices USING (gpu_id)\nLEFT JOIN accounts USING (account_id)" * is_detailed
    steps = [*_use(prices, edges, is_detailed), ("named", _NAMED.format(more=more, joins=joins))]
    steps.append(("billed", _rounded(prices, models, month)))
    subqueries = ", ".join(f"{step} AS (\n{indent(query, '  ')}\n)" for step, query in steps)
    return f"-- The bill for {name} in this page's time zone. Times are in UTC.\nWITH {subqueries}\n{_answer(prices)}"
