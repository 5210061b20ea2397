"""Use of the GPUs, in whole numbers so that every route to a sum gives the same one."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from gpuwho.history.query.gaps import Gap
from gpuwho.history.store.server_file import Server

ACCESS_PATHS = ("shell", "slurm", "jupyter", "container", "service", "unknown")
MINUTE_MS = 60_000
# Of byte-minutes.
GIB_HOUR = 60 << 30


class Amount:
    __slots__ = ("card_ms", "metered_ms", "guessed_ms", "byte_minutes", "peak_bytes")

    def __init__(
        self, card_ms: int = 0, metered_ms: int = 0, guessed_ms: int = 0, byte_minutes: int = 0, peak_bytes: int = 0
    ) -> None:
        self.card_ms, self.guessed_ms = card_ms, guessed_ms
        self.metered_ms = metered_ms
        """The part that has memory records. With none, the next two are unknown."""
        self.byte_minutes, self.peak_bytes = byte_minutes, peak_bytes

    def add(self, other: "Amount") -> None:
        self.card_ms += other.card_ms
        self.metered_ms += other.metered_ms
        self.guessed_ms += other.guessed_ms
        self.byte_minutes += other.byte_minutes
        if other.peak_bytes > self.peak_bytes:
            self.peak_bytes = other.peak_bytes

    def figures(self) -> tuple[int, int, int, int, int]:
        return self.card_ms, self.metered_ms, self.guessed_ms, self.byte_minutes, self.peak_bytes


class Amounts(dict[tuple[int, str, str, str], Amount]):
    """By period, user, access path and GPU model."""

    def __missing__(self, key: tuple[int, str, str, str]) -> Amount:
        amount = self[key] = Amount()
        return amount


class Holder(NamedTuple):
    """Whose a stay is, and on which card."""

    user: str
    access: str
    guess: bool
    uuid: str
    gpu: int


class Span(NamedTuple):
    """A stay, or part of one, from a time without memory records."""

    holder: Holder
    pid: int
    begin: int
    end: int


class Presence(NamedTuple):
    begin_ms: int
    end_ms: int
    access: str
    guess: bool
    metered: bool


def overlaps(presences: Sequence[Presence]) -> Iterator[tuple[int, set[int]]]:
    """Each stretch in which the same ones are there: its length, and their positions."""
    changes = sorted(
        (moment, position) for position, each in enumerate(presences) for moment in (each.begin_ms, each.end_ms)
    )
    here: set[int] = set()
    since = 0
    for moment, position in changes:
        if here and moment > since:
            yield moment - since, here
        here ^= {position}
        since = moment


def share_time(presences: Sequence[Presence]) -> dict[str, Amount]:
    """One user's time on one card, by access path. Paths that overlap share that time equally."""
    shares = {each.access: Amount() for each in presences}
    for length_ms, here in overlaps(presences):
        present = [presences[position] for position in here]
        paths = sorted({each.access for each in present})
        for rank, access in enumerate(paths):
            part_ms, amount = (length_ms + rank) // len(paths), shares[access]
            amount.card_ms += part_ms
            amount.metered_ms += part_ms * any(each.metered for each in present if each.access == access)
            amount.guessed_ms += part_ms * any(each.guess for each in present if each.access == access)
    return shares


class Record(NamedTuple):
    """What a source has of one server in one window."""

    amounts: Amounts
    spans: list[Span]
    gaps: list[Gap]


class History(Protocol):
    """One server's, by one route."""

    server: Server
    begins: float | None
    """The first minute that it has."""
    observed_until: float | None
    state_dir: str | None

    def read(self, edges: list[int]) -> Record:
        """`edges` are whole minutes. They bound the periods, and the first and last bound the window."""
