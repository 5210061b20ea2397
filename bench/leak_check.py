"""A million snapshots while processes and faults come and go. Exits 1 if memory or descriptors grow."""

import contextlib
import ctypes
import os
import sys
import tempfile
from pathlib import Path

import gpuwho
from bench.measuring import resident_mb
from gpuwho.demo import SIMULATED_DRIVER
from tests.support.server import Server

ROUNDS, SNAPSHOTS_A_ROUND = 1000, 1000
FAULTS = ["", "", "fault call=handle gpu=1 code=15", "fault call=count code=9", "fault call=compute gpu=0 code=7"]


def main():
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Server(Path(folder))) as server:
        os.environ.update(server.variables)
        ctypes.CDLL(SIMULATED_DRIVER)
        jobs, readings = [server.job() for _ in range(7)], []
        for number in range(ROUNDS):
            pids = [job.pid for job in jobs[number % 3 :]] + [5_000_000 + number]
            server.play("gpu", "gpu", *(f"process gpu={pid % 2} pid={pid} mem=1G" for pid in pids), FAULTS[number % 5])
            for _ in range(SNAPSHOTS_A_ROUND):
                with contextlib.suppress(gpuwho.DriverError):
                    gpuwho.snapshot().to_dict()
            if number % 100 == 99:
                readings.append((resident_mb(), len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))))
                print(
                    f"{(number + 1) * SNAPSHOTS_A_ROUND:>8} snapshots: %.2f MB, %d descriptors, %d threads"
                    % readings[-1]
                )
    first, last = readings[0], readings[-1]
    return last[0] - first[0] > 0.5 or last[1:] != first[1:]


if __name__ == "__main__":
    sys.exit(main())
