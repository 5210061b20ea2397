"""Holds the history, and the bill on stdin, to the times that the jobs of upgrade.sh noted themselves."""

import json
import pwd
import sys
from collections import Counter
from itertools import pairwise
from pathlib import Path

GIB = 60
TICK_S = 5
# An emulated machine is slow to tick, and to stop a job.
SLACK_S = 5


def lines(kind):
    logs = sorted(Path("/var/lib/gpuwho").glob(f"{kind}-*.jsonl"))
    return [json.loads(line) for log in logs for line in log.read_text().splitlines()]


events, usage = lines("events"), lines("usage")
minutes = [line for line in usage if line["ev"] == "minute"]
gaps = [(line["since"], line["t"]) for line in usage if line["ev"] == "gap"]
print("gaps, in seconds:", [round(end - since) for since, end in gaps])
spans = sorted((line["t"] + line["from"], line["t"] + line["to"]) for line in minutes)
assert all(earlier[1] <= later[0] + 0.01 for earlier, later in pairwise(spans)), f"recorded twice: {spans}"
covered = sorted(spans + gaps)
assert all(later[0] <= earlier[1] + 1 for earlier, later in pairwise(covered)), f"neither recorded nor a gap: {covered}"

held_s = Counter()
for line in minutes:
    for name, seconds in zip(line["id"], line["held_s"], strict=True):
        held_s[name] += seconds

jobs, owed_s = sorted(Path("jobs").glob("*.began")), Counter()
assert len(events) == 2 * len(jobs), events
for job in jobs:
    pid, began = map(int, job.read_text().split())
    ended = int(job.with_suffix(".ended").read_text())
    start, end = (event for event in events if event["pid"] == pid)
    assert (start["ev"], end["ev"], end["uid"]) == ("start", "end", job.stat().st_uid), (start, end)
    observed_s = ended - began - sum(max(0, min(ended, until) - max(began, since)) for since, until in gaps)
    print(f"{job.stem}: ran {ended - began} s, {observed_s:.0f} s outside gaps, recorded {held_s[end['id']]:.1f} s")
    # Memory is recorded from the first tick that saw the job to the last.
    assert observed_s - 2 * TICK_S - SLACK_S <= held_s[end["id"]] <= observed_s + SLACK_S
    owed_s[pwd.getpwuid(end["uid"]).pw_name] += held_s[end["id"]]

billed_s = Counter()
for row in json.load(sys.stdin)["rows"]:
    billed_s[row["user"]] += row["gib_hours"] * 3600 / GIB
assert billed_s.keys() == owed_s.keys(), billed_s
assert all(abs(billed_s[user] - owed_s[user]) <= 1 for user in owed_s), (billed_s, owed_s)
