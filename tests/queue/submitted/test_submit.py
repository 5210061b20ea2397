"""One submitted job: where and as whom it runs, what it leaves, and what is refused."""

import json
import os
import pty
import resource
import signal
import stat
import subprocess
from pathlib import Path

import pytest

from gpuwho.queue.submitted.logout import kills_at_logout
from tests.support.conditions import eventually
from tests.support.queueing import as_user
from tests.support.server import finish
from tests.support.submitting import HELD, NOTE

ANA, BO = 61_001, 61_002


def test_it_returns_at_once_and_runs_later_as_it_was_submitted(server, queue, desk):
    holder = queue.running()
    env = server.env | {"SECRET": os.fsdecode(b"a\tb\n\xff")}
    script = (
        'pwd; umask; printf "%s|" "$SECRET" "$0" "$GPUWHO_JOB_ID" "${GPUWHO_TASK-none}"; cat; echo oops >&2; exit 3'
    )
    job_id = desk.submit("--name", "fit", script=script, mark="{i} x", env=env, umask=0o027)
    (row,) = desk.waiting()
    assert (row["id"], row["name"], row["place"], row["tasks"], row["sweep"]) == (job_id, "fit", 1, 1, None)
    assert "is waiting" in server.run("logs", job_id).stderr
    holder.finish()
    assert desk.wait(job_id) == 1
    done = desk.done()[job_id]
    expected = f"{desk.folder}\n0027\na\tb\n".encode() + b"\xff" + f"|{{i}} x|{job_id}|none|oops\n".encode()
    assert Path(done["log"]).read_bytes() == server.run("logs", "fit", text=False).stdout == expected
    assert (done["exit"], done["result"], done["name"], done["attempts"]) == (3, "exited", "fit", 1)
    assert done["log"] == f"{server.folder}/home/gpuwho/{os.uname().nodename}/{job_id}.log"
    eventually(lambda: not server.detached())


def test_it_survives_the_terminal_and_inherits_nothing_else(server, queue, desk):
    holder, (terminal, tty), (reading_end, writing_end) = queue.running(), pty.openpty(), os.pipe()
    job = 'grep "^Sig[BI]" /proc/self/status; ls /proc/$$/fd; tty'
    line = f"trap '' INT; {server.command} submit -- sh -c '{job}' >id; echo submitted; read -r _"
    shell = server.spawn(
        "setsid", "-c", "bash", "-c", line, stdin=tty, stdout=tty, stderr=tty, cwd=desk.folder, pass_fds=[writing_end]
    )
    os.close(tty), os.close(writing_end)
    eventually(lambda: b"submitted\r" in os.read(terminal, 999))
    os.close(terminal)
    assert (shell.wait(), os.read(reading_end, 1)) == (-signal.SIGHUP, b"")
    os.close(reading_end)
    holder.finish()
    desk.wait(job_id := (desk.folder / "id").read_text().strip())
    blocked, ignored, *descriptors, no_tty = server.output("logs", job_id).splitlines()
    assert (int(blocked.split()[1], 16), int(ignored.split()[1], 16) & 0x7FFFFFFF) == (0, 0)
    assert (descriptors[:3], len(descriptors), no_tty) == (["0", "1", "2"], 4, "not a tty")


def test_only_its_owner_runs_it_or_reads_its_environment_and_log(server, shared_queue, desk):
    holder, keywords = shared_queue.running(), desk.keywords(ANA) | {"umask": 0}
    keywords["env"]["TOKEN"] = "hunter2"
    (shared_log := desk.folder / "old.log").write_text("before\n")
    os.chown(shared_log, ANA, ANA)
    ids = [desk.submit(*flags, script='id -u; echo "$TOKEN"', **keywords) for flags in ([], ["--log", "old.log"])]
    assert {os.stat(f"/proc/{pid}").st_uid for pid in server.detached()} == {ANA}
    for command in (["cancel", ids[0]], ["logs", ids[0]], ["rerun", ids[0]]):
        assert "another user's" in server.error(*command, **as_user(BO))
    holder.finish()
    assert desk.wait(*ids) == 0
    assert "another user's" in server.error("rerun", ids[0])
    assert server.output("logs", ids[1], **keywords) == f"before\n{ANA}\nhunter2\n"
    search = ["grep", "-rlsD", "skip", "hunter2", server.folder]
    found = [
        subprocess.run(search, capture_output=True, check=False, **as_user(uid)).stdout.split() for uid in (BO, ANA)
    ]
    assert list(map(len, found)) == [0, 4]
    assert (list(desk.done("--me", **as_user(ANA))), desk.done("--me", **as_user(BO))) == (ids, {})
    assert {*ids} < {*desk.done(**as_user(BO))}


def test_a_log_that_another_user_could_read_is_refused(server, shared_queue, desk):
    (planted := desk.folder / "planted").touch()
    planted.chmod(0o666)
    assert "its log cannot be written" in server.error("submit", "--log", planted, "true", **desk.keywords(ANA))


@pytest.mark.parametrize(
    ("flag", "names"),
    [("all.log", ["all.log"]), ("out/{i}.txt", ["out/1.txt", "out/2.txt"]), ("out/", ["out/ID_1.log", "out/ID_2.log"])],
)
def test_where_logs_go(server, desk, flag, names):
    desk.wait(job_id := desk.submit("--array", "1-2", "--log", flag, script="echo {i}"))
    paths = [desk.folder / name.replace("ID", job_id) for name in names]
    assert "".join(path.read_text() for path in paths) == "1\n2\n"
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o600}
    headed = f"==> {job_id}_1 <==\n1\n==> {job_id}_2 <==\n2\n"
    assert server.output("logs", job_id) == (headed if names[1:] else "1\n2\n")


def test_logs_are_followed_from_before_the_start_to_the_end(server, queue, desk):
    holder = queue.running()
    follower = server.start("logs", "-f", desk.submit(script=f"echo first; ({HELD}); echo last"))
    holder.finish()
    assert follower.stdout.readline() == "first\n"
    desk.let_go()
    assert (follower.stdout.read(), follower.wait()) == ("last\n", 0)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "needs a command"),
        (["no-such-program"], "command not found"),
        (["--gpus", 2, "true"], "can never fit"),
        (["--name", "", "true"], "printable text"),
        (["--after", "0123", "true"], "no job '0123'"),
        (["--log", "gate", "true"], "log cannot be written"),
        (["--log", "ran/x", "true"], "log cannot be written"),
        (["--at-once", 2, "true"], "go with --array"),
        (["--array", "1-2", "--job", "x", "true"], "put {i} in --job"),
        (["--array", "1", "--each-line", "ran", "true"], "not allowed with"),
        (["--each-line", "ran", "true"], "has 0 lines"),
        (["--retries", 101, "true"], "the most is 100"),
        (["--webhook", "example", "true"], "needs a URL"),
        (["--notify", "nonsense://secret", "true"], "this nonsense:// is none"),
        (["--notify-on", "end", "true"], "goes with"),
    ],
)
def test_what_is_refused_leaves_nothing(server, desk, words, message):
    assert message in server.error("submit", *words, cwd=desk.folder, code=127 if "not found" in message else 1)
    assert (desk.stored(), server.detached()) == ([], [])


@pytest.mark.parametrize("size", [0, 100, 2000, 60_000])
def test_a_full_disk_refuses_it_whole(server, desk, size):
    """Each size is enough for one more of its files."""
    array = ",".join(map(str, range(0, 40_000, 2)))
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)), "cwd": desk.folder}
    env = server.env | {"PADDING": "x" * 3000}
    assert "nothing was submitted" in server.error("submit", "--array", array, "sh", "-c", NOTE, env=env, **limit)
    assert (desk.stored(), server.detached(), server.json("status")["jobs"]) == ([], [], [])


@pytest.mark.parametrize("gone", ["folder", "program", "log"])
def test_what_has_gone_by_its_turn_fails_it_with_the_cause(server, queue, desk, gone):
    holder, paths = queue.running(), {name: desk.folder / name for name in ("folder", "program", "log")}
    paths["folder"].mkdir(), paths["program"].symlink_to("/bin/true")
    job_id = server.output("submit", "--log", paths["log"], paths["program"], cwd=paths["folder"]).strip()
    {"folder": Path.rmdir, "program": Path.unlink, "log": Path.mkdir}[gone](paths[gone])
    holder.finish()
    assert desk.wait(job_id) == 1
    done = desk.done()[job_id]
    assert str(paths[gone]) in (done["why"] or server.output("logs", job_id))
    assert done["exit"] == (127 if gone == "program" else 124)


def test_relative_places_still_hold_in_the_background(server, desk):
    env = server.env | {"GPUWHO_RUNTIME_DIR": "../run", "GPUWHO_STATE_DIR": "../state"}
    assert desk.wait(desk.submit(env=env)) == 0


def test_a_script_that_kills_its_group_ends_only_itself(desk):
    desk.wait(job_id := desk.submit("--array", "1-2", script="test {i} = 2 || kill 0"))
    assert [(job["exit"], job["signal"]) for job in desk.done().values()] == [(143, 15), (0, None)]
    assert list(desk.done("--failed")) == [f"{job_id}_1"]


def test_its_survivors_keep_the_lane_and_it_is_done_after_them(server, desk):
    ids = desk.submit(script=f"({HELD}) &", mark="a"), desk.submit(mark="b")
    eventually(lambda: "left processes running" in server.output("logs", ids[0]))
    assert (desk.ran(), desk.done()) == (["a"], {})
    desk.let_go()
    assert (desk.wait(*ids), desk.ran()) == (0, ["a", "b"])


def test_a_job_that_submits_the_next_is_not_kept_alive_by_it(server, desk):
    result = server.run("run", "--", server.command, "submit", "sh", "-c", NOTE, "next", cwd=desk.folder)
    assert (result.stderr, desk.wait(result.stdout.strip()), desk.ran()) == ("", 0, ["next"])


def test_the_flags_of_run_apply(server, queue, desk):
    server.play("gpu", "gpu")
    job_id = desk.submit("-g", 1, "--indices", "--as", "team", "--job", "w", script="echo $CUDA_VISIBLE_DEVICES")
    assert (desk.wait(job_id), desk.done()[job_id]["label"]) == (0, "team")
    assert server.output("logs", job_id).startswith("1\n")
    assert server.json("job", "show", "w")["state"] == "closed"
    queue.running("-g", 0)
    assert desk.wait(late := desk.submit("-g", 0, "--timeout", 0.2, "--array", "1-3")) == 1
    assert desk.done()[f"{late}_3"]["why"].startswith("timed out after 0.2 s: every lane is held")


def test_results_and_default_logs_are_kept_for_so_long(server, queue, desk):
    old = [desk.submit(*flags) for flags in ([], ["--array", "1-2"], ["--log", "mine.log"])]
    desk.wait(*old)
    eventually(lambda: not server.detached())
    for journal in server.state_dir.glob("spool/*/*.journal"):
        os.utime(journal, (0, 0))
    assert (desk.done(), "no job" in server.error("logs", old[0])) == ({}, True)
    new = desk.submit()
    eventually(lambda: desk.stored() == [f"{new}.journal", f"{new}.request"])
    assert [path.name for path in server.folder.glob("home/gpuwho/*/*")] == [f"{new}.log"]
    assert (desk.folder / "mine.log").exists()


def test_pruning_spares_what_waits(server, queue, desk):
    holder, job_id = queue.running(), desk.submit()
    server.output("prune", "--all", "--yes")
    holder.finish()
    assert desk.wait(job_id) == 0


def test_a_users_text_stays_text(server, desk):
    desk.wait(job_id := desk.submit("--log", "a\x1b[2Jb", script="exit 1 #\x1b[2J"))
    shown = [server.output(*words) for words in (["status", "--done"], ["job", "show", job_id])]
    assert [("\x1b" in text, text.count("\\x1b[2J")) for text in shown] == [(False, 2)] * 2


def test_files_planted_in_the_spool_harm_nobody(server, shared_queue, desk):
    desk.wait(job_id := desk.submit(uid=ANA))
    (real,) = server.state_dir.glob("spool/submitted.*")
    header = (real / f"{job_id}.journal").read_text().partition("\n")[0]
    script = f"""
    mkdir -p submitted.{ANA}.0/pending submitted.{BO}.a/pending submitted.{BO}.b; ln -s {real} submitted.{BO}.c
    cd submitted.{BO}.a; mkfifo pending/f1 f1.journal; echo junk >pending/j1; printf '\\377\\n' >j1.journal
    echo "$0" | sed s/{job_id}/big/ | sed 's/$/\tarray=0-99999999/' >big.journal; touch pending/big
    echo "$0" >{job_id}.journal; chmod -R a+rX .; chmod 0 ../submitted.{BO}.b"""
    subprocess.run(["sh", "-ec", script, header], check=True, **as_user(BO) | {"cwd": real.parent})
    keywords = desk.keywords(ANA)
    assert (server.json("status", **keywords)["jobs"], list(desk.done("--me", **keywords))) == ([], [job_id])
    assert finish(server.start("wait", "--job", job_id, **keywords)).returncode == 0
    assert json.loads(server.output("job", "show", job_id, "--json", **keywords))["uid"] == ANA


@pytest.mark.parametrize(
    ("properties", "killed"),
    [
        ("b false\nas 0\nas 0\n", []),
        ("b true\nas 0\nas 0\n", ["ana", "bo"]),
        ('b true\nas 0\nas 1 "bo"\n', ["ana", "root"]),
        ('b false\nas 1 "bo"\nas 0\n', ["bo"]),
    ],
)
def test_whom_logind_kills(properties, killed):
    assert [user for user in ("ana", "bo", "root") if kills_at_logout(properties, user)] == killed
