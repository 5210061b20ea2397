"""What `gpuwho alert` has to tell. It only looks: nothing here signals a process or changes a card."""

import os
import re
import shutil
from fnmatch import fnmatchcase
from typing import NamedTuple

from gpuwho import places
from gpuwho.alerts.idle_holds import IdleHold, idle_holds, unknowns
from gpuwho.billing.rates import Prices
from gpuwho.errors import DriverError
from gpuwho.history import Line
from gpuwho.live.model import short_name
from gpuwho.live.runtime import published
from gpuwho.live.runtime.heartbeat import CollectorStatus, collector_status
from gpuwho.live.snapshot import Snapshotter
from gpuwho.procs.owners.sources import is_ordinary
from gpuwho.procs.privacy import program_name
from gpuwho.settings import Settings
from gpuwho.units import MIB, format_size, format_span

_RUNTIME_MIN_FREE_BYTES = MIB


class Finding(NamedTuple):
    key: str
    """The same for as long as the trouble lasts."""
    text: str
    owner: str | None = None
    """The person to tell. None: the administrator."""


def _plain(word: str) -> str:
    """A word that a user chose, as it can go into a chat: no markup, link or mention."""
    return re.sub(r"[^\w.+-]", "_", word)[:64]


def _is_exempt(process: Line, settings: Settings) -> bool:
    names, commands = (process["owner"], process["user"]), (process["cmd"], program_name(process["cmd"]))
    return (
        (process["mem"] is not None and process["mem"] < settings.alert_idle_min_bytes)
        or any(fnmatchcase(name, pattern) for name in names for pattern in settings.alert_exempt_users)
        or any(fnmatchcase(command, pattern) for command in commands for pattern in settings.alert_exempt_commands)
    )


def _person(process: Line) -> str | None:
    """The owner, if that is surely a person. A guess could be forged to send someone else a message."""
    owner: str = process["owner"]
    is_service = owner == process["user"] and not is_ordinary(process["uid"])
    return None if process["guess"] or is_service or owner == "unknown" or owner.isdigit() else owner


def _idle_key(gpu: Line, process: Line) -> str:
    return f"idle/{gpu['uuid']}/{process['pid']}/"


def _idle_finding(hold: IdleHold, prices: Prices) -> Finding:
    gpu, process, cost = hold
    # Only the program's name: arguments can hold secrets, and the message passes through other people's servers.
    who = f"{_plain(process['owner'])}{'?' * process['guess']}"
    held = "GPU" if process["mem"] is None else f"{format_size(process['mem'])} of GPU"
    text = (
        f"{who}: pid {process['pid']} ({_plain(program_name(process['cmd']))}) has held {held} {gpu['index']} "
        f"for {format_span(process['idle_s'])} without using it"
        + ("" if cost is None else f", which has cost {prices.money(cost)} so far")
        + ". Please end it if it is no longer needed."
        + f" Or try `gpuwho park --pid {process['pid']}`, which frees that memory and keeps its work."
        * hold.may_be_parked
    )
    return Finding(_idle_key(gpu, process), text, _person(process))


class Survey:
    """One look at the server."""

    def __init__(self, snapshotter: Snapshotter, state_dir: str, known_cards: dict[str, int]) -> None:
        """`known_cards` has the index, by id, of each card that the last look found."""
        self.findings: list[Finding] = []
        self.cards = dict(known_cards)
        """The same for the next look, with those that are gone."""
        self.gone: list[str] = []
        self._undecided: list[str] = []
        self._settings, status = snapshotter.settings, collector_status()
        self._check_collector(status)
        self._check_disk("history", state_dir, self._settings.alert_min_free_bytes)
        self._check_disk("the queue", places.runtime_dir(), _RUNTIME_MIN_FREE_BYTES)
        if snapshot := published.read_snapshot():
            self._check_cards(snapshot["gpus"])
            self._check_idle(snapshot, status)
            return
        self._undecided += ["idle/", "card/"]
        try:
            self._check_cards(snapshotter.snapshot().to_dict()["gpus"], sees_all=False)
        except DriverError:
            pass  # the unit cannot reach the driver. If that is at fault, the collector says so

    def lasts(self, key: str) -> bool:
        """Whether an earlier finding may still hold. What cannot be seen at present has not ended."""
        return key.startswith(tuple(self._undecided)) or any(finding.key == key for finding in self.findings)

    def _check_collector(self, status: CollectorStatus) -> None:
        for topic, problem in status.problems.items():
            self.findings.append(Finding(f"collector/cannot {topic}", f"The collector cannot {topic}: {problem}"))
        if status.down_s is None:
            return
        self._undecided.append("collector/")
        if status.down_s >= self._settings.alert_collector_after_s:
            text = (
                f"The resident collector has not run for {format_span(status.down_s)}, so utilization, energy and XIDs "
                "are not recorded. See `journalctl -u gpuwho`."
            )
            self.findings.append(Finding("collector/down", text))

    def _check_disk(self, purpose: str, path: str, least_bytes: int) -> None:
        if not os.path.isdir(path):
            return
        key, free_bytes = f"disk/{purpose}", shutil.disk_usage(path).free
        if free_bytes < least_bytes:
            text = f"The disk for {purpose} is nearly full: {format_size(free_bytes)} is free for {path}."
            self.findings.append(Finding(key, text))
        elif free_bytes < 2 * least_bytes:
            self._undecided.append(key)  # or a disk that hovers at the limit would be reported again and again

    def _check_cards(self, gpus: list[Line], sees_all: bool = True) -> None:
        """`sees_all` is false of this process's own view, which a container or a Slurm job may narrow."""
        self.cards |= {gpu["uuid"]: gpu["index"] for gpu in gpus if gpu["uuid"]}
        unlisted = {card: index for card, index in self.cards.items() if all(gpu["uuid"] != card for gpu in gpus)}
        for gpu in gpus:
            # A card that falls off the bus loses its id, and is still the one that was reported as failing.
            card = gpu["uuid"] or next((card for card, index in unlisted.items() if index == gpu["index"]), None)
            unlisted.pop(card or "", None)
            name = f"GPU {gpu['index']}" + f" ({short_name(gpu['name'])}, {card})" * bool(gpu["uuid"])
            trouble = gpu.get("failing") and f"is failing: {gpu['failing']}"
            if trouble := trouble or (published.is_unreadable(gpu) and gpu["reason"]):
                text = f"{name} {trouble}. It is given to no job; see `gpuwho doctor`."
                self.findings.append(Finding(f"card/{card or gpu['index']}", text))
            if published.is_unreadable(gpu):
                self._undecided.append(f"idle/{card}/")
        for card, index in unlisted.items() if sees_all else ():
            self.gone.append(card)
            self.findings.append(Finding(f"card/{card}", f"The driver no longer lists GPU {index} ({card})."))

    def _check_idle(self, snapshot: Line, status: CollectorStatus) -> None:
        prices = Prices(self._settings)
        self._undecided += [_idle_key(*each) for each in unknowns(snapshot, status.cards)]
        for hold in idle_holds(snapshot, self._settings.alert_idle_after_s, prices):
            finding = _idle_finding(hold, prices)
            if _is_exempt(hold.process, self._settings):
                self._undecided.append(finding.key)
            else:
                self.findings.append(finding)
