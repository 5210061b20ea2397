"""A server's rows in `servers`, `gpus` and `users`. Each is inserted once, and keeps its id."""

from collections import Counter

from gpuwho.database.connection import Database
from gpuwho.errors import GpuwhoError
from gpuwho.history.query.amounts import Holder
from gpuwho.history.store.server_file import NAME_LIMIT, Server


class Names:
    def __init__(self, database: Database, server: Server) -> None:
        self._database, self._server = database, server
        self.server_id = self._id("servers", {"identity": server.id}, hostname=server.hostname[:NAME_LIMIT])
        self._users: dict[str, int] = {}
        self._gpus: dict[str, int] = {}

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

    def _gpu_id(self, uuid: str, index: int) -> int:
        if uuid not in self._gpus:
            self._gpus[uuid] = self._id("gpus", {"server_id": self.server_id, "uuid": uuid}, gpu_index=index)
        return self._gpus[uuid]

    def gpu_id(self, holder: Holder) -> int:
        return self._gpu_id(holder.uuid or f"unknown-{holder.gpu}", holder.gpu)

    def check_is_no_clone(self) -> None:
        """Two machines that share an identity would overwrite each other's minutes."""
        rows = self._database.ask(
            "SELECT hostname, uuid FROM servers JOIN gpus USING (server_id) WHERE server_id = %s AND present",
            self.server_id,
        )
        own = {gpu.uuid for gpu in self._server.gpus if gpu.present}
        if rows and own and rows[0][0] != self._server.hostname and own.isdisjoint(uuid for _, uuid in rows):
            raise GpuwhoError(
                f"this history has the identity of {rows[0][0]}, but another name and other GPUs: if this machine is a "
                "clone, empty its state directory; if it replaces that one, give it that server.name for one push"
            )

    def describe_server(self) -> None:
        server = self._server
        models = Counter(device.name for device in server.gpus if device.present)
        self._database.ask(
            "UPDATE servers SET hostname = %s, gpu_model = %s, gpu_count = %s, cores = %s, threads = %s, "
            "memory_bytes = %s WHERE server_id = %s",
            *(server.hostname[:NAME_LIMIT], ", ".join(models)[:NAME_LIMIT] or None, sum(models.values()) or None),
            *(server.cores, server.threads, server.memory_bytes, self.server_id),
        )
        for gpu in server.gpus:
            self._database.ask(
                "UPDATE gpus SET gpu_index = %s, model = %s, mem_total_bytes = %s, present = %s WHERE gpu_id = %s",
                *(gpu.index, gpu.name[:NAME_LIMIT], gpu.mem_total, gpu.present, self._gpu_id(gpu.uuid[:96], gpu.index)),
            )
