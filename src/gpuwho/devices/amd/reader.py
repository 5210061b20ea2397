"""The process's one native reader of AMD's cards, which its threads take turns to use."""

import _thread
import posix
from time import monotonic

from gpuwho import _native, places
from gpuwho.devices import Device
from gpuwho.devices.amd.layout import Layout
from gpuwho.errors import DriverError, DriverTimeout, InputError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Literal, TypeVar

    from gpuwho.devices.readings import Reading

    Result = TypeVar("Result")


class Reader:
    def __init__(self, sys_root: str, proc_root: str) -> None:
        try:
            self._native = _native.AmdReader(places.encoded(sys_root), places.encoded(proc_root))
        except ValueError as error:
            raise InputError(f"{error}: see GPUWHO_SYS_ROOT and GPUWHO_PROC_ROOT") from None
        self._sys_root = sys_root
        self._turn = _thread.allocate_lock()
        self.layout = Layout(None, [], [])
        self.states: list[_native.DeviceState] = []
        """Those of the last reading, as is the layout."""

    def read(self, timeout_s: float, with_details: bool, first_index: int = 0) -> list[_native.DeviceState]:
        def ask(deadline: float) -> list[_native.DeviceState]:
            if changed := self._native.survey_cards(deadline - monotonic(), with_details, self.layout.number):
                self.layout = Layout(*changed)
            cards = enumerate(self.layout.cards, first_index)
            devices = [Device(card.id, index, card.model, None, "amd") for index, card in cards]
            self.states = self._native.states(devices, deadline - monotonic())
            return self.states

        return self._in_turn(timeout_s, ask)

    def read_sensors(
        self, device: Device, kind: "Literal['gauges', 'errors', 'energy']", timeout_s: float
    ) -> "dict[str, Reading] | None":
        """None if the card has gone."""
        if (address := self.layout.address_of(device.id)) is None:
            return None
        return self._in_turn(timeout_s, lambda end: self._native.read_sensors(address, kind, end - monotonic()))

    def _in_turn(self, timeout_s: float, ask: "Callable[[float], Result]") -> "Result":
        deadline = monotonic() + timeout_s
        try:
            if not self._turn.acquire(timeout=min(max(timeout_s, 0), _thread.TIMEOUT_MAX)):
                raise TimeoutError
            try:
                return ask(deadline)
            finally:
                self._turn.release()
        except TimeoutError:
            raise DriverTimeout(f"the amdgpu driver did not answer within {timeout_s:.3g} s: see `dmesg`") from None
        except _native.DriverFailure as error:
            raise DriverError(f"cannot list AMD's cards and processes in {self._sys_root}/class: {error}") from None


_readers: dict[tuple[str, str], Reader] = {}


def reader() -> Reader:
    roots = places.sys_root(), places.proc_root()
    if not (found := _readers.get(roots)):
        _readers.clear()
        found = _readers[roots] = Reader(*roots)
    return found


def _after_fork() -> None:
    """The child has none of a reader's threads and files, but may go on to use the cards that its parent found."""
    for roots, inherited in list(_readers.items()):
        fresh = _readers[roots] = Reader(*roots)
        fresh.layout, fresh.states = inherited.layout, inherited.states
        fresh.layout.number = None


posix.register_at_fork(after_in_child=_after_fork)
