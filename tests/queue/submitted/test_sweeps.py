"""Sweeps, their order among other jobs, dependencies and retries."""

import subprocess

import pytest

from gpuwho.errors import InputError
from gpuwho.queue.submitted.arrays import parse_array
from tests.support.conditions import eventually
from tests.support.submitting import HELD, NOTE

ANA, BO = 61_001, 61_002


@pytest.mark.parametrize(
    ("text", "numbers"),
    [("0-3", [0, 1, 2, 3]), ("7", [7]), ("5,1, 3,", [5, 1, 3]), ("0-10:4", [0, 4, 8]), ("1-3,2-4", [1, 2, 3, 4])],
)
def test_arrays(text, numbers):
    assert parse_array(text) == numbers


@pytest.mark.parametrize(
    "text", ["", "a", "-1", "3-1", "1-", "1:2", "1-5:0", "1,,2", "0-100000", "0-99999,0-5", "9" * 30]
)
def test_arrays_that_are_refused(text):
    with pytest.raises(InputError):
        parse_array(text)


def test_each_task_has_its_number_and_its_id(server, desk):
    job_id = desk.submit("--array", "4,0-2:2", script='echo "a{i}b-$GPUWHO_TASK-$GPUWHO_JOB_ID" >>ran')
    assert (desk.wait(job_id), desk.ran()) == (0, [f"a{n}b-{n}-{job_id}_{n}" for n in (4, 0, 2)])
    assert [(job["sweep"], job["task"]) for job in desk.done().values()] == [(job_id, n) for n in (4, 0, 2)]
    assert "no task 1" in server.error("logs", f"{job_id}_1")


LINES = "lr=1 é\n$(touch hacked); {i}\n"


@pytest.mark.parametrize(
    "content",
    [
        LINES.encode(),
        LINES.rstrip().encode("utf-8-sig"),
        ("\r\n" + LINES.replace("\n", " \r\n\r\n")).encode("utf-16"),
        LINES.replace("\n", "\r").encode(),
        None,
    ],
    ids=["plain", "BOM", "Windows", "Mac", "stdin"],
)
def test_each_line_is_one_argument_however_it_was_saved(server, desk, content):
    (desk.folder / "lines").write_bytes(content or b"")
    words = "--each-line", "lines" if content else "-", "sh", "-c", 'echo "$1|$GPUWHO_TASK" >>ran', "sh", "{i}"
    submit = server.start("submit", *words, cwd=desk.folder, stdin=subprocess.PIPE)
    assert desk.wait(job_id := submit.communicate("" if content else LINES)[0].strip()) == 0
    assert (desk.folder / "ran").read_text().splitlines() == [f"{line}|{line}" for line in LINES.splitlines()]
    assert desk.done()[f"{job_id}_1"]["cmd"].endswith("sh lr=1 é")


def test_lines_reach_the_command_as_utf_8_in_any_locale(server, desk):
    (desk.folder / "lines").write_text("é\n日本\n")
    server.variables |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert (desk.wait(desk.submit("--each-line", "lines", mark="{i}")), desk.ran()) == (0, ["éé", "日本日本"])


def test_stdin_is_read_from_where_it_stands(desk):
    (desk.folder / "lines").write_text("heading\na\n")
    with (desk.folder / "lines").open("rb", buffering=0) as lines:
        lines.readline()
        assert (desk.wait(desk.submit("--each-line", "-", stdin=lines)), desk.ran()) == (0, ["a"])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--array", "1 2"], "'1 2' is no number"),
        (["--name", "a,b"], "no comma"),
        (["--time", "1h30m"], "like 90m"),
        (["--signal", "USR1"], "it needs --time"),
    ],
)
def test_slips_are_refused(server, flags, cause):
    assert cause in server.error("submit", *flags, "true")


def test_likely_slips_are_warned_of(server, desk):
    desk.wait(failed := desk.submit(script="exit 3"))
    said = server.run("submit", "--after", failed, "echo", "{i}").stderr
    assert ("this is no sweep" in said, "will be cancelled at once" in said) == (True, True)


def test_a_job_whose_id_cannot_be_printed_is_submitted_once(server, desk):
    with open("/dev/full", "w") as full:
        result = server.run("submit", "true", stdout=full)
    assert (result.returncode, desk.wait(result.stderr.split()[2])) == (0, 0)


def test_lines_of_another_encoding_are_refused(server, desk):
    (desk.folder / "lines").write_bytes(b"a\n\ncaf\xe9\n")
    assert "line 3 of lines is not UTF-8" in server.error("submit", "--each-line", "lines", "true", cwd=desk.folder)


def test_a_waiting_sweep_is_one_row_and_one_process(server, queue, desk):
    queue.running()
    job_id = desk.submit("--array", "1-10000", "--name", "grid")
    (row,) = desk.waiting()
    assert (row["id"], row["sweep"], row["tasks"], len(server.detached())) == (job_id, job_id, 10_000, 1)
    assert [line.split()[:5] for line in server.output("status").splitlines() if job_id in line] == [
        ["1", job_id, row["user"], "grid", "10000"]
    ]


def test_no_more_run_at_once_than_asked(server, desk):
    server.play(*["gpu"] * 4)
    job_id = desk.submit("--array", "1-5%2", script=HELD)
    desk.await_ran(2)
    assert desk.wait(desk.submit(mark="other")) == 0
    eventually(lambda: [(row["cause"], row["tasks"]) for row in desk.waiting()] == [("at_once", 3)])
    assert sorted(desk.ran()) == ["1", "2", "other"]
    for started in (4, 5, 6, 6):
        desk.let_go()
        desk.await_ran(started)
        eventually(lambda: len(desk.done()) == started - 2 or started == 6)  # noqa: B023
    server.run("cancel", job_id)
    assert sorted(desk.ran()) == ["1", "2", "3", "4", "5", "other"]


@pytest.mark.parametrize("aging", ['"10m"', '"0.05s"'])
def test_they_run_in_the_order_submitted(queue, desk, aging):
    queue.configure(f"aging = {aging}")
    holder = queue.running()
    ids = [desk.submit(*flags, mark=mark) for mark, flags in zip("abcd", [["--array", "1-20"], []] * 2, strict=True)]
    holder.finish()
    assert desk.wait(*ids) == 0
    assert desk.ran() == [*(f"a{n}" for n in range(1, 21)), "b", *(f"c{n}" for n in range(1, 21)), "d"]


def test_other_users_get_their_turns_between_tasks(shared_queue, desk):
    holder = shared_queue.running()
    ids = desk.submit("--array", "1-5", mark="a", uid=ANA), desk.submit("--array", "1-2", mark="b", uid=BO)
    holder.finish()
    assert (desk.wait(*ids), desk.ran()) == (0, ["a1", "b1", "a2", "b2", "a3", "a4", "a5"])


def test_cards_that_come_free_together_are_shared_with_a_sweep(server, shared_queue, desk):
    server.play(*["gpu"] * 4)
    holder = shared_queue.running("--gpus", 4)
    desk.submit("--array", "1-9", script=HELD, mark="a", uid=ANA)
    desk.submit(script=HELD, mark="later", uid=ANA)
    for number in (1, 2, 3):
        desk.submit(script=HELD, mark=f"b{number}", uid=BO)
    holder.finish()
    # The last card is for whichever user was served longest ago by then.
    assert "".join(mark[0] for mark in sorted(desk.await_ran(4))) in ("aabb", "abbb")


@pytest.mark.parametrize("code", [0, 3])
def test_after_and_after_any(server, desk, code):
    server.play("gpu", "gpu")
    train = desk.submit("--name", "train", script=HELD, mark="train")
    evaluate, tidy = desk.submit("--after", "train", mark="eval"), desk.submit("--after-any", train, mark="tidy")
    report = desk.submit("--after", f"{evaluate},{tidy}", mark="report")
    assert [(row["cause"], row["why"]) for row in desk.waiting()[:2]] == [("after", f"job {train} must end first")] * 2
    assert desk.await_ran(1) == ["train"]
    desk.let_go(code)
    assert (desk.wait(tidy), desk.wait(report)) == (0, int(bool(code)))
    assert sorted(desk.ran()) == (["tidy", "train"] if code else ["eval", "report", "tidy", "train"])
    if code:
        assert desk.done()[evaluate]["why"].startswith(f"cancelled, as job {train} (train) ended with exit 3")
        assert f"job {evaluate} never started" in desk.done()[report]["why"]


def test_after_a_sweep_a_task_or_a_job_that_was_run(server, queue, desk):
    server.play("gpu", "gpu")
    holder = queue.running()
    sweep = desk.submit("--array", "1-2", script="exit $(({i} - 1))")
    desk.wait(sweep)
    ids = [desk.submit("--after", awaited) for awaited in (sweep, f"{sweep}_1", queue.jobs()[0]["id"])]
    assert [desk.wait(job_id) for job_id in ids[:2]] == [1, 0]
    assert [row["id"] for row in desk.waiting()] == ids[2:]
    holder.finish()
    assert desk.wait(ids[2]) == 0


@pytest.mark.parametrize(("retries", "attempts", "code"), [(0, 1, 1), (1, 2, 1), (2, 3, 0), (9, 3, 0)])
def test_retries(server, desk, retries, attempts, code):
    job_id = desk.submit("--retries", retries, script=f"{NOTE}; echo out; test $(wc -l <ran) -ge 3", mark="x")
    assert (desk.wait(job_id), len(desk.ran()), desk.done()[job_id]["attempts"]) == (code, attempts, attempts)
    log = server.output("logs", job_id)
    assert (log.count("out\n"), log.count("gpuwho: attempt ")) == (attempts, attempts - 1)


def test_what_we_stopped_is_not_retried(desk):
    job_id = desk.submit("--retries", 3, "--time", "0.3s", script=HELD, mark="x")
    assert (desk.wait(job_id), desk.ran(), desk.exits()) == (1, ["x"], {job_id: 124})
