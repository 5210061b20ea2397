import pytest

from bench.parking import report_overhead
from tests.support.conditions import eventually


@pytest.mark.parametrize(("mib", "is_queued", "rounds"), [(512, True, 5), (512, False, 5), (8192, True, 2)])
def test_park_and_unpark(server, cuda_job, cuda_program, queue, bare, figure, mib, is_queued, rounds):
    server.command = bare.gpuwho
    if is_queued:
        assert queue.submit("-g", 0, command=[cuda_program, mib, 600, 0]).wrapper.stdout.readline() == "ready\n"
    else:
        cuda_job(mib)
    (process,) = eventually(lambda: server.gpus()[0]["procs"])
    what = f"{'a job' if is_queued else 'an outsider'} of {process['mem'] / (1 << 30):.1f} GiB"
    report_overhead(server, bare.gpuwho, process["pid"], what, rounds, figure)
