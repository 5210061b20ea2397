"""What a host must send for its reply to be believed. Keys that are not named here are passed on, and never used."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from gpuwho.errors import GpuwhoError
from gpuwho.live.hosts.reply import TOO_OLD, Document

_DEPTH_LIMIT = 16

_Whole = Annotated[int, Meta(ge=-1, le=(1 << 63) - 1)]
_Figure = Annotated[float, Meta(ge=0, lt=1e18)]
_Moment = Annotated[int, Meta(ge=0, lt=1 << 37)]
_Word = Annotated[str, Meta(max_length=255)]
_Text = Annotated[str, Meta(max_length=1 << 15)]


def _keys(name: str, optional: dict[str, object] | None = None, /, **kinds: object) -> Any:
    """A type of JSON object. An `optional` key may be missing."""
    fields: list[Any] = [*kinds.items(), *[(key, kind, None) for key, kind in (optional or {}).items()]]
    return msgspec.defstruct(name, fields)


def _each(kind: object, names: str) -> dict[str, object]:
    return dict.fromkeys(names.split(), kind)


def _list(kind: object, longest: int = 1 << 16) -> object:
    return Annotated[list[kind], Meta(max_length=longest)]  # type: ignore[valid-type]


_PROCESS = _keys(
    "Process",
    _each(_Whole | None, "util host_mem idle_s start_ticks") | _each(_Figure | None, "cpu_percent cpu_s"),
    **_each(_Whole, "pid uid start uptime_s") | _each(_Word, "user owner access") | _each(_Text, "cmd evidence"),
    **_each(bool, "mig guess") | _each(_Text | None, "job container") | {"mem": _Whole | None},
)
_STATE = Literal["free", "busy", "unknown"]
_LEASES = _list(_keys("Lease", id=_Word, user=_Word, label=_Word))
_PARKING = _each(_Whole, "pid since bytes") | _each(bool, "wants_back attended") | {"by": _Word | None}
_PARKING |= {"step": Literal["parking", "parked", "returning", "failed"], "trouble": _Text | None}
_PARKING |= {"progress": Annotated[float, Meta(ge=0, le=1)] | None}
_SLICE = _keys(
    "Slice",
    {"filtered_out": _Whole},
    **_each(_Whole | None, "util mem_used mem_total mem_free mem_unattributed"),
    **_each(_Text | None, "uuid failing drained kept_for") | {"slot": _Whole, "profile": _Word | None},
    reason=_Text,
    state=_STATE,
    pids=_list(_Whole),
    leases=_LEASES,
)
_GPU = _keys(
    "Gpu",
    _each(_Whole | None, "temperature_c sm_clock_mhz mem_clock_mhz fan_percent")
    | _each(_Figure | None, "power_w power_limit_w")
    | {"unavailable": dict[_Word, _Word] | None}
    | {"parked": _list(_keys("Parked", **_PARKING, id=_Word, uid=_Whole, user=_Word, cmd=_Text))}
    | {"throttled": list[_Word] | None, "filtered_out": _Whole, "vendor": _Word, "slices": _list(_SLICE, 64)},
    **_each(_Whole | None, "util mem_used mem_total mem_free mem_unattributed"),
    **_each(_Text | None, "uuid failing drained kept_for") | {"index": _Whole, "name": _Word, "reason": _Text},
    state=_STATE,
    mig=bool,
    procs=_list(_PROCESS),
    leases=_LEASES,
)
_JOB = _keys(
    "Job",
    _each(_Word | None, "profile slice") | {"among_slices": _list(_Word)},
    **_each(_Word, "id user label class") | _each(_Word | None, "name sweep cause") | _each(_Text, "why cmd"),
    **_each(_Whole, "uid tasks gpu_count") | _each(_Whole | None, "place vram") | _each(bool, "supervised stopping"),
    **_each(_Figure | None, "waited_s time_s over_budget_s") | _each(_list(_Whole | None), "gpus among"),
    state=Literal["running", "waiting", "parked"],
    adopted=bool,
    refusal=_Text | None,
    parkable_at=_Whole | None,
    parking=_keys("Parking", **_PARKING | {"for": _Word | None}) | None,
    held_s=_Figure,
    starts_by=_Whole | None,
    uuids=_list(_Word),
    survivors=list[_keys("Survivor", pid=_Whole, name=_Word)] | None,  # type: ignore[misc]
)
_ROOM = _each(_Whole, "lanes lanes_held") | _each(_Whole | None, "util mem_used mem_total")
_ROOM |= _each(_Text | None, "unknown outsider failing drained kept_for") | {"usage": _keys("Usage", busy=_Figure)}
_SLICE_LANES = _keys("SliceLanes", **_ROOM, slot=_Whole, profile=_Word | None)
_LANES = _keys("Lanes", {"slices": _list(_SLICE_LANES, 64)}, **_ROOM, index=_Whole)
_SEEN = {"t": _Moment, "gpus": _list(_GPU, 4096), "waiting": _Whole | None}
_QUEUE = {"jobs": _list(_JOB), "paused": bool}
_PAST = dict[str, list[tuple[_Moment, _Moment, _Figure | None, _Figure | None]]]

SNAPSHOT = _keys("Snapshot", **_SEEN)
STATUS = _keys(
    "Status", **_SEEN | _QUEUE | {"gpus": _list(_LANES, 4096)}, paused_by=_Word | None, paused_at=_Moment | None
)
TOP = _keys("Top", {"past": _PAST | None}, **_SEEN | _QUEUE, uid=_Whole, user=_Word)


def _check_depth(values: Iterable[object], depth: int) -> None:
    if depth > _DEPTH_LIMIT:
        raise ValueError("it is nested too deeply")
    for value in values:
        if isinstance(value, (dict, list)):
            _check_depth(value.values() if isinstance(value, dict) else value, depth + 1)


def parse_reply(line: bytes, kind: Any) -> Document:
    try:
        document: Document = msgspec.json.decode(line, type=Document)
        # That release calls a failing or drained card free, and one that is kept for a waiter.
        if "gpus" in document and "waiting" not in document:
            raise GpuwhoError(TOO_OLD)
        if error := document.get("driver_error"):
            raise GpuwhoError(f"{error!s:.300}")
        msgspec.convert(document, kind)
        _check_depth([document], 0)
        return document
    except (ValueError, RecursionError) as error:
        raise GpuwhoError(f"its reply makes no sense: {error!s:.200}") from None
