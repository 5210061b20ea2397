"""Logs in the form that 0.1.2 wrote."""

import json
import time

T0 = 1_790_000_000  # 2026-09-21 14:13:20 UTC
HOUR, DAY = 3600, 86_400


def start(t, pid=1, user="alice", gpu=0, pst=T0 - 5, **more):
    return {
        "v": 1,
        "ev": "start",
        "t": t,
        "gpu": gpu,
        "pid": pid,
        "pst": pst,
        "uid": 1001,
        "user": user,
        "cmd": "python a.py",
    } | more


def end(t, pid=1, gpu=0, pst=T0 - 5, dur_s=0, **more):
    return {
        "v": 1,
        "ev": "end",
        "t": t,
        "gpu": gpu,
        "pid": pid,
        "pst": pst,
        "end": t,
        "dur_s": dur_s,
        "src": "tick",
    } | more


def job(begin, hours, pid=1, user="alice", gpu=0, **metrics):
    seconds = int(hours * HOUR)
    return [start(begin, pid, user, gpu, begin - 5), end(begin + seconds, pid, gpu, begin - 5, seconds, **metrics)]


def append(state_dir, *lines, kind="events"):
    """Each to the file of its month, in the order given."""
    state_dir.mkdir(exist_ok=True)
    for line in lines:
        with (state_dir / f"{kind}-{time.strftime('%Y-%m', time.gmtime(line['t']))}.jsonl").open("a") as file:
            file.write(json.dumps(line, separators=(",", ":")) + "\n")


def write_state(state_dir, last_tick, *starts):
    keys = ("gpu", "pid", "pst", "uid", "user", "cmd")
    listed = [{key: line[key] for key in keys} | {"t0": line["t"]} for line in starts]
    state_dir.mkdir(exist_ok=True)
    (state_dir / "state.json").write_text(
        json.dumps({"schema": 1, "last_tick": last_tick, "log_warned": 0, "open": listed})
    )
