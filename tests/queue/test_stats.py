import shutil
import time
from pathlib import Path

from gpuwho.queue import job_log

HOUR = 3600
UUID = "GPU-51300000-0000-4000-8000-000000000000"


def write_holds(server, *holds):
    (server.state_dir / "spool").mkdir(parents=True)
    keys = "label", "begin", "t", "wait_s", "gpus"
    job_log.append(str(server.state_dir), [{"ev": "hold"} | dict(zip(keys, hold, strict=True)) for hold in holds])


def test_a_row_a_day_with_holds_split_at_midnight(server):
    midnight = (time.time() // 86_400 - 1) * 86_400
    write_holds(
        server,
        ("old", midnight - 9 * 86_400, midnight - 8 * 86_400, 0, ["a"]),
        ("night", midnight - HOUR, midnight + HOUR, 60, ["a"]),
        *(("wide\x1b", midnight, midnight + HOUR, wait_s, ["b", "c"]) for wait_s in (1, 9)),
    )
    before, after = server.json("stats")["days"]
    keys = "held", "active", "busy", "holds", "wait_p50", "wait_p90", "wait_max"
    assert [before[key] for key in keys] == [HOUR, HOUR, 1, 1, 60, 60, 60]
    assert [after[key] for key in keys] == [5 * HOUR, HOUR, 5, 3, 1, 9, 9]
    assert " 5.0 " in server.output("stats")
    assert "wide\\x1b 80%, night 20%" in server.output("stats")
    assert [len(server.json("stats", "--days", days)["days"]) for days in (1, 2, 30)] == [0, 1, 3]


def test_status_gives_each_cards_past_hour(server):
    now = time.time()
    write_holds(server, ("a", now - 3 * HOUR, now - 2 * HOUR, 0, [UUID]), *[("b", now - 10, now - 9, 0, [UUID])] * 1800)
    (gpu,) = server.json("status")["gpus"]
    assert (gpu["usage"]["busy"], gpu["usage"]["labels"]) == (0.5, [{"label": "b", "held_s": 1800}])
    assert gpu["mem_total"] > gpu["mem_used"] == 0


def test_the_job_log_is_pruned_with_the_log(server):
    server.output("run", "--", "true")
    server.output("prune", "--all", "--yes")
    assert list((server.state_dir / "spool").iterdir()) == []


def test_the_stored_sample_opens(server):
    shutil.copytree(Path(__file__).with_name("formats") / "1", server.state_dir / "spool")
    found = server.json("stats", "--days", 3660)
    assert [(day["day"], day["held"]) for day in found["days"]] == [("2026-09-21", 7200)]
    assert [(job["label"], job["budget_s"]) for job in found["stopped"]] == [("probe", 3600)]
    assert server.json("stats", "--days", 3660, "--pace")["labels"][0]["gap_ms_max"] == 251


def test_the_demo(server):
    assert {job["state"] for job in server.json("demo", "status")["jobs"]} == {"running", "waiting", "parked"}
    assert len(server.json("demo", "stats")["days"]) >= 6
    assert not server.runtime_dir.exists()
