import pytest

from bench import agents, measuring


@pytest.fixture
def agent(server, cuda_job, bare):
    jobs = [cuda_job(1024) for _ in range(8)]
    assert len(server.gpus()[0]["procs"]) == len(jobs)
    return agents.started(server, bare)


def test_commands(server, agent, figure):
    launchers = agents.launchers(server)
    for pace, rounds, pause_s, limit_ms in (("in a loop", 500, 0, 2), ("once a second", 9, 1, 3)):
        for name, spent in agents.medians_ms(launchers, rounds, pause_s).items():
            target = {} if "true" in name else {"at_most": limit_ms}
            figure(f"{name} {pace}, with the agent and 8 CUDA processes", spent, "ms", **target)
    figure("  nvidia-smi", agents.medians_ms({"": measuring.launcher(server, "nvidia-smi")}, 15)[""], "ms")
    figure("  the agent, resident", measuring.resident_mb(agent.pid), "MB", at_most=40)
