"""What a lease says while its job is parked, or is moving off its card or back."""

import posix

from gpuwho import kvlines
from gpuwho.procs.owners.sources import read_head

# The driver needed 18 MiB more than it had listed. A restore that lacks room cannot be tried again.
MARGIN_BYTES = 128 << 20
REASON_LIMIT = 400


def resident_bytes(pid: int) -> int | None:
    pages = read_head(f"/proc/{pid}/statm").split()[1:2]
    return int(pages[0]) * posix.sysconf("SC_PAGE_SIZE") if pages else None


class Parking:
    is_out = False
    """Its GPU state has reached host memory. This stays true while it moves back."""
    is_restoring = False
    """The driver may have been told to bring it back."""
    by: int | None = None
    """The uid of whoever parked it. None: the queue did, as the job is preemptible."""
    for_job = ""
    """The id of the waiter of a higher class that its card is for."""
    wants_back = False
    began = out_s = 0.0
    """When it began to move out, and how long that took."""
    gpu_bytes = 0
    resident_bytes = 0
    """The process's host memory before the move."""
    restore_thread = 0
    """The driver's own thread in the process, which does the moving."""
    parker = (0, 0)
    """The pid and start ticks of the process that freezes its threads, and will bring it back."""
    is_persistent = False
    """Whether its card has persistence mode on."""
    why = ""
    """What it waits for, while it is in line to come back."""
    trouble = ""
    has_failed = False
    """The driver can no longer bring it back."""

    def __init__(self, process: tuple[int, int]) -> None:
        self.process = process
        """The pid and start ticks of the job's one process on the GPU."""

    def share_in_host(self) -> float | None:
        """Of its GPU memory, going by how its host memory has grown. None: /proc hides that."""
        if (resident := resident_bytes(self.process[0])) is None or not self.gpu_bytes:
            return None
        return min(max((resident - self.resident_bytes) / self.gpu_bytes, 0), 1)

    def progress(self) -> float | None:
        """Of the present move, from 0 to 1."""
        share = self.share_in_host()
        return 1 - share if self.is_out and share is not None else share

    def to_fields(self) -> dict[str, object]:
        fields = {
            "pid": self.process[0],
            "ticks": self.process[1],
            "out": int(self.is_out) or None,
            "restoring": int(self.is_restoring) or None,
            "by": self.by,
            "for": self.for_job or None,
            "wants_back": int(self.wants_back) or None,
            "began": self.began,
            "out_s": self.out_s,
            "bytes": self.gpu_bytes,
            "resident": self.resident_bytes,
            "thread": self.restore_thread,
            "parker_pid": self.parker[0],
            "parker_ticks": self.parker[1],
            "persistent": int(self.is_persistent) or None,
            "why": self.why[:REASON_LIMIT] or None,
            "trouble": self.trouble[:REASON_LIMIT] or None,
            "failed": int(self.has_failed) or None,
        }
        return {f"park_{key}": value for key, value in fields.items()}


def parse_parking(fields: dict[str, str]) -> Parking:
    """Raises KeyError or ValueError."""

    def whole(key: str, limit: float = kvlines.LARGEST) -> int:
        return int(min(kvlines.number(fields[f"park_{key}"]), limit))

    largest_pid = (1 << 31) - 1
    parking = Parking((whole("pid", largest_pid), whole("ticks")))
    parking.is_out, parking.has_failed = "park_out" in fields, "park_failed" in fields
    parking.wants_back, parking.for_job = "park_wants_back" in fields, fields.get("park_for", "")[:32]
    parking.by = whole("by", (1 << 32) - 1) if "park_by" in fields else None
    parking.began, parking.out_s = kvlines.number(fields["park_began"]), kvlines.number(fields["park_out_s"])
    parking.gpu_bytes, parking.resident_bytes = whole("bytes"), whole("resident")
    parking.restore_thread = whole("thread", largest_pid)
    parking.parker = whole("parker_pid", largest_pid), whole("parker_ticks")
    parking.why, parking.trouble = [fields.get(key, "")[:REASON_LIMIT] for key in ("park_why", "park_trouble")]
    parking.is_persistent, parking.is_restoring = "park_persistent" in fields, "park_restoring" in fields
    return parking
