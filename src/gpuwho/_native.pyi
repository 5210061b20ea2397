from collections.abc import Container, Iterable
from typing import final

NOT_SUPPORTED: int
NO_PERMISSION: int
NOT_FOUND: int
INSUFFICIENT_SIZE: int
DRIVER_NOT_LOADED: int
LIBRARY_NOT_FOUND: int
FUNCTION_NOT_FOUND: int
GPU_IS_LOST: int
RESET_REQUIRED: int
BLOCKED_BY_SYSTEM: int
VERSION_MISMATCH: int
UNKNOWN_ERROR: int
FORKED_MID_CALL: int

class DriverFailure(Exception): ...

@final
class Card:
    name: str | None
    uuid: str | None
    util: int | None
    total: int | None
    used: int | None
    free: int | None
    reserved: int | None
    failure: int
    memory_failure: int
    mig: bool
    compute: dict[int, int | None]
    graphics: dict[int, int | None]

@final
class ProcessFacts:
    start_ticks: int
    parent_pid: int
    uid: int
    name: str
    command: str
    program: str
    zombie: bool

@final
class ProcessReader:
    in_use: bool
    def __init__(self, root: bytes) -> None: ...
    def start(self, pids: list[int], skip_command_of: Container[int] = ()) -> None: ...
    def finish(self, timeout_s: float) -> list[ProcessFacts | None]: ...

@final
class Lifelines:
    pids: frozenset[int]
    def __init__(self, start_ticks: dict[int, int]) -> None: ...
    def hold(self) -> bool: ...

def ask_ahead() -> None: ...
def driver_started() -> bool: ...
def read_cards(timeout_s: float, always_read_mps: bool) -> list[Card]: ...
def read_lineage(root: bytes, pid: int) -> ProcessFacts | None: ...
def read_start_ticks(root: bytes, pids: list[int]) -> list[int | None]: ...
def fnmatch(pattern: bytes, text: bytes) -> bool: ...
def open_pidfd(pid: int) -> int: ...
def take_life_lock(descriptor: int) -> bool: ...
def life_lock_is_held(descriptor: int) -> bool: ...
def unread_bytes(descriptor: int) -> int: ...
def adopt_orphans() -> bool: ...
def await_signal(numbers: Iterable[int], timeout_s: float) -> tuple[int, int, int] | None: ...
