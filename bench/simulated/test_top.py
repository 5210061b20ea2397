import subprocess

from bench import measuring, tops
from tests.support.screen import Screen
from tests.support.server import holds


def test_top(server, bare, figure):
    server.play("gpu util=80", *[holds(server.job("trainer"), util=10) for _ in range(8)])
    tops.compare(server, bare, figure, b"trainer", 20)


def test_top_stays_flat(server, bare, figure):
    server.play(*["gpu util=80"] * 8, *[holds(server.job(), gpu) for gpu in range(8)], traced=True)
    screen, sizes = Screen(200, 50), []
    top = server.spawn(bare.gpuwho, "top", "-i", "0.01", **screen.attach())
    server.spawn("cat", stdin=screen.master, stdout=subprocess.DEVNULL)
    for _ in range(6):
        server.await_looks(1000)
        sizes.append(measuring.resident_mb(top.pid))
    figure(f"top after 6,000 driver looks at 8 GPUs ({sizes[0]:.1f} MB after 1,000)", sizes[-1], "MB", at_most=50)


def test_thirty_hosts(server, ssh_lab, bare, benchmark, figure):
    server.command = bare.gpuwho
    for number in range(30):
        ssh_lab.add(f"host{number}", *["gpu"] * 8, *[holds(server.job(), gpu) for gpu in range(4)])

    def ours():
        assert not any(host["error"] for host in server.json("--hosts", ",".join(ssh_lab.hosts))["hosts"])

    def bare_ssh():
        assert not any(child.wait() for child in [server.spawn("ssh", host, "true") for host in ssh_lab.hosts])

    spent_ms, peers = measuring.race(benchmark, ours, {"ssh": bare_ssh}, rounds=7)
    figure("--hosts, 30 hosts on loopback", spent_ms, "ms")
    figure("  over 30 `ssh true` at once", spent_ms / peers["ssh"], "x", at_most=1.5)
