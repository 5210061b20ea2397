import base64
import contextlib
import json
import socket
import subprocess
import urllib.parse

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.conditions import eventually
from tests.support.labs import Lab, use
from tests.support.programs import Serving, fetch, free_port, program
from tests.support.server import GIB, holds

TOKEN = "0123456789abcdef"


@pytest.fixture
def lab(server):
    return Lab(server.state_dir).run(3600, [use(1), use(2, "=1+1")])


def samples(text, name):
    found = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return {
        tuple(v for k, v in sorted(s.labels.items()) if k not in ("model", "uuid")): s.value
        for s in found
        if s.name == f"gpuwho_{name}"
    }


def test_the_routes_give_the_commands_bill(server, lab):
    serving = Serving(server, "--rate", "2")
    flags = ["report", "--bill", "--in", "2026-09", "--rate", "2"]
    assert serving.get("/api/bill.csv?in=2026-09") == (200, server.output(*flags, "--csv"))
    assert json.loads(serving.get("/api/bill?in=2026-09")[1]) == server.json(*flags)
    assert serving.get("/", "HEAD") == (200, "")
    serving.process.terminate()
    assert serving.process.wait(30) == 0


def test_requests_are_bounded_and_read_only(server, lab):
    serving = Serving(server)
    for path in ("since=@0", "range=all", "in=x", "since=%ff", "source=/etc", "since=now&until=1d"):
        assert serving.get(f"/api/bill?{path}")[0] == 400
    assert [serving.get("/", method)[0] for method in ("POST", "DELETE")] == [405, 405]
    assert serving.get("/../state/state.json")[0] == 404
    assert serving.get("/", "POST", **{"Content-Length": "9999999"})[0] == 413
    assert serving.get("/", Cookie="x" * 17_000)[0] == 431


def test_the_host_header_is_checked(server, lab):
    serving = Serving(server, "--allow-host", "GPUs.example")
    hosts = {
        "localhost:1": 200,
        "gpus.example": 200,
        "[::1]:80": 200,
        "evil.example": 403,
        "localhost.evil.example": 403,
    }
    hosts |= {"": 403, "[": 403, "evil@localhost": 403, "192.0.2.1": 403}
    assert {host: serving.get("/metrics", Host=host)[0] for host in hosts} == hosts


def test_a_token_is_demanded_off_loopback_and_then_on_every_route(server, lab):
    assert "needs a token" in server.error("serve", "--host", "0.0.0.0", "--port", 0)
    (server.folder / "token").write_text("short\n")
    assert "at least 16" in server.error("serve", "--token-file", server.folder / "token")
    (server.folder / "token").write_text(TOKEN + "\r\n")
    serving = Serving(server, "--token-file", server.folder / "token")
    basic = "Basic " + base64.b64encode(f"me:{TOKEN}".encode()).decode()
    offers = {"": 401, "Bearer wrong": 401, "Basic !": 401, "Bearer \xe9": 401, f"Bearer {TOKEN}": 200, basic: 200}
    for path in ("/", "/metrics", "/api/bill", "/api/snapshot", "/board.json"):
        assert {offer: serving.get(path, Authorization=offer)[0] for offer in offers} == offers
    assert "cannot listen" in server.error("serve", "--port", serving.port)


def test_slow_clients_hold_nobody_up(server, lab):
    serving = Serving(server)
    with contextlib.ExitStack() as stack:
        for number in range(150):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", serving.port)))
            # Some never finish asking, and the others never read their answer.
            client.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n" + b"\r\n" * (number % 10 == 0))
        assert serving.get("/metrics")[0] == 200
        eventually(lambda: serving.get("/")[0] == 200)


def test_a_source_that_goes_away_is_an_error_and_not_the_end(server, lab):
    assert "does not exist" in server.error("serve", "--port", 0, "--source", server.folder / "none")
    serving = Serving(server)
    lab.path.rename(server.folder / "away")
    assert (serving.get("/api/bill")[0], serving.get("/metrics")[0]) == (503, 200)
    (server.folder / "away").rename(lab.path)
    assert serving.get("/api/bill")[0] == 200


def test_the_metrics(server, queue, proc):
    queue.running("-g", 0)
    queue.waiting("-g", 0, "--class", "bench")
    for pid in (5_000_001, 5_000_002):
        proc.add(pid, uid=61_001, argv=[b"secret-command"])
    lines = ["process gpu=1 pid=5000001 mem=3G", "process gpu=1 pid=5000002 mem=1G", "fault gpu=2 code=15"]
    server.play("gpu", 'gpu util=40 name="a \\ b"', "gpu", *lines)
    text = server.output("metrics")
    assert [key for key, value in samples(text, "gpu_state").items() if value] == [
        ("0", "busy"),
        ("1", "busy"),
        ("2", "unknown"),
    ]
    assert samples(text, "gpu_utilization_ratio") == {("0",): 0, ("1",): 0.4}
    assert (samples(text, "user_memory_bytes"), samples(text, "user_gpus")) == (
        {("1", "61001"): 4 * GIB},
        {("61001",): 1},
    )
    assert [key for key, value in samples(text, "queue_jobs").items() if value] == [
        ("normal", "running"),
        ("bench", "waiting"),
    ]
    assert (samples(text, "collector_age_seconds"), "secret" in text, "5000001" in text) == ({}, False, False)

    server.output("collect")
    server.play("fault call=init code=9")
    target = server.folder / "gpuwho.prom"
    assert server.output("metrics", "--output", target, umask=0o077) == ""
    assert (samples(target.read_text(), "driver_up"), target.stat().st_mode & 0o777) == ({(): 0}, 0o644)
    assert samples(target.read_text(), "collector_age_seconds")[()] < 100
    assert "No such file" in server.error("metrics", "-o", server.folder / "none/x.prom")


def test_promtool_accepts_them_and_prometheus_scrapes_them(server, lab):
    server.play("gpu", holds(server.job(), mem="7G"))
    server.start("collect", "--follow")
    eventually((server.runtime_dir / "snapshot.json").exists)
    checked = subprocess.run(
        [program("promtool"), "check", "metrics"],
        input=server.output("metrics"),
        text=True,
        capture_output=True,
        check=False,
    )
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")

    # With a collector, it needs no driver of its own.
    server.variables |= {"GPUWHO_TOKEN": TOKEN, "LD_LIBRARY_PATH": ""}
    job = {"job_name": "gpuwho", "scrape_interval": "200ms", "authorization": {"credentials": TOKEN}}
    job["static_configs"] = [{"targets": [f"127.0.0.1:{Serving(server).port}"]}]
    (server.folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    port = free_port()
    flags = f"--config.file={server.folder}/prometheus.yml --storage.tsdb.path={server.folder}/tsdb"
    server.spawn(
        program("prometheus"), *flags.split(), f"--web.listen-address=127.0.0.1:{port}", stderr=subprocess.DEVNULL
    )

    def scraped():
        with contextlib.suppress(OSError, ValueError):
            reply = fetch(port, "/api/v1/query?query=" + urllib.parse.quote("sum(gpuwho_user_memory_bytes)"))[1]
            return json.loads(reply)["data"]["result"]

    assert float(eventually(scraped, timeout_s=90)[0]["value"][1]) == 7 * GIB


def test_the_snapshot_route_is_the_commands_and_is_never_stale(server, lab):
    server.play("gpu", "gpu", holds(server.job()))
    serving = Serving(server)
    found = json.loads(serving.get("/api/snapshot")[1])
    assert (found.keys(), [gpu["state"] for gpu in found["gpus"]]) == (server.json().keys(), ["busy", "free"])
    server.play("gpu", "fault call=count code=9")
    assert serving.get("/api/snapshot")[0] >= 500
