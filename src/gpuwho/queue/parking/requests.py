"""Asking a job's parker to park it or bring it back. The request is a file of the job's owner."""

import os
from typing import Literal, NamedTuple

from gpuwho import files, kvlines
from gpuwho.live.runtime import leases
from gpuwho.live.runtime.job import Job
from gpuwho.live.runtime.shared_folders import QUEUE

Action = Literal["park", "unpark", "turn"]
_ACTIONS: tuple[Action, ...] = ("park", "unpark", "turn")


class Request(NamedTuple):
    action: Action
    by: int | None
    """The uid of the person who asks."""
    asker: tuple[int, int]
    """A request counts only while this process lives."""


def _path(runtime_dir: str, job: Job) -> str:
    return f"{runtime_dir}/{QUEUE}/{job.id}.request"


def write_request(runtime_dir: str, job: Job, request: Request) -> None:
    fields: dict[str, object] = {"action": request.action, "by": request.by, "asker": request.asker}
    files.replace(
        _path(runtime_dir, job), kvlines.encode(fields), draft=f"{runtime_dir}/{QUEUE}/.{os.urandom(6).hex()}"
    )


def read_request(runtime_dir: str, job: Job) -> Request | None:
    content, status = files.read_authored(_path(runtime_dir, job), leases.FILE_LIMIT) or (b"", None)
    if not status or status.st_uid != job.uid:
        return None
    try:
        (fields,) = kvlines.decode(content)
        pid, ticks = map(int, kvlines.items(fields["asker"]))
        action, by = _ACTIONS[_ACTIONS.index(fields["action"])], int(fields["by"]) if "by" in fields else None
        return Request(action, by, (pid, ticks)) if leases.is_running((pid, ticks)) is not False else None
    except (KeyError, OverflowError, ValueError):
        return None


def remove_request(runtime_dir: str, job: Job, request: Request) -> None:
    """Unless another has taken its place."""
    if read_request(runtime_dir, job) == request:
        files.remove(_path(runtime_dir, job))
