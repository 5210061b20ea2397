"""The private half of a submission: the command and its environment. Only its owner's processes read it."""

import json
import os
from typing import NamedTuple

from gpuwho import files
from gpuwho.errors import GpuwhoError

SUFFIX = ".request"


class Request(NamedTuple):
    """The fields' names are the stored keys."""

    words: list[str]
    environment: dict[str, str]
    folder: str
    umask: int
    lines: list[str] | None
    """Of `--each-line`. Task 1 has the first."""
    log: str
    is_log_default: bool
    timeout_s: float
    stall_s: float
    mem_bytes: int
    vram_bytes: int
    warning: tuple[int, float] | None
    indices: bool | None
    window: str | None
    ignore: list[str] | None
    ignore_file: str | None
    min_mem: int | None
    no_ignore: bool
    destinations: list[tuple[str, str]]
    """Each is a flag, such as `ntfy`, and its value."""
    notify_on: list[str]
    v: int = 1

    def value_of(self, number: int) -> str:
        return self.lines[number - 1] if self.lines else str(number)

    def words_of(self, number: int | None) -> list[str]:
        """None: the job is no sweep, so `{i}` means nothing to it."""
        return self.words if number is None else [word.replace("{i}", self.value_of(number)) for word in self.words]

    def environment_of(self, number: int | None) -> dict[bytes, bytes]:
        task = {} if number is None else {"GPUWHO_TASK": self.value_of(number)}
        return {os.fsencode(name): os.fsencode(value) for name, value in (self.environment | task).items()}


def write_request(folder: str, submission_id: str, request: Request) -> None:
    # Not orjson, which refuses the surrogates that stand for bytes that are not text.
    files.replace(f"{folder}/{submission_id}{SUFFIX}", json.dumps(request._asdict()).encode(), 0o600, durable=True)


def read_request(folder: str, submission_id: str) -> Request:
    path = f"{folder}/{submission_id}{SUFFIX}"
    try:
        fields = json.loads(files.read_trusted(path, 1 << 28) or b"")
        if fields["v"] != 1:
            raise GpuwhoError(f"{path} needs a newer gpuwho")
        return Request(**{key: fields[key] for key in Request._fields})
    except (KeyError, TypeError, ValueError):
        raise GpuwhoError(f"{path} is missing or damaged, so job {submission_id} cannot run; cancel it") from None
