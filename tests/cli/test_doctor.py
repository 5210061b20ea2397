import json
import os

import pytest

from tests.support import logs
from tests.support.conditions import eventually


def findings(server):
    result = server.run("doctor", "--json")
    found = json.loads(result.stdout)["findings"]
    assert result.returncode == any(finding["level"] == "failure" for finding in found)
    assert all(finding["advice"] for finding in found if finding["level"] != "ok")
    return {
        (f["check"], f["level"]): f"{f['found']} {f['advice']}"
        for f in found
        if f["level"] != "ok" and f["check"] != "disk"
    }


@pytest.fixture
def healthy(server, proc):
    proc.add(2, name=b"kthreadd")
    server.play("gpu accounting=1")
    server.settings.write_text("queue.lanes = 2")
    server.output("run", "--", "true")
    collector = server.start("collect", "--follow", "--interval", "1h")
    eventually((server.state_dir / "state.json").exists)
    return collector


def test_a_healthy_server(server, healthy):
    assert findings(server) == {}
    assert "ok  " in server.run("doctor").stdout


def test_it_changes_nothing(server):
    server.play("gpu", traced=True)
    server.settings.write_text("queue.lanes = 2")
    before = {*server.folder.rglob("*"), server.trace}
    assert {("collector", "failure"), ("directories", "failure"), ("accounting", "warning")} <= findings(server).keys()
    assert ({*server.folder.rglob("*")}, server.calls("set_accounting")) == (before, 0)


@pytest.mark.parametrize(
    ("harm", "check", "level", "words"),
    [
        (lambda s: s.play("fault call=init code=18"), "driver", "failure", "reboot"),
        (lambda s: s.play("gpu accounting=1", "gpu", "fault gpu=1 code=15"), "driver", "failure", "GPU 1"),
        (lambda s: s.play("gpu accounting=1 persistence=0"), "persistence", "warning", "nvidia-persistenced"),
        (lambda s: s.play("gpu"), "accounting", "warning", "gpuwho setup"),
        (lambda s: s.settings.write_text("queue.lane = 2"), "settings", "failure", "queue.lanes"),
        (lambda s: s.settings.chmod(0o600), "settings", "warning", "chmod 644"),
        (lambda s: s.settings.write_text('queue.admin_group = "no-such"'), "settings", "warning", "no group"),
        (lambda s: s.settings.write_text('database.url = "mysql://a:b@c/d"'), "settings", "failure", "password"),
        (
            lambda s: logs.append(s.state_dir, logs.start(0)) or next(s.state_dir.glob("ev*")).chmod(0o666),
            "directories",
            "failure",
            "anyone",
        ),
        (lambda s: s.rules.write_text("uid:x"), "rules", "failure", "ignore.conf:1"),
        (lambda s: (s.runtime_dir / "queue").chmod(0o777), "directories", "failure", "chmod 1777"),
        (lambda s: (s.state_dir / "drains").chmod(0o777), "directories", "failure", "chmod 1777"),
        (lambda s: s.state_dir.chmod(0o777), "directories", "failure", "chmod 755"),
        (lambda s: (s.state_dir / "collect.lock").chmod(0o644), "directories", "failure", "chmod 600"),
        (lambda s: logs.write_state(s.state_dir, logs.T0), "collector", "failure", "d ago"),
        (lambda s: (s.state_dir / "state.json").write_text("{"), "collector", "failure", "corrupt"),
        (lambda s: (s.runtime_dir / "prompt").unlink(), "collector", "warning", "no resident"),
        (
            lambda s: (s.folder / "proc/mounts").write_text("p /proc proc rw,hidepid=2 0 0"),
            "hidepid",
            "warning",
            "gid=",
        ),
        (lambda s: os.unlink(s.folder / "proc/2/stat"), "pid namespace", "warning", "GPUWHO_PROC_ROOT"),
    ],
)
def test_each_fault_is_found_with_what_to_do(server, healthy, harm, check, level, words):
    harm(server)
    found = findings(server)
    assert (list(found), words in found[check, level]) == ([(check, level)], True)


def test_a_log_over_its_limit(server):
    logs.append(server.state_dir, *logs.job(logs.T0, 1))
    assert "gpuwho prune" in server.run("doctor", "--log-max-size", "10B").stdout
