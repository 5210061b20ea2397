"""The rows of `unmetered_use`: stays that never had usage records, kept whole instead of as minutes."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from gpuwho.database.connection import Database
from gpuwho.database.ids import Ids
from gpuwho.database.schema import epoch, utc
from gpuwho.devices import Device
from gpuwho.history.query.spans import Span, merged, without
from gpuwho.history.query.stays import UNOBSERVED, Presence, Stay
from gpuwho.history.query.totals import access_path
from gpuwho.history.store.records import UNSEEN, Event

# A stay, one span of its presence, and whether a row of this table could hold that.
_Part = tuple[Stay, Presence, bool]


def _parts(stay: Stay, since_ms: int, until_ms: int, metered_from_ms: int, known: list[Span]) -> Iterator[_Part]:
    had_no_usage = stay.who.evidence == UNSEEN or not (stay.id or stay.presence)
    for first, last, clock, kind in stay.presence or [(stay.begin * 1000, stay.seen * 1000, None, UNOBSERVED)]:
        if kind != UNOBSERVED:
            yield stay, (first, last, clock, kind), False
            continue
        for span in without((max(first, since_ms), min(last, until_ms)), known):
            begin, end = map(round, span)
            middle = end if had_no_usage else min(max(metered_from_ms, begin), end)
            if begin < middle:
                yield stay, (begin, middle, clock, kind), begin % 1000 == middle % 1000 == 0
            if middle < end:
                yield stay, (middle, end, clock, kind), False


def split(
    stays: list[Stay], since: int, until: int, metered_from: int, known: list[Span]
) -> tuple[list[Stay], list[Stay]]:
    """What goes into this table, and what goes into minutes, as stays with one span of presence each.

    A reader adds the two tables up. So whatever overlaps a user's minutes on a card has to go into those. Unobserved
    time is left out before `since`, and where the database has `known` minutes.
    """
    cards: dict[object, list[_Part]] = defaultdict(list)
    known_ms = merged((begin * 1000, end * 1000) for begin, end in known)
    for stay in stays:
        cards[stay.owner, stay.device] += _parts(stay, since * 1000, until * 1000, metered_from * 1000, known_ms)
    clusters: list[list[_Part]] = []
    for parts in cards.values():
        reached_ms = 0
        for part in sorted(parts, key=lambda part: part[1][0]):
            clusters += [[]] if part[1][0] >= reached_ms else []
            clusters[-1].append(part)
            reached_ms = max(reached_ms, part[1][1])
    whole, by_minute = list[Stay](), list[Stay]()
    for cluster in clusters:
        fits = all(could and stay.who.gpu == cluster[0][0].who.gpu for stay, _, could in cluster)
        (whole if fits else by_minute).extend(replace(stay, presence=[presence]) for stay, presence, _ in cluster)
    return whole, by_minute


def _read(database: Database, server_id: int, since: float, until: float) -> set[tuple[int, int, int, int, int, str]]:
    columns = f"{epoch('since')}, {epoch('until')}, gpu_index, pid, user_id, access"
    where = f"server_id = {server_id} AND since < '{utc(until)}' AND until > '{utc(since)}'"
    return set(database.ask(f"SELECT {columns} FROM unmetered_use WHERE {where}"))


def read_stays(database: Database, server_id: int, since: float, until: float, users: dict[int, str]) -> list[Stay]:
    stays, devices = [], dict[int, Device]()
    for begin, end, gpu, pid, user_id, access in sorted(_read(database, server_id, since, until)):
        who, device = Event(t=begin, gpu=gpu, pid=pid, pst=0, access=access), devices.setdefault(gpu, Device(None, gpu))
        stays.append(Stay(None, begin, end, end, users.get(user_id, "unknown"), device, who))
    return stays


def send(database: Database, ids: Ids, whole: list[Stay], known: list[Stay], since: int, until: int) -> int:
    """Replaces what the table has of the `known` stays, and leaves its other rows alone. Returns how many it sent."""
    stored = _read(database, ids.server_id, since, until)
    wanted = {
        (begin // 1000, end // 1000, stay.who.gpu, stay.who.pid, ids.user_id(stay.owner), access_path(stay))
        for stay in whole
        for begin, end, _, _ in stay.presence or ()
    }
    begins: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
    for stay in known if stored - wanted else ():
        step_s = stay.clock_steps()[0]
        begins[stay.who.gpu, stay.who.pid].append((stay.begin - step_s, stay.seen - step_s))
    stale = [row for row in stored - wanted if any(max(b, since) <= row[0] < e for b, e in begins[row[2:4]])]
    with database.transaction():
        database.ask_for_each(
            "DELETE FROM unmetered_use WHERE server_id = %s AND since = %s AND gpu_index = %s AND pid = %s",
            [(ids.server_id, utc(begin), gpu, pid) for begin, _, gpu, pid, _, _ in stale],
        )
        database.ask_for_each(
            "INSERT IGNORE INTO unmetered_use VALUES (%s, %s, %s, %s, %s, %s, %s)",
            [(ids.server_id, utc(begin), utc(end), *rest) for begin, end, *rest in wanted - stored],
        )
    return len(wanted - stored)
