"""Validates the settings file, and converts its values into the attributes of Settings."""

import sys
from collections.abc import Callable, Iterable, Iterator
from datetime import date
from decimal import Decimal
from functools import partial
from typing import Any

from gpuwho.errors import InputError
from gpuwho.units import check_host, parse_rate, parse_seconds, parse_size

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Converter = Callable[[object], Any]
PRICE_KEYS = ("rate", "card_hour_rate", "kwh_rate")


def _labelled(label: str, convert: Converter, value: object) -> Any:
    """Convert `value`, and begin any error with `label`."""
    try:
        return convert(value)
    except InputError as error:
        raise InputError(f"{label}: {error}") from None


def _as_text(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, (str, int, float)):
        raise InputError(f"expected a number or a string, not {value!r}")
    return str(value)


def _positive(parse_text: Callable[[str], float], value: object) -> float:
    number = parse_text(_as_text(value))
    if not number:
        raise InputError("must be more than 0")
    return number


_positive_size = partial(_positive, parse_size)
_positive_seconds = partial(_positive, parse_seconds)


def _seconds(value: object) -> float:
    return parse_seconds(_as_text(value))


def _size(value: object) -> int:
    return parse_size(_as_text(value))


def _boolean(value: object) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"expected true or false, without quotes, not {value!r}")
    return value


def _text(value: object) -> str:
    if not isinstance(value, str) or not value or "\0" in value:
        raise InputError(f"expected a string that is not empty, not {value!r}")
    return value


def _path(value: object) -> str:
    if not _text(value).startswith("/"):
        raise InputError(f"{value!r} is not an absolute path")
    return _text(value)


def _one_of(*choices: str) -> Converter:
    def check(value: object) -> object:
        if value not in choices:
            raise InputError(f"expected one of {', '.join(map(repr, choices))}, not {value!r}")
        return value

    return check


def _list_of(convert: Converter) -> Converter:
    def check(value: object) -> object:
        if not isinstance(value, list):
            raise InputError(f"expected a list, written in [ ] or as [[tables]], not {value!r}")
        return tuple(_labelled(f"item {number}", convert, item) for number, item in enumerate(value, 1))

    return check


def _lanes(value: object) -> tuple[int, ...]:
    counts: list[Any] = value if isinstance(value, list) else [value]
    if not counts or not all(type(count) is int and 0 <= count <= 64 for count in counts):
        raise InputError(f"expected a number from 0 to 64, or a list of them by GPU index, not {value!r}")
    return tuple(counts)


def _host_lists(value: object) -> dict[str, tuple[str, ...]]:
    if not isinstance(value, dict):
        raise InputError(f'expected named lists, such as hosts.lab = ["atlas", "boreas"], not {value!r}')
    hosts = _list_of(lambda item: check_host(_text(item)))
    return {name: _labelled(name, hosts, items) for name, items in value.items()}


def _owner_rule(value: object) -> dict[str, str]:
    conditions = ("container", "cgroup", "user", "command", "mount")
    rule = _table("owner", dict.fromkeys(("owner", *conditions), _text), value)
    if len(rule) < 2:
        raise InputError(f"a rule needs an owner, and at least one of {', '.join(conditions)}")
    return rule


def _count(value: object) -> int:
    if type(value) is not int or not 0 < value < 1_000_000:
        raise InputError(f"expected a whole number above 0, not {value!r}")
    return value


def _rate(value: object) -> str:
    return parse_rate(f"{Decimal(repr(value)):f}" if isinstance(value, float) else _as_text(value))


def _day(value: object) -> str:
    try:
        return date.fromisoformat(str(value)).isoformat()
    except ValueError:
        raise InputError(f"expected a date such as 2026-03-01, not {value!s:.40}") from None


def _table(required: str, checks: dict[str, Converter], value: object) -> dict[str, Any]:
    if not isinstance(value, dict) or (required and required not in value):
        raise InputError(f"expected a table{f' with the key {required}' * bool(required)}, not {value!r}")
    for key in [key for key in value if key not in checks]:
        raise _unknown(key, checks)
    return {key: _labelled(key, checks[key], item) for key, item in value.items()}


def _dated_rate(value: object) -> dict[str, str]:
    conditions = {"model": _text, "profile": _text, "group": _text, "from": _day}
    entry = _table("", {**dict.fromkeys(PRICE_KEYS, _rate), **conditions}, value)
    if entry.keys().isdisjoint(PRICE_KEYS):
        raise InputError(f"expected a table with the key rate, card_hour_rate or kwh_rate, not {value!r}")
    if entry.keys().isdisjoint(conditions):
        raise InputError("each rate needs a model or a from, or a group or a profile")
    return entry


def _rates(value: object) -> object:
    rates: Any = _list_of(_dated_rate)(value)
    firsts: dict[object, int] = {}
    for number, entry in enumerate(rates, 1):
        named = entry.get("model", "").lower(), entry.get("profile", "").lower(), entry.get("group"), entry.get("from")
        for key in entry.keys() & PRICE_KEYS:
            if (first := firsts.setdefault((key, named), number)) != number:
                raise InputError(f"item {number}: it sets {key} for the same as item {first}; no two the same")
    return rates


def _group(value: object) -> dict[str, Any]:
    members = dict.fromkeys(("users", "unix_groups", "slurm_accounts"), _list_of(_text))
    entry = _table("name", {"name": _text, **members, "from": _day, "until": _day}, value)
    if entry.get("until", "~") <= entry.get("from", ""):
        raise InputError(f"{entry['name']!r} ends on {entry['until']}, which is not after its from")
    return entry


def _planned_server(value: object) -> dict[str, Any]:
    texts, counts = dict.fromkeys(("name", "model", "note"), _text), dict.fromkeys(("gpus", "cores", "threads"), _count)
    return _table("name", {**texts, **counts, "memory": _positive_size}, value)


# For each key of the file: the attribute of Settings, and the function that validates and converts the value.
KEYS: dict[str, tuple[str, Converter]] = {
    "snapshot.driver_timeout": ("driver_timeout_s", _positive_seconds),
    "snapshot.unattributed_limit": ("unattributed_limit_bytes", _positive_size),
    "snapshot.check_health": ("check_health", _boolean),
    "snapshot.idle_after": ("idle_after_s", _positive_seconds),
    "devices.vendors": ("vendors", lambda value: tuple(sorted(set(_list_of(_one_of("nvidia", "amd"))(value))))),
    "hosts": ("host_lists", _host_lists),
    "privacy.commands": ("stored_commands", _one_of("auto", "full", "program")),
    "owners.homes": ("home_parents", _list_of(_path)),
    "owners.subuid_file": ("subuid_file", _path),
    "owners.rules": ("owner_rules", _list_of(_owner_rule)),
    "queue.lanes": ("queue_lanes", _lanes),
    "queue.aging": ("queue_aging_s", _positive_seconds),
    "queue.order": ("queue_order", _one_of("turns", "use")),
    "queue.max_gpus_per_user": ("queue_max_gpus_per_user", _count),
    "queue.keep": ("queue_keep_s", _positive_seconds),
    "queue.grace": ("queue_grace_s", _positive_seconds),
    "queue.linger": ("queue_linger_s", _seconds),
    "queue.min_run_factor": ("queue_min_run_factor", _count),
    "queue.indices": ("queue_indices", _boolean),
    "queue.admin_group": ("queue_admin_group", _text),
    "queue.budget": ("queue_budget_s", _positive_seconds),
    "queue.stall": ("queue_stall_s", _positive_seconds),
    "queue.mem_max": ("queue_mem_max_bytes", _positive_size),
    "queue.vram_max": ("queue_vram_max_bytes", _positive_size),
    "queue.mem_max_by": ("queue_mem_max_by", _one_of("auto", "sampling")),
    "server.name": ("server_name", _text),
    "billing.currency": ("currency", _text),
    "billing.rate": ("rate", _rate),
    "billing.card_hour_rate": ("card_hour_rate", _rate),
    "billing.kwh_rate": ("kwh_rate", _rate),
    "billing.rates": ("rates", _rates),
    "billing.groups": ("groups", _list_of(_group)),
    "board.title": ("board_title", _text),
    "board.planned": ("board_planned", _list_of(_planned_server)),
    "database.url": ("database_url", _text),
    "database.password_file": ("database_password_file", _path),
    "alert.idle_after": ("alert_idle_after_s", _positive_seconds),
    "alert.idle_min_mem": ("alert_idle_min_bytes", _size),
    "alert.exempt_users": ("alert_exempt_users", _list_of(_text)),
    "alert.exempt_commands": ("alert_exempt_commands", _list_of(_text)),
    "alert.collector_after": ("alert_collector_after_s", _seconds),
    "alert.min_free": ("alert_min_free_bytes", _size),
}
_SECTIONS = {key.partition(".")[0] for key in KEYS if "." in key}


def _unknown(key: str, known: Iterable[str]) -> InputError:
    from difflib import get_close_matches

    close = get_close_matches(key, known, n=1)
    return InputError(f"unknown key {key}" + (f"; did you mean {close[0]}?" if close else ""))


def _flatten(document: dict[str, object]) -> dict[str, object]:
    flat: dict[str, object] = {}
    for name, value in document.items():
        if isinstance(value, dict) and (value or name in _SECTIONS) and name not in KEYS:
            flat.update({f"{name}.{key}": item for key, item in value.items()})
        else:
            flat[name] = value
    return flat


def _check(key: str, value: object) -> tuple[str, object]:
    if key in _SECTIONS:
        raise InputError(f"{key} must be a table, written [{key}]")
    if key not in KEYS:
        raise _unknown(key, KEYS)
    attribute, convert = KEYS[key]
    return attribute, _labelled(key, convert, value)


def _checked(flat: dict[str, object], skip_mistakes: bool) -> Iterator[tuple[str, object]]:
    for key, value in flat.items():
        try:
            yield _check(key, value)
        except InputError:
            if not skip_mistakes:
                raise


def parse(text: str, path: str, skip_mistakes: bool = False) -> dict[str, object]:
    try:
        return dict(_checked(_flatten(tomllib.loads(text)), skip_mistakes))
    except RecursionError:
        raise InputError(f"{path}: nested too deeply") from None
    except ValueError as error:
        last_line = text.rstrip("\n").count("\n") + 1
        raise InputError(f"{path}: {error}".replace("(at end of document)", f"(at line {last_line})")) from None
