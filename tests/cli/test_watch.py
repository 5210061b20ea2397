import json
import signal

import pytest

from tests.support.conditions import eventually
from tests.support.server import finish, holds


def test_json_streams_a_line_a_tick_and_outlives_a_driver_fault(server):
    watcher = server.start("--watch", "0.01", "--json")
    assert json.loads(watcher.stdout.readline())["gpus"][0]["util"] == 0
    server.play("gpu", "fault call=count code=9")
    assert "not loaded" in watcher.stderr.readline()
    server.play("gpu util=42")
    eventually(lambda: json.loads(watcher.stdout.readline())["gpus"][0]["util"] == 42)


def test_it_ends_when_its_reader_does_without_waiting_for_a_tick(server):
    watcher = server.start("--json", "--watch", "1h")
    watcher.stdout.readline()
    watcher.stdout.close()
    assert (watcher.wait(60), watcher.stderr.read()) == (0, "")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGQUIT])
def test_the_screen_is_redrawn_in_place_and_restored(server, screen, stop):
    job = server.job()
    server.play("gpu", holds(job), holds(server.job("second")))
    watcher = server.start("--watch", "0.01", **screen.attach())
    screen.await_text("second 600")
    server.play("gpu")
    screen.await_text("(idle)")
    eventually(lambda: screen.text().split("\n")[1:] == ["GPU 0  H100 80GB HBM3  0.0/79.6 GiB    0%  free", "  (idle)"])
    watcher.send_signal(stop)
    assert finish(watcher).returncode == 0
    eventually(lambda: (screen.text(), screen.raw.endswith(b"\x1b[?25h\x1b[?1049l"))[1])
    assert b"\x1b[2J" not in screen.raw


def test_a_resize_redraws_at_once_and_what_does_not_fit_is_counted(server, screen):
    server.play(*["gpu"] * 8)
    server.start("--watch", "1h", **screen.attach())
    screen.await_text("GPU 7")
    screen.resize(30, 6)
    assert screen.await_text("(11 more lines)").split("\n")[1] == "GPU 0  0.0/79.6 GiB    0%  fr…"


def test_a_driver_that_fails_from_the_start_is_an_error(server):
    server.play("gpu", "fault call=init code=9")
    assert "not loaded" in server.error("--watch")


def test_processes_go_before_cards_and_q_quits(server, queue, screen):
    job = server.job()
    server.play(*["gpu"] * 8, *[f"process gpu={n % 6} pid={job.pid + n} mem=1G" for n in range(24)])
    queue.waiting("-g", 0)
    watcher = server.start("--watch", **screen.attach())
    text = screen.await_text("1 job is waiting")
    assert (text.count("GPU "), text.count("free")) == (8, 2)
    screen.type("q")
    assert watcher.wait(60) == 0
