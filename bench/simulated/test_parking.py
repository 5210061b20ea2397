import pytest

from bench.parking import report_overhead


@pytest.mark.parametrize("is_queued", [True, False])
def test_park_and_unpark(server, in_process, lot, bare, figure, is_queued):
    server.command = bare.gpuwho
    lot.add("fault call=cu_checkpoint delay_ms=800\nfault call=cu_restore delay_ms=400")
    job = lot.run(mib=100) if is_queued else lot.outsider(100)
    report_overhead(server, bare.gpuwho, job.pid, "a job" if is_queued else "an outsider", 5, figure)
