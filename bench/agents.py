"""The agent's timings that are the same for a real driver and a simulated one."""

import statistics
import time

from bench import measuring
from tests.support.agents import answered, own_agent

COMMANDS = ([], ["--json"], ["status"])


def started(server, bare):
    server.command = bare.gpuwho
    agent = own_agent(server, "--idle", 0)
    answered(server)
    return agent


def medians_ms(launchers, rounds, pause_s=0.0):
    """They take turns, so a noisy spell falls on all alike."""
    times = {name: [] for name in launchers}
    for _ in range(rounds + 1):
        for name, launch in launchers.items():
            if pause_s:
                time.sleep(pause_s)
            times[name].append(measuring.timed_ms(launch))
    return {name: statistics.median(spent[1:]) for name, spent in times.items()}


def launchers(server):
    ours = {" ".join(["gpuwho", *words]): measuring.launcher(server, server.command, *words) for words in COMMANDS}
    return ours | {"/bin/true": measuring.launcher(server, "/bin/true")}
