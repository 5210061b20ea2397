"""Which server a state directory is of: server.json."""

import os
from dataclasses import asdict, dataclass, field, replace

import orjson

from gpuwho import files
from gpuwho.errors import GpuwhoError
from gpuwho.history import FORMAT_VERSION, Line, Warn
from gpuwho.history.store.checkpoint import Checkpoint, from_line
from gpuwho.history.store.lines import open_if_present, open_plain, parse_leniently
from gpuwho.history.store.months import EVENTS, list_files
from gpuwho.live.model import Gpu
from gpuwho.procs.host import describe_host

SERVER_NAME = "server.json"
NAME_LIMIT = 255
_SIZE_LIMIT = 1 << 20


@dataclass(slots=True)
class Device:
    uuid: str
    index: int
    name: str
    mem_total: int | None = None
    present: bool = True
    """One that was taken out stays listed, so that its past use keeps its price."""


@dataclass(slots=True)
class Server:
    id: str
    hostname: str
    cores: int | None = None
    threads: int | None = None
    memory_bytes: int | None = None
    gpus: list[Device] = field(default_factory=list)


def first_event(state_dir: str) -> Line | None:
    for file in list_files(state_dir, EVENTS):
        if reader := open_if_present(file.path, lambda _: None):
            with reader:
                for event in (event for batch in reader.batches() for event in batch):
                    if isinstance(event, dict) and type(event.get("t")) is int and "pid" in event:
                        return event
    return None


def _digest(content: bytes) -> str:
    import hashlib  # it loads OpenSSL, which a resident collector would carry for good

    return hashlib.sha256(content).hexdigest()[:32]


def _is_id(text: str) -> bool:
    return len(text) == 32 and text.isascii() and text.isalnum()


def _derived_id(state_dir: str, remembered: str | None) -> str | None:
    """For history without a server.json. Its copies get the same one, as does the collector."""
    if remembered and _is_id(remembered):
        return remembered
    event = first_event(state_dir)
    return _digest(orjson.dumps(event, option=orjson.OPT_SORT_KEYS)) if event else None


def _stored(state_dir: str, warn: Warn) -> Server | None:
    path = f"{state_dir}/{SERVER_NAME}"
    try:
        with open_plain(path) as file:
            document = parse_leniently(file.read(_SIZE_LIMIT))
        if document["v"] > FORMAT_VERSION:
            raise GpuwhoError(f"{path} has format version {document['v']}, which needs a newer gpuwho")
        server = from_line(Server, document)
        if not (_is_id(server.id) and server.hostname):
            raise ValueError("its id is not 32 letters and digits, or it has no hostname")
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (KeyError, TypeError, ValueError) as error:
        warn(f"{path} is corrupt ({error}); going by the rest of the history")
        return None
    return server


def load_server(state_dir: str, remembered_id: str | None, warn: Warn) -> Server:
    """Without a server.json, it is named after the folder, unless that is where this machine keeps its own."""
    if server := _stored(state_dir, warn):
        return server
    path = os.path.realpath(state_dir)
    name = os.uname().nodename if path == "/var/lib/gpuwho" else os.path.basename(path) or path
    server_id = _derived_id(state_dir, remembered_id) or _digest(os.fsencode(path))
    return Server(server_id, name.encode(errors="replace").decode())


def save_server(state_dir: str, server: Server) -> None:
    files.replace(
        f"{state_dir}/{SERVER_NAME}", orjson.dumps({"v": FORMAT_VERSION, **asdict(server)}) + b"\n", durable=True
    )


class Registrar:
    """Keeps server.json current, and writes it only when something has changed."""

    def __init__(self, state_dir: str, warn: Warn) -> None:
        self._state_dir, self._warn = state_dir, warn
        self._host = describe_host()
        self._server: Server | None = None

    def record(self, checkpoint: Checkpoint, name: str | None, gpus: list[Gpu] | None) -> None:
        """`gpus` is None where the driver could not be asked."""
        before = self._server or _stored(self._state_dir, self._warn)
        server_id = before.id if before else _derived_id(self._state_dir, checkpoint.server_id) or os.urandom(16).hex()
        server = from_line(Server, self._host | {"id": server_id} | ({"hostname": name} if name else {}))
        # A card that cannot be read has not been taken out.
        is_whole = gpus is not None and all(gpu.uuid for gpu in gpus)
        devices = {d.uuid: replace(d, present=d.present and not is_whole) for d in (before.gpus if before else ())}
        for gpu in gpus or ():
            if gpu.uuid and (gpu.listed or gpu.uuid not in devices):
                devices[gpu.uuid] = Device(gpu.uuid, gpu.index, gpu.name, gpu.mem_total)
            elif gpu.uuid:
                devices[gpu.uuid].present = True
        server.gpus = list(devices.values())
        if server != before or not os.path.exists(f"{self._state_dir}/{SERVER_NAME}"):
            save_server(self._state_dir, server)
        self._server, checkpoint.server_id = server, server_id
