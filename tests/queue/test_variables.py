"""Which ids a job gets for its cards, and when an index is refused."""

import shlex
import signal

import pytest

from gpuwho.live.ignore_rules import load_rules
from gpuwho.live.snapshot import Snapshotter
from gpuwho.queue.wrapper.variables import JobVariables
from gpuwho.settings import Settings

A, B, C = (f"gpu uuid=GPU-{letter}" for letter in "abc")
SHOW = "echo $CUDA_VISIBLE_DEVICES ${CUDA_DEVICE_ORDER:-unset} $GPUWHO_GPU_UUIDS $GPUWHO_GPU_INDICES"
REFUSAL = "gpuwho: the job gets UUIDs, because an index could select the wrong GPU: "


@pytest.fixture(autouse=True)
def three_cards(server):
    server.variables["CUDA_DEVICE_ORDER"] = ""
    server.play(A, B, C, traced=True)


@pytest.fixture
def submit(in_process):
    def submit(command):
        """Whether the command gets indices, and what is said."""
        snapshotter, said = Snapshotter(load_rules(), Settings()), []
        gpus = snapshotter.snapshot().gpus
        variables = JobVariables(snapshotter, shlex.split(command), None, gpus, said.append)
        return variables.for_grant(["GPU-b"], gpus)["CUDA_VISIBLE_DEVICES"] == "1", said

    return submit


@pytest.mark.parametrize(
    "command",
    [
        "deepspeed train.py",
        "ds train.py",
        "/opt/env/bin/vllm serve model",
        "./sglang serve",
        "python -m vllm.entrypoints.openai.api_server",
        "/usr/bin/python3.11 -u -X dev -Wignore -m sglang.launch_server",
        "python3 -um deepspeed.launcher.runner train.py",
        "python -mvllm.entrypoints.cli.main",
        "python .venv/bin/deepspeed train.py",
        "env -i -u HOME A=1 B=/x/python nohup deepspeed train.py",
        "env -S 'A=1 vllm serve'",
        "uv run --with ray --frozen vllm serve",
        "uv run --python python3.12 vllm serve",
        "uv run -m sglang.launch_server",
        "uv run -- python -m vllm.entrypoints.openai.api_server",
        "uvx vllm@latest serve",
        "conda run --no-capture-output -n llm deepspeed train.py",
        "srun -p gpu --gres=gpu:2 -n 1 --exclusive deepspeed train.py",
        "timeout -s INT 2h nice -n 5 vllm serve",
        "torchrun --nproc-per-node 2 -m sglang.bench_one_batch",
        "python -m torch.distributed.run --nproc-per-node 2 -m sglang.bench_one_batch",
        "sh -c 'vllm serve'",
        "bash -euo pipefail -lc 'cd work&&A=\"b c\" exec deepspeed train.py 2>&1|tee log'",
        "sh -c \"# it's a comment\necho $# ; A=1 \\\n  '/my env/bin/vllm' serve\"",
        "sh -c 'for n in 1 2; do (nohup bash -c \"vllm bench $n\"); done'",
        "sh -c 'eval \"vllm serve\"'",
        "sh -c '$PYTHON -m vllm.entrypoints.openai.api_server'",
        "accelerate launch --num_processes 2 --use_deepspeed train.py",
        "python -m accelerate.commands.launch --deepspeed_config_file ds.json train.py",
    ],
)
def test_a_launcher_gets_indices(submit, command):
    assert submit(command) == (True, [])


@pytest.mark.parametrize(
    "command",
    [
        "python train.py --deepspeed ds.json --name vllm",
        "python train.py -m vllm",
        "python vllm.py",
        "python -m pip install vllm",
        "python -c 'print(1)' vllm",
        "python -m vllm_tools",
        "cat deepspeed.json",
        "cat deepspeed",
        "vllm/train.sh",
        "env NAME=/opt/vllm nohup cat deepspeed",
        "uv run --frozen train.py --name vllm",
        "uv pip install vllm",
        "conda run -n vllm python train.py",
        "srun -J vllm python train.py",
        "torchrun --nproc-per-node 2 train.py --deepspeed ds.json",
        "accelerate launch train.py --deepspeed ds.json",
        "bash train.sh -c vllm",
        "sh -c 'echo \"a; vllm\" > deepspeed # ; sglang' vllm",
        "sh -c 'echo \"vllm'",
        "env words -",
        "'' vllm",
        pytest.param("python -m " * 2000 + "x vllm", id="nested too deeply"),
    ],
)
def test_a_mention_of_a_launcher_does_not(submit, command):
    assert submit(command) == (False, [])


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("deepspeed --num_gpus 2 train.py", "--num_gpus"),
        ("deepspeed --master_port 29501 --no_local_rank --num_gpu=2 train.py", "--num_gpus"),
        ("sh -c 'deepspeed -q -i localhost:0 train.py; deepspeed -i localhost:0 test.py'", "--include"),
        ("python -m deepspeed.launcher.runner --exclude=localhost:0 train.py", "--exclude"),
        ("ds --num_nodes 1 train.py", "--num_nodes"),
        ("deepspeed -H hosts train.py", "--hostfile"),
        ("deepspeed --module train --num_gpus 2", None),
        ("deepspeed --master_port 29501 train.py --include x", None),
        ("vllm serve --num_gpus 2", None),
    ],
)
def test_deepspeed_flags_that_choose_cards_are_warned_of(submit, command, flag):
    assert [f"when given {flag}:" in line for line in submit(command)[1]] == [True] * bool(flag)


@pytest.mark.parametrize(
    ("flags", "setting", "program", "by_index"),
    [
        ([], None, "train", False),
        ([], None, "vllm", True),
        ([], "true", "train", True),
        ([], "false", "vllm", False),
        (["--indices"], "false", "train", True),
        (["--uuids"], "true", "vllm", False),
    ],
)
def test_the_flag_then_the_setting_then_the_command(server, flags, setting, program, by_index):
    server.settings.write_text(f"queue.indices = {setting}" if setting else "")
    (server.folder / program).symlink_to("/bin/sh")
    result = server.run("run", "-g", 2, "-g", 1, *flags, "--", server.folder / program, "-c", SHOW)
    ids = "1,2 PCI_BUS_ID" if by_index else "GPU-b,GPU-c unset"
    assert (result.stdout, result.stderr) == (f"{ids} GPU-b,GPU-c 1,2\n", "")
    # Only for indices, and not again at the grant.
    assert server.calls("pci_info") == 3 * by_index


def test_both_flags_are_refused(server):
    assert "not allowed with" in server.error("run", "--indices", "--uuids", "--", "true", code=125)


def test_uuids_do_not_load_the_binding(server):
    server.variables["PYTHONPROFILEIMPORTTIME"] = "1"
    imported = {line.rpartition("|")[2].strip() for line in server.run("run", "--", "true").stderr.splitlines()}
    assert "gpuwho.queue.wrapper.variables" in imported
    assert not imported & {"pynvml", "typing"}


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([A, B, "fault gpu=0 code=15"], "GPU 0 is unknown: cannot be read: the GPU is lost"),
        ([A, B, C, "fault gpu=2 call=handle code=4"], "GPU 2 is unknown: cannot be read: permission denied"),
        ([A, B, "fault gpu=0 call=memory code=4"], "GPU 0 is unknown: its memory cannot be read: permission denied"),
        ([A, B, "fault gpu=0 call=mig_mode code=4"], "GPU 0 is unknown: its MIG mode cannot be read: permission"),
        ([A, B, "fault gpu=0 call=uuid code=3"], "GPU 0 has no UUID"),
        ([A, B, f"{C} mig=1"], "MIG is on for GPU 2"),
        ([f"{A} bus=9", B], "the driver does not list the GPUs in PCI bus order"),
        ([f"{A} bus=257", f"{B} bus=na", C], "the driver does not list the GPUs in PCI bus order"),
        ([A, B, "fault gpu=0 call=pci_info code=999"], "the PCI address of GPU 0 cannot be read"),
    ],
)
def test_an_index_that_could_be_wrong_is_refused_once(server, lines, cause):
    server.play(*lines)
    result = server.run("run", "-g", 1, "--indices", "--", "sh", "-c", SHOW)
    assert (result.returncode, result.stdout) == (0, "GPU-b unset GPU-b 1\n")
    assert result.stderr.startswith(REFUSAL + cause)
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize(
    "lines",
    [[f"{A} unlisted=9G", B], [f"{A} bus=na", f"{B} bus=na"], [f"{A} bus=9", B, "fault call=pci_info code=13"]],
)
def test_what_shifts_no_number_is_no_objection(server, lines):
    server.play(*lines)
    result = server.run("run", "-g", 1, "--indices", "--", "sh", "-c", SHOW)
    assert (result.stdout, result.stderr) == ("1 PCI_BUS_ID GPU-b 1\n", "")


def test_a_hung_call_gives_uuids_and_takes_no_signals(server, queue):
    server.settings.write_text('snapshot.driver_timeout = "1s"')
    server.play(A, B, "fault call=pci_info hang=1")
    job = queue.submit("-g", 1, "--indices").await_start()
    assert job.gpus == "GPU-b"
    job.wrapper.terminate()
    assert job.wrapper.wait(60) == 128 + signal.SIGTERM
    assert job.wrapper.stderr.read().count(REFUSAL + "the PCI addresses cannot be read") == 1


@pytest.mark.parametrize(
    ("before", "after", "ids", "said"),
    [
        ([A, B], [A, B, "fault gpu=0 code=15"], "GPU-b", "GPU 0 is unknown"),
        ([A, B], [B], "GPU-b", "the card that was GPU 0 is no longer listed"),
        ([A, B, "fault gpu=0 code=15"], [B], "GPU-b", "the card that was GPU 0 is no longer listed"),
        ([A, B], [A, B, f"{C} bus=0"], "GPU-b", "PCI bus order"),
        ([A, B, "fault gpu=0 code=15"], [A, B], "1", "gets indices after all"),
    ],
)
def test_the_cards_change_during_the_wait(server, queue, before, after, ids, said):
    server.play(*before)
    holder, job = queue.running("-g", 1), queue.submit("-g", 1, "--indices")
    while " is waiting: " not in (line := job.wrapper.stderr.readline()):
        assert line.startswith(REFUSAL)
    server.play(*after)
    holder.finish()
    job.finish()
    assert job.gpus == ids
    assert said in job.wrapper.stderr.read()
