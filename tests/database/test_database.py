import shutil
import socket
import subprocess
import threading
from fractions import Fraction

import pytest

from tests.support import logs
from tests.support.conditions import eventually
from tests.support.labs import HOSTILE, NOON, Lab, sources, use
from tests.support.programs import PASSWORD, free_port, program, running_database
from tests.support.server import GIB, finish


def push(server, url, lab=None):
    """How many rows it sent."""
    return int(
        server.output("push", "-v", "--db", url, "--state-dir", lab.path if lab else server.state_dir).split()[1]
    )


def rows(server, *names, flags=("--all",)):
    return server.json("report", "--bill", *flags, *sources(*names))["rows"]


def test_the_fixed_names_and_a_row_a_minute(server, mariadb, database_url):
    server.variables["TZ"] = "XXX+7"
    lab = Lab(server.state_dir, now=NOON + 30).run(100, [use(1, gib=2), use(2, gib=4, access="slurm")])
    query = """SELECT CAST(timestamp AS CHAR), username, hostname, vram_bytes, active_seconds, peak_bytes
        FROM gpu_user_history JOIN users USING (user_id) JOIN servers USING (server_id) ORDER BY 1"""
    assert push(server, database_url) == 3
    assert mariadb.ask(query) == [
        (f"2026-09-21 12:0{minute}:00", "alice", "atlas", seconds * 6 * GIB // 60, seconds, 6 * GIB)
        for minute, seconds in enumerate((30, 60, 10))
    ]
    lab.run(20, [use(1, gib=2), use(2, gib=4, access="slurm")])
    assert push(server, database_url) == 1
    assert [row[3:5] for row in mariadb.ask(query)] == [(3 * GIB, 30), (6 * GIB, 60), (3 * GIB, 30)]
    assert mariadb.ask("SELECT server_id, gpu_model FROM servers") == [
        (1, "NVIDIA H100 80GB HBM3, NVIDIA A100-SXM4-40GB")
    ]
    assert mariadb.ask("SELECT * FROM users") == [(1, "alice")]


@pytest.mark.parametrize("seed", range(3))
def test_the_bill_from_the_database_equals_the_bill_from_the_files(server, mariadb, database_url, seed):
    server.settings.write_text('billing.rates = [{ model = "A100", rate = 0.3 }, { from = 2026-10-01, rate = 0.07 }]')
    server.variables["TZ"] = ["UTC", "IST-5:30", "NPT-5:45"][seed]
    begin = 1_790_812_800 - 8 * 3600  # before October
    logs.append(server.state_dir, *logs.job(begin - 9000, 2, user="old"), *logs.job(begin - 7000, 1, 2, "old"))
    lab = Lab(server.state_dir, now=begin)
    for spell in range(6):
        lab.bustle(10 * seed + spell, 12, HOSTILE)
        lab.step_clock([0, -1000, 0, 300, -45, 0][spell])
        push(server, database_url)
    for flags in (["--all"], ["--in", "2026-10"], ["--since", f"@{begin - 4000}", "--until", f"@{begin + 12_345}"]):
        assert rows(server, database_url, flags=flags) == rows(server, server.state_dir, flags=flags)
    found = rows(server, server.state_dir)
    assert (rows(server, database_url, server.state_dir), {row["user"] for row in found}) == (found, {"old", *HOSTILE})
    ((total,),) = mariadb.ask("SELECT SUM(vram_bytes) FROM gpu_user_history")
    assert float(Fraction(total) / 2**30 / 60) == pytest.approx(sum(row["gib_hours"] or 0 for row in found), abs=1e-4)
    notes = [
        server.json("report", "--bill", "--until", f"@{int(lab.now) - 60}", *sources(name))["notes"]
        for name in (database_url, lab.path)
    ]
    assert notes[0] == notes[1]


def test_many_servers_in_different_zones_at_once_and_twice_each(server, mariadb, database_url):
    labs = [Lab(server.folder / f"lab{n}", f"node{n}").bustle(n, 25) for n in range(4)]
    pushes = [
        server.start("push", "--db", database_url, "--state-dir", lab.path, env=server.env | {"TZ": f"XXX{n * 5 - 9}"})
        for n, lab in [*enumerate(labs)] * 2
    ]
    assert [finish(each).stderr for each in pushes] == [""] * 8
    assert rows(server, database_url) == rows(server, *(lab.path for lab in labs))
    assert mariadb.ask("SELECT (SELECT COUNT(*) FROM users), (SELECT COUNT(*) FROM servers)") == [(3, 4)]


@pytest.mark.parametrize("how", ["killed", "dropped"])
def test_a_push_that_is_cut_off_loses_nothing(server, mariadb, database_url, how):
    lab = Lab(server.state_dir).run(60, [use(1)])
    push(server, database_url)
    lab.run(4 * 86_400, [use(1), use(2, "bo")], [use(3, "cy")], step_s=120)
    # The last transaction will wait on the second of these rows, with the earlier ones done.
    insert = "INSERT INTO gpu_user_hours VALUES (%s, 1, 1, 1, 'shell', 0, 0, 0, 0, 0)"
    mariadb.ask(insert, "2026-09-25 10:00")
    mariadb.ask("BEGIN")
    mariadb.ask(insert, "2026-09-25 11:00")
    pushing = server.start("push", "--db", database_url)
    waiting = """SELECT id FROM information_schema.processlist
        WHERE user = 'lab' AND info LIKE 'DELETE FROM gpu_user_hours%>= ''2026-09-25%'"""
    ((connection,),) = eventually(lambda: mariadb.ask(waiting))
    if how == "killed":
        pushing.kill()
    else:
        mariadb.ask(f"KILL {connection}")
    result = finish(pushing)
    mariadb.ask("ROLLBACK")
    assert how == "killed" or (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "incomplete" in " ".join(server.json("report", "--bill", "--all", "--source", database_url)["notes"])
    assert 0 < push(server, database_url) < 3 * 1440
    assert "incomplete" not in server.output("report", "--bill", "--all", "--source", database_url)
    assert rows(server, database_url) == rows(server, server.state_dir)


def test_an_owner_found_late_takes_the_minutes_with_them(server, database_url):
    lab = Lab(server.state_dir).run(7200, [use(1, "61001")])
    push(server, database_url)
    lab.run(60, [use(1, "alice")]).run(60)
    push(server, database_url)
    assert [row["user"] for row in rows(server, database_url)] == ["alice"]


def test_neither_a_prune_nor_an_old_copy_takes_anything_from_the_database(server, database_url):
    lab = Lab(server.state_dir, now=1_790_812_800 - 3600).run(5430, [use(1)])
    shutil.copytree(lab.path, server.folder / "copy")
    lab.run(1770, [use(1)]).run(60)
    push(server, database_url)
    whole = rows(server, lab.path)
    assert server.output("push", "-v", "--db", database_url, "--state-dir", server.folder / "copy") == "sent 0 rows\n"
    server.output("prune", "--older-than", "2026-10-01", "--yes")
    assert (push(server, database_url), rows(server, lab.path)[0]["gib_hours"]) == (0, 10)
    assert rows(server, database_url) == rows(server, lab.path, database_url) == whole
    server.output("prune", "--all", "--yes")
    lab.run(3600, [use(2)])
    assert rows(server, lab.path, database_url)[0]["hours"] == 3
    push(server, database_url)
    assert rows(server, database_url)[0]["hours"] == 3


def test_a_clone_is_refused(server, database_url):
    lab = Lab(server.state_dir).run(60, [use(1)])
    push(server, database_url)
    described = lab.path / "server.json"
    described.write_text(described.read_text().replace('"atlas"', '"clone"').replace("GPU-", "GPU-other-"))
    assert "identity of atlas" in server.error("push", "--db", database_url)


def test_the_password_comes_from_a_file_too_and_is_never_printed(server, database_url):
    Lab(server.state_dir).run(60, [use(1)])
    server.variables["GPUWHO_DB_PASSWORD"] = "wrong-secret"
    complaint = server.error("push", "--db", database_url)
    assert ("Access denied" in complaint, "secret" in complaint) == (True, False)
    del server.variables["GPUWHO_DB_PASSWORD"]
    (server.folder / "password").write_bytes(b"\xef\xbb\xbf" + PASSWORD.encode() + b"\r\n")
    server.settings.write_text(f'[database]\nurl = "{database_url}"\npassword_file = "{server.folder}/password"')
    assert server.output("push") == ""


def test_mistakes_are_one_line_without_the_password(server, mariadb, database_url):
    Lab(server.state_dir).run(60, [use(1)])
    for url, complaint in {
        "mysql://lab:hunter2@127.0.0.1/x": "GPUWHO_DB_PASSWORD",
        "mysql://lab:hunter2/x@127.0.0.1/x": "bad host or port",
        "postgres://lab@127.0.0.1/x": "no database URL",
        "lab:hunter2@127.0.0.1": "no database URL",
        "mysql://lab@127.0.0.1": "no database URL",
        f"mysql://lab@127.0.0.1:{free_port()}/x": "refused",
        f"{database_url}?password=hunter2": "unknown option",
        f"{database_url}?tls=verify": "SSL",
        f"{database_url}?tls-ca=/nowhere": "tls-ca",
        f"{database_url}x": "denied",
    }.items():
        said = server.error("push", "--db", url)
        assert (complaint in said, "hunter2" in said) == (True, False), said
    assert "holds no history" in server.error("report", "--bill", "--source", database_url)
    assert "add --bill" in server.error("report", "--source", database_url)
    mariadb.ask("CREATE TABLE users (name TEXT)")
    assert "not gpuwho's" in server.error("push", "--db", database_url)
    mariadb.ask("DROP TABLE users")
    push(server, database_url)
    mariadb.ask("INSERT INTO gpuwho_schema VALUES (99)")
    for words in (["push", "--db"], ["report", "--bill", "--source"]):
        assert "needs a newer gpuwho" in server.error(*words, database_url)


@pytest.mark.parametrize("greeting", [b"", b"HTTP/1.1 400 Bad Request\r\n\r\n", b"\x02\0\0\0\x0a5"])
def test_something_else_on_the_port(server, greeting):
    server.state_dir.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def answer():
            with listener.accept()[0] as peer:
                peer.sendall(greeting)

        threading.Thread(target=answer).start()
        assert "the database x at" in server.error("push", "--db", f"mysql://a@127.0.0.1:{listener.getsockname()[1]}/x")


def test_tls_and_catching_up_after_an_outage(server, tmp_path):
    for name in ("ours", "other"):
        request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=db -addext subjectAltName=IP:127.0.0.1"
        files = ["-keyout", tmp_path / f"{name}.key", "-out", tmp_path / f"{name}.pem"]
        subprocess.run([program("openssl"), *request.split(), *files], check=True, capture_output=True)
    server.variables["GPUWHO_DB_PASSWORD"] = PASSWORD
    lab = Lab(server.state_dir).run(60, [use(1)])
    with running_database(f"--ssl-cert={tmp_path}/ours.pem", f"--ssl-key={tmp_path}/ours.key") as database:
        url = database.new_database()
        database.ask("ALTER USER lab@'127.0.0.1' REQUIRE SSL")
        assert "denied" in server.error("push", "--db", f"{url}?tls=off")
        assert "certificate" in server.error("push", "--db", f"{url}?tls-ca={tmp_path}/other.pem")
        url += f"?tls-ca={tmp_path}/ours.pem"
        assert push(server, url) == 1
        database.stop()
        lab.run(600, [use(1)])
        assert "refused" in server.error("push", "--db", url)
        database.start()
        assert (push(server, url), rows(server, url)) == (10, rows(server, lab.path))
