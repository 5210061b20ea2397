import pytest

from gpuwho.history.collect.observation import AccountingRecord
from gpuwho.history.query.gaps import unobserved_s
from tests.support import logs
from tests.support.logs import T0
from tests.support.server import GIB
from tests.support.ticking import Machine, card, sighting


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def kinds(events):
    return [event["ev"] for event in events]


def test_a_job_is_two_lines_and_ends_at_the_last_tick_that_saw_it(machine):
    (start,) = machine.tick(card(sighting(7)))
    assert machine.tick(card(sighting(7))) == []
    (end,) = machine.tick(card())
    assert (start["t"], end["t"], end["end"], end["dur_s"], end["src"]) == (T0 + 60, T0 + 180, T0 + 120, 60, "tick")
    assert not end.keys() & {"avg_util", "max_mem_mb"}
    assert machine.report(until=machine.now).gaps == []


def test_gib_hours_are_an_integral_and_idle_time_is_counted(machine):
    for minute in range(61):
        machine.tick(card(sighting(7, mem_gib=minute, util=80 if minute <= 45 else 0)), sampled=True)
    (end,) = machine.tick(card())
    assert (end["src"], end["avg_util"], end["max_mem_mb"]) == ("sampled", 60, 60 * 1024)
    row = machine.row()
    assert (row["gpu_hours"], row["idle_hours"]) == (1, 0.25)
    assert row["gib_hours"] == pytest.approx(30, abs=0.001)


def test_a_window_cuts_minutes_and_includes_the_one_in_progress(machine):
    machine.tick(card(sighting(7, mem_gib=36)), after_s=1)
    machine.tick(card(sighting(7, mem_gib=36)), after_s=10)
    assert machine.row(until=machine.now)["gib_hours"] == pytest.approx(0.1)
    machine.tick(card(sighting(7, mem_gib=36)), after_s=100)
    assert machine.row(since=T0 + 30, until=T0 + 50)["gib_hours"] == pytest.approx(0.2)


def test_unknown_memory_is_not_zero(machine):
    for _ in range(3):
        machine.tick(card(sighting(7, mem_gib=None)), sampled=True)
    assert "max_mem_mb" not in machine.tick(card())[0]
    assert (machine.row()["gib_hours"], machine.row()["idle_hours"]) == (None, None)


@pytest.mark.parametrize("step_s", [176, -176, -40 * 86_400])
def test_a_stepped_clock_leaves_one_job_of_the_true_length(machine, step_s):
    for minute in range(11):
        machine.step_clock(step_s * (minute == 5))
        machine.tick(card(sighting(7, mem_gib=6, pst=T0 + step_s * (minute >= 5))))
    assert machine.tick(card())[0]["dur_s"] == 600
    row = machine.row(until=T0 + 1e6)
    assert (row["jobs"], row["gpu_hours"], row["gib_hours"]) == (1, 0.167, 1)


def test_a_reused_pid_and_a_return_are_new_jobs_even_within_a_second(machine):
    machine.tick(card(sighting(7)))
    assert kinds(machine.tick(card(sighting(7, ticks=101)), after_s=0.1)) == ["end", "start"]
    machine.tick(card(), after_s=0.1)
    machine.tick(card(sighting(7, ticks=101)), after_s=0.1)
    assert machine.row()["jobs"] == 3


@pytest.mark.parametrize("trouble", [None, "no driver yet"])
def test_a_reboot_closes_everything_at_the_last_tick(machine, trouble):
    machine.tick(card(sighting(7)), sampled=True)
    machine.tick(card(sighting(7)), sampled=True)
    machine.reboot()
    end = machine.tick(card(sighting(7)), trouble=trouble)[0]
    assert (end["ev"], end["end"], end["src"]) == ("end", T0 + 120, "tick")
    assert [gap.reason for gap in machine.report().gaps] == ["the machine restarted"]


@pytest.mark.parametrize(
    ("cards", "keywords", "gap_gpu"),
    [
        ([], {"trouble": "away"}, None),
        ([card(uuid=None, trouble="lost")], {}, 0),
        ([], {}, 0),
    ],
    ids=["driver", "lost card", "unlisted card"],
)
def test_no_job_ends_and_no_memory_is_invented_while_it_cannot_be_seen(machine, cards, keywords, gap_gpu):
    for _ in range(2):
        machine.tick(card(sighting(7, mem_gib=60)))
    for _ in range(8):
        assert machine.tick(*cards, **keywords) == []
    assert unobserved_s(machine.report(until=machine.now).gaps) == 480
    for _ in range(2):
        assert machine.tick(card(sighting(7, mem_gib=60))) == []
    report = machine.report(until=machine.now)
    assert [(gap.until - gap.since, gap.gpu) for gap in report.gaps] == [(540, gap_gpu)]
    assert [report.rows[0][key] for key in ("jobs", "gpu_hours", "gib_hours")] == [1, 0.183, 2]


def test_a_collector_that_was_not_running_leaves_a_gap(machine):
    machine.tick(card(sighting(7)))
    machine.now += 3600
    assert (machine.row()["gpu_hours"], unobserved_s(machine.report().gaps)) == (0, 3600)
    machine.tick(card(sighting(7)), after_s=0)
    assert [machine.row()[key] for key in ("gpu_hours", "gib_hours")] == [1, None]


def test_a_job_follows_its_card_to_another_index(machine):
    machine.tick(card(index=0), card(sighting(7), index=1))
    assert machine.tick(card(sighting(7), index=0, uuid="GPU-1")) == []
    assert machine.tick(card(index=0, uuid="GPU-1"))[0]["gpu"] == 1


def test_rules_decide_only_whether_tracking_starts(machine):
    assert kinds(machine.tick(card(sighting(7), sighting(8, hidden=True)))) == ["start"]
    assert machine.tick(card(sighting(7, hidden=True), sighting(8, hidden=True))) == []


def test_a_name_is_repaired_later_and_an_unreadable_spell_changes_nothing(machine):
    machine.tick(card(sighting(7, user="1001")))
    machine.tick(card(sighting(7)))
    assert machine.tick(card(sighting(7, user="unknown", ticks=None, pst=0))) == []
    assert machine.row()["user"] == "alice"
    machine.tick(card())
    assert machine.row()["user"] == "alice"


@pytest.mark.parametrize(("old_pst", "new_events"), [(T0 - 10, []), (0, []), (T0 - 11, ["end", "start"])])
def test_what_0_1_2_left_open_carries_on(machine, tmp_path, old_pst, new_events):
    start = logs.start(T0 - 3600, pid=7, pst=old_pst)
    logs.append(tmp_path, start)
    logs.write_state(tmp_path, T0, start)
    assert kinds(machine.tick(card(sighting(7)))) == new_events
    machine.tick(card())
    row = machine.row()
    assert (row["jobs"], row["gpu_hours"]) == ((2, 1) if new_events else (1, 1.017))


def record(pid, start, end, **more):
    return AccountingRecord(pid, T0 + start, T0 + end, more.pop("util", 79), more.pop("peak", GIB), **more)


def test_an_accounting_record_gives_the_end_and_the_metrics_once(machine):
    machine.tick(card(sighting(7), records=[]))
    (end,) = machine.tick(card(records=[record(7, 20, 100)]))
    assert [end[key] for key in ("src", "end", "dur_s", "avg_util", "max_mem_mb")] == ["acct", T0 + 100, 80, 79, 1024]
    assert machine.tick(card(records=[record(7, 20, 100)])) == []


def test_a_process_between_two_ticks_is_counted_once_even_if_the_state_is_lost(machine, tmp_path):
    machine.tick(card(records=[]))
    brief = [record(7, 70, 106), record(8, 70, 80, hidden=True)]
    assert kinds(machine.tick(card(records=brief))) == ["start", "end"]
    assert machine.tick(card(records=brief), after_s=2 * 86_400) == []
    assert machine.tick(card(records=brief)) == []
    (tmp_path / "state.json").unlink()
    assert machine.tick(card(records=brief)) == []
    assert [machine.row()[key] for key in ("user", "jobs", "gpu_hours", "avg_util")] == ["unknown", 1, 0.01, 79]


def test_the_record_of_an_ignored_or_already_closed_process_is_not_a_new_job(machine):
    machine.tick(card(sighting(7), sighting(8, hidden=True), records=[]))
    assert kinds(machine.tick(card(records=[]))) == ["end"]
    assert machine.tick(card(records=[record(7, 10, 150), record(8, 10, 150)])) == []


def test_an_old_record_with_the_same_pid_is_not_taken_for_the_new_process(machine):
    old = [record(7, 5, 15)]
    machine.tick(card(records=old))
    assert kinds(machine.tick(card(sighting(7), records=old))) == ["start"]
    assert [event["src"] for event in machine.tick(card(records=old))] == ["tick"]
