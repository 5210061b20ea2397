"""A server's rows in `servers`, `gpus` and `users`. Each is inserted once, and keeps its id."""

from collections import Counter
from functools import cache

from gpuwho.database.connection import Database
from gpuwho.devices import Device
from gpuwho.errors import GpuwhoError
from gpuwho.history.store.server_file import NAME_LIMIT, Server


class Ids:
    def __init__(self, database: Database, server: Server) -> None:
        self._database, self._server = database, server
        self.server_id = self._id("servers", {"identity": server.id}, hostname=server.hostname[:NAME_LIMIT])
        self._users: dict[str, int] = {}
        self._gpus: dict[Device, int] = {}
        self.of_row = cache(lambda names: (self.gpu_id(names[0]), self.user_id(names[1])))
        """The ids of a card and an owner."""
        unknown = database.ask("SELECT gpu_id FROM gpus WHERE server_id = %s AND gpu_index < 0", self.server_id)
        self.unknown_gpu_id: int | None = unknown[0][0] if unknown else None
        """That of usage whose stay is missing from the event log."""

    def _id(self, table: str, key: dict[str, object], **more: object) -> int:
        # Looked up first, as even an insert that is ignored uses up an id.
        select = f"SELECT {table[:-1]}_id FROM {table} WHERE " + " AND ".join(f"{name} = %s" for name in key)
        if not (rows := self._database.ask(select, *key.values())):
            values = key | more
            marks = ", ".join(["%s"] * len(values))
            self._database.ask(f"INSERT IGNORE INTO {table} ({', '.join(values)}) VALUES ({marks})", *values.values())
            rows = self._database.ask(select, *key.values())
        return int(rows[0][0])

    def user_id(self, name: str) -> int:
        if name not in self._users:
            self._users[name] = self._id("users", {"username": name})
        return self._users[name]

    def gpu_id(self, device: Device) -> int:
        if device not in self._gpus:
            key = {"server_id": self.server_id, "uuid": (device.id or f"unknown-{device.index}")[:96]}
            self._gpus[device] = self._id("gpus", key, gpu_index=device.index)
            self.unknown_gpu_id = self._gpus[device] if device.index < 0 else self.unknown_gpu_id
        return self._gpus[device]

    def check_is_no_clone(self) -> None:
        """Two machines that share an identity would overwrite each other's minutes."""
        rows = self._database.ask(
            "SELECT hostname, uuid FROM servers JOIN gpus USING (server_id) WHERE server_id = %s AND present",
            self.server_id,
        )
        own = {device.id for device in self._server.present_devices()}
        if rows and own and rows[0][0] != self._server.hostname and own.isdisjoint(uuid for _, uuid in rows):
            raise GpuwhoError(
                f"this history has the identity of {rows[0][0]}, but another name and other GPUs: if this machine is a "
                "clone, empty its state directory; if it replaces that one, give it that server.name for one push"
            )

    def describe_server(self) -> None:
        server = self._server
        models = Counter(device.model or "unknown" for device in server.present_devices())
        self._database.ask(
            "UPDATE servers SET hostname = %s, gpu_model = %s, gpu_count = %s, cores = %s, threads = %s, "
            "memory_bytes = %s WHERE server_id = %s",
            *(server.hostname[:NAME_LIMIT], ", ".join(models)[:NAME_LIMIT] or None, sum(models.values()) or None),
            *(server.cores, server.threads, server.memory_bytes, self.server_id),
        )
        for device in server.devices.values():
            self._database.ask(
                "UPDATE gpus SET gpu_index = %s, model = %s, mem_total_bytes = %s, present = %s WHERE gpu_id = %s",
                *(device.index, (device.model or "unknown")[:NAME_LIMIT], device.mem_total),
                *(device.id not in server.removed, self.gpu_id(device)),
            )
