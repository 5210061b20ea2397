"""The made-up machine on which samples are recorded, and on which they are opened again."""

import fcntl
import os
import re
import shutil
import struct
import subprocess
from pathlib import Path
from typing import NamedTuple

from tests.support.fake_proc import FakeProc
from tests.support.server import start_ticks

SAMPLES = Path(__file__).with_name("samples")
MIDNIGHT = 1_790_812_800  # 2026-10-01 00:00 UTC: a new day, month and quarter
BOOTED = MIDNIGHT - 3 * 86_400
BOOT_ID = "3c8b5f0e-7a41-4d2c-9e57-0b6f1d8a2c34"
LAST_TICK = MIDNIGHT + 1530
PAUSED_AT = LAST_TICK
NOW = LAST_TICK + 10

H100, A100 = 'name="NVIDIA H100 80GB HBM3"', 'name="NVIDIA A100-SXM4-40GB" total=40G'
CARDS = {"atlas": (H100, H100, A100, A100, A100), "boreas": (A100, H100), "castor": (H100,)}
_WRITE_LOCK = struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0)


class Process(NamedTuple):
    pid: int
    uid: int
    cmd: str
    cgroup: str
    mem: str
    util: int = 0
    gpus: tuple[int, ...] = (0,)
    mount: str = ""


def shell(uid):
    return f"/user.slice/user-{uid}.slice/session-4.scope"


def slurm(job):
    return f"/system.slice/slurmstepd.scope/job_{job}/step_0/user/task_0"


DOCKER = f"/system.slice/docker-{'5e' * 32}.scope"
TRAINING = Process(4101, 71001, "python train.py --lr 3e-4", shell(71001), "30G", 88)
SLURM_JOB = Process(4102, 71002, "python -m torch.distributed.run fit.py", slurm(4242), "21G", 64, (1, 2))
NOTEBOOK = Process(4103, 71003, "python -m ipykernel", "/system.slice/jupyter-carmen.service", "846M", 0, (1,))
CONTAINER = Process(4104, 0, "python serve.py", DOCKER, "9G", 23, (2,), "/home/dana/proj")
SERVICE = Process(4105, 998, "ollama runner", "/system.slice/ollama.service", "5G", 7, (2,))
SECOND_PATH = Process(4106, 71001, "python eval.py", slurm(4243), "6G", 41)
AWKWARD = Process(4107, 71005, '=sum --note "café, 1"', shell(71005), "2G", 12, (1,))
DESKTOP = Process(4108, 120, "/usr/lib/xorg/Xorg", "/system.slice/gdm.service", "60M", 0, (4,))
RUNNING_NOW = (TRAINING._replace(mem="44G"), NOTEBOOK, CONTAINER, AWKWARD, DESKTOP)


def build_library(folder):
    """Compile machine.c, and return the value for LD_PRELOAD."""
    library, source = folder / "machine.so", Path(__file__).with_name("machine.c")
    clean = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    compiler = os.environ.get("CC", "cc")
    subprocess.run(
        [compiler, "-shared", "-fPIC", "-D_GNU_SOURCE", source, "-o", library, "-ldl"], check=True, env=clean
    )
    return f"{os.environ.get('LD_PRELOAD', '')} {library}".strip()


def real_boot_id():
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def uuid(name, index):
    return f"GPU-{name[:4].encode().hex()}-0000-4000-8000-{index:012}"


class Machine:
    def __init__(self, server, library, name="atlas"):
        self.server, self.name = server, name
        self.recorded_pids = {}
        self._descriptors = []
        self._clock = server.folder / "clock"
        self._proc = FakeProc(server.folder / "proc")
        self._proc.boot(BOOTED, BOOT_ID)
        self._proc.add(2, name=b"kthreadd", argv=(), ppid=0)
        self._present = set()
        server.variables |= {
            "LD_PRELOAD": library,
            "MACHINE_CLOCK": str(self._clock),
            "MACHINE_BOOTED": str(BOOTED),
            "MACHINE_NAME": name,
            "GPUWHO_PROC_ROOT": str(self._proc.root),
            "PATH": f"{Path(server.command).parent}:/usr/bin:/bin",
            "CUDA_VISIBLE_DEVICES": "",
            "GPUWHO_TICKET": "",
        }
        self.set_clock(NOW)
        self.show()

    def set_clock(self, now):
        self.now = now
        draft = self._clock.with_suffix(".new")
        draft.write_text(str(now))
        draft.replace(self._clock)

    def show(self, *processes, first_card="", more=()):
        """Make these the processes on the cards, and in /proc."""
        for pid in self._present - {process.pid for process in processes}:
            self._proc.remove(pid)
        self._present = {process.pid for process in processes}
        lines = []
        for index, model in enumerate(CARDS[self.name]):
            util = sum(process.util for process in processes if index in process.gpus)
            gauges = f"util={min(util, 100)} watts={70 + 4 * util} celsius={30 + util // 3} tx_kb={900 * util}"
            counters = f"energy_mj={(self.now - BOOTED) * (300_000 - 50_000 * index)} {first_card * (index == 0)}"
            lines.append(f"gpu {model} uuid={uuid(self.name, index)} accounting=1 {gauges} {counters}")
        for pid, uid, cmd, cgroup, mem, util, gpus, mount in processes:
            mounts = f"90 80 8:1 {mount} /workspace rw - ext4 /dev/sda1 rw\n" if mount else ""
            ticks = (MIDNIGHT - 7200 - BOOTED + pid % 100) * 100
            self._proc.add(pid, uid, cmd.encode().split(), ticks, cgroup=f"0::{cgroup}\n", mountinfo=mounts)
            lines += [f"process gpu={gpu} pid={pid} mem={mem} util={util}" for gpu in gpus]
        self.server.play(*lines, *more)

    def restore(self, samples, state="atlas"):
        """Put the settings and a state directory in place, and the other directories beside it."""
        self.samples = samples
        for name in ("gpuwho.toml", "ignore.conf"):
            _copy(samples / name, self.server.folder / name)
        for folder in (samples / "state").iterdir():
            _copy(folder, self.server.state_dir if folder.name == state else self.server.folder / folder.name)
        for folder in ("state/spool", "state/marks", "run", "run/queue", "run/leases"):
            (self.server.folder / folder).mkdir(exist_ok=True)
            (self.server.folder / folder).chmod(0o755 if folder == "run" else 0o1777)
        self.show(*RUNNING_NOW * (state == "atlas"))

    def restore_published(self):
        for name in ("prompt", "snapshot.json"):
            _copy(self.samples / "run" / name, self.server.runtime_dir / name)
        prompt = self.server.runtime_dir / "prompt"
        prompt.write_text(prompt.read_text().replace(BOOT_ID, real_boot_id()))

    def restore_queue(self):
        """Give the recorded jobs what no file keeps: live processes, locks, and FIFOs that someone has open."""
        queue, leases = self.server.runtime_dir / "queue", self.server.runtime_dir / "leases"
        _copy(self.samples / "run/queue", queue)
        _copy(self.samples / "run/leases", leases)
        for folder in (queue, leases):
            folder.chmod(0o1777)
        stand_ins = {}

        def stand_in(match):
            prefix, pid = match[1], int(match[2])
            if pid not in stand_ins:
                stand_ins[pid] = self.server.job().pid
                self.recorded_pids[stand_ins[pid]] = pid
            return f"{prefix}pid={stand_ins[pid]}\t{prefix}ticks={start_ticks(stand_ins[pid])}"

        for path in [*queue.glob("*.ticket"), *leases.iterdir()]:
            text = re.sub(r"\b(job_|)pid=([1-9]\d*)\S*\t\1ticks=\S+", stand_in, path.read_text())
            path.write_text(text)
            os.utime(path, (float(re.search(r"\barrived=(\S+)", text)[1]),) * 2)
        for path in queue.glob("*.ticket"):
            self._descriptors.append(os.open(path, os.O_RDWR))
            fcntl.fcntl(self._descriptors[-1], fcntl.F_OFD_SETLK, _WRITE_LOCK)
        for name in (self.samples / "run/fifos").read_text().split():
            os.mkfifo(queue / name, 0o600)
            self._descriptors.append(os.open(queue / name, os.O_RDWR | os.O_NONBLOCK))
        for path in queue.glob("pause-*"):
            os.utime(path, (PAUSED_AT, PAUSED_AT))

    def close(self):
        for descriptor in self._descriptors:
            os.close(descriptor)


def _copy(source, target):
    """With the modes and times that git does not keep."""
    if source.is_dir():
        target.mkdir(exist_ok=True)
        for child in source.iterdir():
            _copy(child, target / child.name)
    else:
        shutil.copyfile(source, target)
    target.chmod(0o755 if source.is_dir() else 0o644)
    os.utime(target, (LAST_TICK, LAST_TICK))
