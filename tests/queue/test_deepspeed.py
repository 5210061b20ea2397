"""DeepSpeed's real launcher, on the simulated driver. GPUWHO_DEEPSPEED names it; torch for the CPU will do."""

import os

import pytest

from tests.support.programs import free_port

LAUNCHER = os.environ.get("GPUWHO_DEEPSPEED")
pytestmark = pytest.mark.skipif(not LAUNCHER, reason="needs GPUWHO_DEEPSPEED")

# A rank uses the card at its local rank among the visible ones.
RANK = """
import os
rank = int(os.environ["LOCAL_RANK"])
card = os.environ["CUDA_VISIBLE_DEVICES"].split(",")[rank]
os.write(1, f"rank {rank}: {card} by {os.environ['CUDA_DEVICE_ORDER']}\\n".encode())
"""


@pytest.fixture
def launch(server):
    server.play(*["gpu"] * 4)
    (server.folder / "rank.py").write_text(RANK)
    # Its CPU accelerator has the CUDA one's variable, and takes the number of cards from LOCAL_SIZE.
    server.variables |= {"DS_ACCELERATOR": "cpu", "LOCAL_SIZE": "4", "HOME": str(server.folder)}

    def launch(flags=(), own_flags=()):
        command = [LAUNCHER, "--master_port", free_port(), *own_flags, "rank.py"]
        result = server.run("run", "-g", 1, "-g", 3, *flags, "--", *command, cwd=server.folder)
        return result, sorted(line for line in result.stdout.splitlines() if line.startswith("rank "))

    return launch


def test_it_crashes_on_uuids(launch):
    result, ranks = launch(["--uuids"])
    assert (result.returncode, ranks) == (1, [])
    assert "invalid literal for int() with base 10: 'GPU-" in result.stderr


def test_its_ranks_get_the_granted_cards_with_no_flag(launch):
    result, ranks = launch()
    assert (result.returncode, ranks) == (0, ["rank 0: 1 by PCI_BUS_ID", "rank 1: 3 by PCI_BUS_ID"]), result.stderr
    assert "gpuwho: " not in result.stderr


def test_num_gpus_takes_other_cards_and_is_warned_of(launch):
    result, ranks = launch(own_flags=["--num_gpus", 2])
    assert ranks == ["rank 0: 0 by PCI_BUS_ID", "rank 1: 1 by PCI_BUS_ID"]
    assert result.stderr.startswith("gpuwho: DeepSpeed does not keep to the granted GPUs when given --num_gpus")
