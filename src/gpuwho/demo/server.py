"""Stages the simulated server in a temporary folder: a scenario for the driver, and a /proc to match."""

import ctypes
import os
import shutil
import signal
import tempfile
import threading
import time
from pathlib import Path

from gpuwho.demo import SIMULATED_DRIVER, cast
from gpuwho.procs.boot import TICKS_PER_S
from gpuwho.procs.user_names import assume_names

_UPTIME_S = 60 * 86400
_STEP_S = 0.25


class SimulatedServer:
    """While entered, this process sees only the simulated driver, and every place is a temporary one."""

    def __enter__(self) -> "SimulatedServer":
        self._folder = Path(tempfile.mkdtemp(prefix="gpuwho-demo-"))
        self._began = time.monotonic()
        self._stopping = threading.Event()
        for name in ("proc", "run", "state"):
            (self._folder / name).mkdir()
        (self._folder / "proc/stat").write_text(f"btime {int(time.time()) - _UPTIME_S}\n")
        for variable, name in {
            "GPUWHO_SIM_SCENARIO": "scenario",
            "GPUWHO_PROC_ROOT": "proc",
            "GPUWHO_RUNTIME_DIR": "run",
            "GPUWHO_STATE_DIR": "state",
            "GPUWHO_CONFIG": "gpuwho.toml",
            "GPUWHO_IGNORE_FILE": "/dev/null",
        }.items():
            os.environ[variable] = str(self._folder / name)
        assume_names(cast.USERS)
        self._stage(0)
        # Once a library of this name is loaded, the loader gives it to whoever asks for that name.
        ctypes.CDLL(SIMULATED_DRIVER)
        self._animator = threading.Thread(target=self._animate, daemon=True)
        self._animator.start()
        return self

    @property
    def settings_file(self) -> Path:
        return self._folder / "gpuwho.toml"

    @property
    def state_dir(self) -> str:
        return str(self._folder / "state")

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._animator.join()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _animate(self) -> None:
        # Signals are for the command, which may be waiting for one.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        while not self._stopping.wait(_STEP_S):
            self._stage(time.monotonic() - self._began)

    def _stage(self, elapsed_s: float) -> None:
        running = cast.running_at(elapsed_s)
        lines = []
        for index in range(cast.GPU_COUNT):
            here = [process for process in running if index in process.job.gpus]
            lines.append(f'gpu name="{cast.GPU_NAME}" util={min(sum(process.util for process in here), 100)}')
            lines += [f"process gpu={index} pid={p.pid} mem={p.mem_mib}M util={p.util}" for p in here]
        for process in running:
            self._stage_process(process)
        draft = self._folder / "scenario.new"
        draft.write_text("\n".join(lines) + "\n")
        draft.replace(self._folder / "scenario")

    def _stage_process(self, process: cast.Running) -> None:
        folder = self._folder / f"proc/{process.pid}"
        if folder.exists():
            return
        folder.mkdir()
        start_ticks = int((_UPTIME_S + process.started_s) * TICKS_PER_S)
        (folder / "stat").write_text(f"{process.pid} (python) S 1 {'0 ' * 17}{start_ticks} 0\n")
        (folder / "status").write_text(f"Name:\tpython\nUid:\t{process.job.uid}\n")
        (folder / "cgroup").write_text(process.job.cgroup + "\n")
        (folder / "cmdline").write_text(process.job.command.replace(" ", "\0") + "\0")
