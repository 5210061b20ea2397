"""Card-hours, empty holds, slices and energy, from the collector's core to the bill."""

import gzip
import json
import os
import pwd

import pytest

from gpuwho.history.collect.recovery import recover
from tests.support.conditions import eventually
from tests.support.labs import NOON, Lab, hold, use
from tests.support.server import finish, holds

HOUR = 3600


def table(server, settings, *keys):
    server.settings.write_text(f"[billing]\nrate = 0\n{settings}")
    return sorted(tuple(row[key] for key in keys) for row in server.json("report", "--bill", "--all")["rows"])


def minutes(server):
    opened = [(gzip.open if path.suffix == ".gz" else open)(path) for path in server.state_dir.glob("usage-*")]
    lines = [json.loads(line) for file in opened for line in file]
    for file in opened:
        file.close()
    return [line for line in lines if line["ev"] == "minute"]


def test_hoarding_costs_a_card_hour_like_working(server):
    Lab(server.state_dir).run(2 * HOUR, [use(1, "hoards", 0.5), use(2, "hoards", 0.5)], [use(3, "works", 40)])
    settings = 'card_hour_rate = 1\nrates = [{ model = "A100", rate = 0.01, card_hour_rate = 0.5 }]'
    assert table(server, settings, "user", "memory_charge", "card_charge", "charge") == [
        *[("hoards", 0, 2, 2), ("works", 0.8, 1, 1.8)]
    ]


def test_each_price_is_chosen_by_itself_and_a_group_s_prevails(server):
    lab = Lab(server.state_dir, now=NOON + 11 * HOUR)
    lab.watts = 1000
    lab.run(2 * HOUR, [use(1, "a", 1, util=9)], [use(2, "b", 1, util=9)])
    settings = """kwh_rate = 1
        groups = [{ name = "g", users = ["a"] }]
        rates = [{ model = "H100", card_hour_rate = 5, rate = 7 }, { group = "g", card_hour_rate = 2 },
                 { from = 2026-09-22, kwh_rate = 3, card_hour_rate = 10 }]"""
    assert table(server, settings, "user", "memory_charge", "card_charge", "energy_charge") == [
        *[("a", 14, 4, 4), ("b", 0, 10, 4)]
    ]


def test_with_the_earlier_settings_a_bill_is_as_it_was(server, tmp_path):
    plain, full = Lab(tmp_path / "plain"), Lab(tmp_path / "full")
    full.watts = 300
    plain.run(HOUR, [use(1, access="slurm")]).run(HOUR, [])
    full.run(HOUR, [use(1, access="slurm", account="cv"), hold("bo")]).run(HOUR, [hold("alice")])
    for form in ([], ["--csv"], ["--json"]):
        for flags in (["--bill"], []):
            asked = ["report", "--in", "2026-09", *flags, *form, "--source"]
            assert server.output(*asked, plain.path) == server.output(*asked, full.path)


def test_a_lease_is_held_while_empty_and_no_hour_counts_twice(server):
    lease, slurm = hold("alice"), hold("alice", access="slurm", job="7")
    lab = Lab(server.state_dir, now=NOON + 20).run(HOUR, [lease]).run(HOUR, [lease, use(1), use(2, "bo")], step_s=7)
    lab.run(HOUR, [lease, slurm, use(2, "bo")]).run(HOUR, [use(2, "bo")])
    assert table(server, "card_hour_rate = 1", "user", "access", "hours", "held_hours", "charge") == [
        *[("alice", "shell", 1, 2.5, 2.5), ("alice", "slurm", 0, 0.5, 0.5), ("bo", "shell", 3, 3, 3)]
    ]


def test_a_process_of_the_job_fills_it_whoever_its_owner(server):
    Lab(server.state_dir).run(HOUR, [hold("alice", access="slurm", job="7"), use(1, "root", job="7")])
    assert table(server, "card_hour_rate = 1", "user", "charge") == [("root", 1)]


def test_nothing_is_held_and_no_energy_used_in_a_gap(server):
    lab = Lab(server.state_dir)
    lab.watts, here = 1000, [hold("bo"), use(1, util=50)]
    lab.run(HOUR, here)
    lab.now, lab.energy_mj = lab.now + HOUR, lab.energy_mj + 10**9
    lab.run(HOUR, here)
    keys = "user", "held_hours", "kwh", "unpowered_hours"
    assert table(server, "card_hour_rate = 1\nkwh_rate = 1", *keys) == [("alice", 3, 2, 1), ("bo", 2, 0, 0)]


@pytest.mark.parametrize(
    ("utils", "gibs", "kwh", "idle_kwh"),
    [
        ((75, 25), (1, 9), [0.75, 0.25], 0),
        ((0, 10), (9, 1), [0, 1], 0),
        ((0, 0), (9, 1), [0, 0], 1),
        ((None, 50), (3, 1), [0.75, 0.25], 0),
        ((None, None), (None, 1), [0.5, 0.5], 0),
    ],
)
def test_whose_the_energy_is(server, utils, gibs, kwh, idle_kwh):
    lab = Lab(server.state_dir, now=NOON + 20)
    lab.watts = 1000
    lab.run(HOUR, [use(n, "ab"[n], gibs[n], util=utils[n]) for n in range(2)], step_s=5).run(60, [])
    assert [row[0] for row in table(server, "kwh_rate = 1", "user", "kwh")] == ["a", "b"]
    assert [row[1] for row in table(server, "kwh_rate = 1", "user", "kwh")] == pytest.approx(kwh, abs=1e-3)
    # The second card is empty all the while.
    assert sum(line["idle_joules"] for line in minutes(server)) / 3.6e6 == pytest.approx(1 + idle_kwh, abs=0.03)


def test_an_idle_process_pays_for_no_energy_beside_one_whose_work_is_unknown(server):
    lab = Lab(server.state_dir)
    lab.watts = 1000
    lab.run(HOUR, [use(1, "a", 1, util=90), use(2, "b", 3, util=None), use(3, "c", 4, util=0)])
    assert table(server, "kwh_rate = 1", "user", "kwh") == [("a", 0.25), ("b", 0.75), ("c", 0)]


def test_an_ignored_process_s_share_is_nobody_s(server):
    lab, hidden = Lab(server.state_dir), use(2, "x", util=60)
    lab.watts, hidden.hidden = 1000, True
    lab.run(HOUR, [use(1, util=20), hidden])
    assert table(server, "kwh_rate = 1", "user", "kwh") == [("alice", 0.25)]


def test_energy_that_is_unknown_is_not_zero(server):
    Lab(server.state_dir).run(HOUR, [use(1, util=50)])
    assert table(server, "kwh_rate = 1", "kwh", "energy_charge") == [(None, None)]
    assert "1 h have no energy records" in server.output("report", "--bill", "--all")


def test_an_empty_hold_does_not_turn_unknown_energy_into_zero(server):
    Lab(server.state_dir).run(HOUR, [use(1, util=50)], [hold("alice", 1, access="slurm"), hold("bo", 1)])
    server.settings.write_text("billing.kwh_rate = 1\nbilling.card_hour_rate = 1")
    bill = server.json("report", "--bill", "--all", "--by", "user")
    found = [(row["kwh"], row["energy_charge"]) for row in (*bill["rows"], bill["total"])]
    assert found == [(None, None), (0, 0), (None, None)]


def test_a_bill_says_if_its_start_has_been_pruned(server):
    Lab(server.state_dir, now=NOON + 226 * HOUR).run(4 * HOUR, [use(1)]).run(60, [])
    server.variables["TZ"] = "CET-1"
    words = "report", "--bill", "--since", "2026-10-01", "--until", "2026-10-01 03:00"
    assert server.json(*words)["notes"] == []
    server.output("prune", "--keep", "1", "--yes")
    assert "atlas has no history before 2026-10-01 01:00" in server.json(*words)["notes"]


@pytest.mark.parametrize("jump_mj", [-(10**9), 10**15])
def test_a_counter_that_was_reset_or_misread_costs_only_that_tick(server, jump_mj):
    lab = Lab(server.state_dir)
    lab.watts = 1000
    lab.run(HOUR, [use(1, util=50)])
    lab.energy_mj += jump_mj
    lab._note([[use(1, util=50)]], 60)
    lab.run(HOUR, [use(1, util=50)])
    assert table(server, "kwh_rate = 1", "kwh", "unpowered_hours") == [(2, 0.016667)]


def test_energy_is_not_billed_again_after_a_crash_that_left_an_old_checkpoint(server):
    lab = Lab(server.state_dir)
    lab.watts, state = 1000, server.state_dir / "state.json"
    older = lab.run(HOUR, [use(1, util=50)]) and state.read_bytes()
    lab.run(120, [use(1, util=50)])
    state.write_bytes(older)
    lab.checkpoint = recover(lab.state_dir, pytest.fail)
    lab._note([[use(1, util=50)]], 60)
    lab.run(HOUR - 120, [use(1, util=50)])
    assert table(server, "kwh_rate = 1", "kwh") == [(2,)]


def test_a_slice_is_its_share_of_the_card_and_can_have_its_own_rate(server):
    small, large = ({"slice": f"MIG-{n}", "profile": f"{n}g.{n}0gb", "share": n / 7} for n in (1, 3))
    lab = Lab(server.state_dir)
    lab.run(7 * HOUR, [use(1, "a", 4, **small), use(2, "a", 4, **large), use(3, "b", 4, **large), hold("c", **small)])
    settings = 'card_hour_rate = 1\nrates = [{ profile = "1G.10GB", card_hour_rate = 2 }]'
    assert table(server, settings, "user", "hours", "avg_vram_gib", "charge") == [
        *[("a", 4, 4, 5), ("b", 3, 4, 3), ("c", 0, None, 2)]
    ]
    assert {user: row["card_hours"] for user, row in server.rows("--all").items()} == {"a": 4, "b": 3}
    (row,) = server.json("report", "--all", "--by", "gpu")["rows"]
    assert (row["gpu"], row["uuid"], row["card_hours"]) == (0, "GPU-0", 4)


def collect_until(server, condition):
    collector = server.start("collect", "--follow", "--interval", "0.1")
    eventually(condition)
    collector.terminate()
    assert finish(collector).stderr == ""


def test_the_resident_collector_meters_a_real_lease_and_the_driver_s_counter(server):
    first, second = server.job(), server.job()
    server.play("gpu watts=360 metered=1 util=80", holds(first, util=60), holds(second, util=20), "gpu")
    server.start("run", "-g", "1", "--", "sleep", "600")
    eventually(lambda: server.gpus()[1]["leases"])
    server.settings.write_text("billing.card_hour_rate = 1\nbilling.kwh_rate = 1")

    def rows():
        return server.json("report", "--bill", "--all", "--gpu", "1")["rows"]

    collect_until(
        server, lambda: (server.state_dir / "state.json").exists() and any(r["held_hours"] > 3e-4 for r in rows())
    )
    assert [(row["user"], row["hours"]) for row in rows()] == [(pwd.getpwuid(os.getuid()).pw_name, 0)]
    server.output("cancel", "--all")
    joules = [sum(line["joules"][place] for line in minutes(server) if "joules" in line) for place in range(2)]
    seconds = sum(line["held_s"][0] for line in minutes(server) if "joules" in line)
    assert sorted(joules) == pytest.approx([90 * seconds, 270 * seconds], rel=0.25)


def test_a_layout_that_changes_under_the_collector(server):
    first, second = server.job(), server.job()

    def repartition():
        if len(starts := [event for event in server.events() if event["ev"] == "start"]) == 1:
            server.play("gpu", "slice profile=1g.10gb", holds(second, instance=0))
        return len(starts) == 2

    server.play("gpu", "slice profile=3g.40gb", holds(first, instance=0))
    collect_until(server, repartition)
    ends = {event["pid"]: (event["profile"], round(event["share"] * 7)) for event in server.events()}
    assert ends == {first.pid: ("3g.40gb", 3), second.pid: ("1g.10gb", 1)}
    assert [row["gpu"] for row in server.json("report", "--by", "gpu")["rows"]] == [0]


def test_a_slice_that_gives_no_uuid_is_still_only_its_share(server):
    server.play("gpu", "slice profile=1g.10gb", holds(server.job(), instance=0), "fault call=uuid slot=0 code=3")
    server.output("collect")
    assert [(event["slice"], round(event["share"] * 7)) for event in server.events()] == [("unknown-0:0", 1)]
