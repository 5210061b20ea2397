"""A simulated server in a temporary folder: the simulated driver, real processes and the installed command."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from gpuwho.demo import SIMULATED_DRIVER
from tests.support.conditions import eventually

# `pip install --target`, as for the sanitizers, puts the commands beside the package.
_BESIDE_PACKAGE = Path(SIMULATED_DRIVER).parents[2] / "bin/gpuwho"
GPUWHO = str(_BESIDE_PACKAGE if _BESIDE_PACKAGE.exists() else Path(sys.executable).with_name("gpuwho"))
MIB, GIB = 1 << 20, 1 << 30


def start_ticks(pid):
    return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19])


def process_state(pid):
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0].decode()


class Server:
    def __init__(self, folder):
        self.folder = folder
        self.command = GPUWHO
        self.scenario = folder / "scenario"
        self.trace = folder / "trace"
        self.settings = folder / "gpuwho.toml"
        self.rules = folder / "ignore.conf"
        self.runtime_dir = folder / "run"
        self.state_dir = folder / "state"
        self.variables = {
            "LD_LIBRARY_PATH": os.path.dirname(SIMULATED_DRIVER),
            "GPUWHO_SIM_SCENARIO": str(self.scenario),
            "GPUWHO_CONFIG": str(self.settings),
            "GPUWHO_IGNORE_FILE": str(self.rules),
            "GPUWHO_RUNTIME_DIR": str(self.runtime_dir),
            "GPUWHO_STATE_DIR": str(self.state_dir),
            "GPUWHO_PROC_ROOT": "",
            "GPUWHO_SYS_ROOT": str(folder / "sys"),
            "XDG_RUNTIME_DIR": str(folder),
            "XDG_STATE_HOME": str(folder / "home"),
            "NO_COLOR": "",
            "TERM": "xterm",
            "TZ": "UTC",
            "LC_ALL": "C.UTF-8",
            "no_proxy": "*",
        }
        self._children = []
        self._revision = 0
        self.rules.touch()
        self.play("gpu")

    @property
    def env(self):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("SLURM_", "JUPYTER"))}
        return inherited | self.variables

    def play(self, *lines, traced=False):
        """Replace the scenario."""
        self._revision += 1
        text = "\n".join([f"driver trace={self.trace}"] * traced + list(lines)) + "\n"
        draft = self.scenario.with_suffix(".new")
        draft.write_bytes(text.encode(errors="surrogateescape"))
        # Inodes are reused and clocks are coarse, so the driver is given a time that is sure to be new.
        os.utime(draft, (self._revision, self._revision))
        draft.chmod(0o666)
        draft.replace(self.scenario)

    def calls(self, name):
        """How often a traced driver was asked this."""
        return self.trace.read_text().split().count(name) if self.trace.exists() else 0

    def await_looks(self, count=1):
        """Return once a traced driver has seen this many more snapshots begin and end."""
        target = self.calls("count") + count + 1
        eventually(lambda: self.calls("count") >= target)

    def await_watching(self, waiter):
        """Return once `waiter` holds a pidfd, beside those of the simulated driver inside it."""
        drivers = self.scenario.read_text().count("tied=1")
        descriptors = Path(f"/proc/{waiter.pid}/fd")

        def pidfds():
            with contextlib.suppress(FileNotFoundError):
                return sum("pidfd" in os.readlink(link) for link in descriptors.iterdir())

        eventually(lambda: (pidfds() or 0) > drivers)

    def spawn(self, *command, **keywords):
        keywords.setdefault("env", self.env)
        child = subprocess.Popen(command, **keywords)
        self._children.append(child)
        return child

    def job(self, name="sleep", **keywords):
        """A real process that does nothing until it is killed."""
        child = self.spawn(name, "600", executable="sleep", **keywords)
        eventually(lambda: Path(f"/proc/{child.pid}/cmdline").read_bytes().endswith(b"\0" + b"600\0"))
        return child

    def start(self, *arguments, **keywords):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return self.spawn(self.command, *map(str, arguments), **pipes | keywords)

    def run(self, *arguments, **keywords):
        return finish(self.start(*arguments, **keywords))

    def output(self, *arguments, **keywords):
        """The stdout of a command that must succeed."""
        result = self.run(*arguments, **keywords)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def error(self, *arguments, code=1, **keywords):
        """The one line of a command that must fail."""
        result = self.run(*arguments, **keywords)
        assert (result.returncode, result.stdout or "") == (code, ""), result.stderr
        assert result.stderr.startswith("gpuwho: ")
        assert result.stderr.count("\n") == 1, result.stderr
        return result.stderr

    def json(self, *arguments, **keywords):
        return json.loads(self.output(*arguments, "--json", **keywords))

    def gpus(self, *arguments):
        return self.json(*arguments)["gpus"]

    def events(self):
        """The event log's lines, read without gpuwho."""
        text = "".join(path.read_text() for path in sorted(self.state_dir.glob("events-*.jsonl")))
        return [json.loads(line) for line in text[: text.rfind("\n") + 1].splitlines()]

    def rows(self, *arguments):
        """A report's rows by user."""
        return {row["user"]: row for row in self.json("report", *arguments)["users"]}

    def python(self, script, **keywords):
        """The stdout of a script that must succeed, in an interpreter of its own."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        result = finish(self.spawn(sys.executable, "-c", script, **pipes | keywords))
        assert result.returncode == 0, result.stderr
        return result.stdout

    def processes(self):
        """The living processes that were started for this server, and their descendants in any session."""
        marker, found = f"={self.folder}/".encode(), []
        for pid in sorted(int(name) for name in os.listdir("/proc") if name.isdigit()):
            with contextlib.suppress(OSError):
                found += [pid] * (marker in Path(f"/proc/{pid}/environ").read_bytes())
        return found

    def detached(self):
        """The living processes that `submit` started for this server, and their commands."""
        if not any(self.state_dir.glob("spool/submitted.*")):
            return []
        own, found = {child.pid for child in self._children} | {os.getsid(0)}, []
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                found += [pid] * (os.getsid(pid) not in own)
        return found

    def kill_detached(self):
        _kill_all(self.detached)

    def close(self):
        """A parker or a watchdog outlives its job, and would write in the folder while that is being removed."""
        _kill_all(self.processes)
        for child in self._children:
            child.kill()
            child.wait()
            for pipe in filter(None, (child.stdin, child.stdout, child.stderr)):
                pipe.close()


def _kill_all(living):
    """All at one instant, as a power cut would."""
    while pids := living():
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)


def finish(child):
    stdout, stderr = child.communicate(timeout=90)
    return subprocess.CompletedProcess(child.args, child.returncode, stdout, stderr)


def holds(process, gpu=0, mem="1G", **more):
    """A scenario line for a real process, listed for as long as it lives."""
    return f"process gpu={gpu} pid={process.pid} mem={mem} tied=1" + "".join(f" {k}={v}" for k, v in more.items())
