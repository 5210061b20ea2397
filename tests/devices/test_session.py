"""The binding's callers share the extension's session, which must not be shut down or forked under them."""

import json

import pytest

from tests.support.conditions import eventually

READ_GAUGES = """
import gpuwho, os, threading
from gpuwho.devices import backend
device, monitor = gpuwho.snapshot().gpus[0].device, backend().monitor()
"""


@pytest.mark.parametrize("call", ["event_wait", "pcie_throughput", "power", "accounting_mode"])
def test_a_failed_count_ends_the_session_only_after_a_running_call(server, call):
    server.settings.write_text("snapshot.driver_timeout = 1")
    hang, failure = f"fault call={call} hang=1", "fault call=count code=9"
    server.play("gpu", hang, traced=True)
    server.start("collect", "--follow", "--interval", "0.05")
    eventually(lambda: server.calls(call))
    server.play("gpu", hang, failure, traced=True)
    server.await_looks(3)
    assert server.calls("shutdown") == 0

    server.play("gpu", traced=True)
    eventually(lambda: server.calls("init") == 2)
    listened = server.calls("event_wait")
    eventually(lambda: server.calls("event_wait") > listened)
    assert server.calls("shutdown") == 1


def test_a_fork_waits_for_the_bindings_calls(server):
    server.play("gpu watts=123", "fault call=power delay_ms=5")
    script = """
def keep_reading():
    while True: monitor.read_gauges(device)
threading.Thread(target=keep_reading, daemon=True).start()
codes = []
for _ in range(10):
    if not (child := os.fork()):
        os._exit(int(monitor.read_gauges(gpuwho.snapshot().gpus[0].device)[0]))
    codes.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
print(codes, flush=True)
os._exit(0)
"""
    assert json.loads(server.python(READ_GAUGES + script)) == [123] * 10


def test_a_child_forked_during_a_hung_call_of_the_binding_gets_an_error(server):
    server.play("gpu", "fault call=power hang=1", traced=True)
    script = f"""
threading.Thread(target=monitor.read_gauges, args=[device], daemon=True).start()
while "power" not in open("{server.trace}").read(): pass
if not os.fork():
    try: gpuwho.snapshot()
    except gpuwho.DriverError as error: print(error, flush=True)
    os._exit(0)
os.wait()
os._exit(0)
"""
    assert "forked during a driver call" in server.python(READ_GAUGES + script)
