import statistics
import time
from datetime import date

import pytest

from bench import histories, measuring
from gpuwho.database.layout import BASICS, DETAILS
from gpuwho.devices import Device
from gpuwho.history.query import periods
from gpuwho.history.store.server_file import Server, save_server
from tests.support.programs import Serving

QUARTER_S = 92 * 86_400


def busy_server(state_dir, span_s, number=0):
    histories.write_busy_server(state_dir, span_s, time.time())
    devices = [Device(uuid, gpu, "NVIDIA H100 80GB HBM3") for gpu, uuid in enumerate(histories.UUIDS)]
    save_server(
        str(state_dir), Server(f"{number:032}", f"node{number}", devices={device.id: device for device in devices})
    )


@pytest.fixture(autouse=True)
def in_the_bare_venv(server, bare):
    server.command = bare.gpuwho


def test_push_and_the_board_of_ten_servers(server, bare, mariadb, database_url, visit, figure):
    def push(name):
        return measuring.time_and_peak(
            server, bare.gpuwho, "push", "--db", database_url, "--state-dir", server.folder / name
        )

    def row_count():
        return mariadb.ask("SELECT COUNT(*) FROM gpu_user_history")[0][0]

    busy_server(server.folder / "long", QUARTER_S)
    spent_s, peak_mb = push("long")
    figure(f"push, catching up {row_count():,} rows", row_count() / spent_s, "/s", at_least=20_000)
    figure("  peak memory", peak_mb, "MB")
    figure("  again, with nothing new", push("long")[0], "s")

    # The other nine are copies, with other users, as pushing each would take minutes.
    mariadb.ask("SET SESSION unique_checks = 0")
    for n in range(2, 11):
        mariadb.ask(f"INSERT INTO servers (server_id, identity, hostname) VALUES ({n}, '{n:032}', 'node{n}')")
        for table in ("gpus", "push_progress", *BASICS.values(), *DETAILS.values()):
            changes = {"server_id": str(n), "gpu_id": f"gpu_id + {8 * n}", "user_id": f"(user_id + {n}) % 30 + 1"}
            columns = ", ".join(changes.get(name, f"`{name}`") for name, *_ in mariadb.ask(f"DESCRIBE {table}"))
            mariadb.ask(f"INSERT INTO {table} SELECT {columns} FROM {table} WHERE server_id = 1")
    page_path, today = server.folder / "board.html", date.today()
    days = (time.time() - periods.window(time.time(), "quarter")[0]) / 86_400
    make = measuring.launcher(server, bare.gpuwho, "board", "--source", database_url, "-o", page_path)
    figure(
        f"board from {row_count():,} rows, {days:.0f} days into the quarter of {today}",
        statistics.median(measuring.timed_ms(make) for _ in range(5)) / 1e3,
        "s",
        at_most=2,
    )
    plain_settings = server.settings.read_text()
    server.settings.write_text(histories.lab_settings(time.time()))
    spent_s = statistics.median(measuring.timed_ms(make) for _ in range(5)) / 1e3
    figure("  with groups and all three rates", spent_s, "s", at_most=2)
    server.settings.write_text(plain_settings)
    server.variables["TZ"] = "IST-5:30"
    make = measuring.launcher(server, bare.gpuwho, "board", "--source", database_url, "-o", page_path)
    figure(
        "  in a zone whose midnight cuts an hour",
        statistics.median(measuring.timed_ms(make) for _ in range(5)) / 1e3,
        "s",
        at_most=2,
    )

    page = visit(page_path)
    painted = "new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"
    figure("  the page, drawn", page.evaluate(painted) / 1e3, "s", at_most=2)
    change = f"""async (name) => {{
        const began = performance.now();
        document.querySelector(`[data-range=${{name}}]`).click();
        return await {painted} - began;
    }}"""
    spent = [page.evaluate(change, name) for name in ("today", "quarter") * 5]
    figure("  a change of range to the quarter", statistics.median(spent[1::2]), "ms", at_most=200)

    busy_server(server.folder / "short", QUARTER_S // 10, 99)
    figure("push's peak memory for a tenth of the rows", push("short")[1], "MB")


@pytest.mark.parametrize("days", [1, 365])
def test_metrics(server, figure, days):
    busy_server(server.state_dir, days * 86_400)
    server.play(*["gpu util=90"] * 8, *(f"process gpu={n % 8} pid={server.job().pid} mem=1G" for n in range(64)))
    server.output("collect")
    serving = Serving(server)
    spent = [measuring.timed_ms(lambda: serving.get("/metrics")) for _ in range(200)]
    figure(f"/metrics, 8 GPUs x 8 processes, {days} days of history", statistics.median(spent), "ms", at_most=20)
