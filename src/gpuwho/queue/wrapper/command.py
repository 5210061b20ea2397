"""A job's command: finding it before the wait, and starting it after."""

import errno
import os
import signal
import stat

from gpuwho import _native
from gpuwho.errors import InputError
from gpuwho.live.runtime.job import Job
from gpuwho.queue import job_files

NOT_EXECUTABLE, NOT_FOUND = 126, 127


class CannotRun(InputError):
    def __init__(self, name: str, code: int) -> None:
        super().__init__(f"{name}: {'command not found' if code == errno.ENOENT else os.strerror(code)}")
        self.exit_code = NOT_FOUND if code == errno.ENOENT else NOT_EXECUTABLE


def _find(name: str, environment: dict[bytes, bytes]) -> str:
    """As a shell does: a folder of PATH that cannot be searched is passed over."""
    code, folders = errno.ENOENT, os.fsdecode(environment.get(b"PATH", os.defpath)).split(":")
    for path in [name] if "/" in name else [f"{folder or '.'}/{name}" for folder in folders]:
        try:
            mode = os.stat(path).st_mode
        except OSError as error:
            code = error.errno or code if "/" in name else code
            continue
        if stat.S_ISREG(mode) and os.access(path, os.X_OK):
            return path
        if "/" in name or not stat.S_ISDIR(mode):
            code = errno.EISDIR if stat.S_ISDIR(mode) else errno.EACCES
    raise CannotRun(name, code)


def _check_interpreter(path: str, environment: dict[bytes, bytes]) -> None:
    try:
        with open(path, "rb") as file:
            line = file.readline(256)
    except OSError:
        return
    # Not split(), which would drop the CR of a script that was saved on Windows.
    words = os.fsdecode(line[2:]).rstrip("\n").replace("\t", " ").strip(" ").split(" ")
    if line.startswith(b"#!") and words[0] and b"\0" not in line:
        is_env = words[0].endswith("/env") and len(words) == 2 and not words[1].startswith("-")
        try:
            for name in words[: 1 + is_env]:
                _find(name, environment)
        except CannotRun as error:
            error.args = (f"{path}: its #! line names {error}",)
            raise


def callers_environment() -> dict[bytes, bytes]:
    """Python sets LC_CTYPE for itself in the C locale, which the command would not have had."""
    environment = dict(os.environb)
    if b"LC_CTYPE" in environment:
        with open("/proc/self/environ", "rb") as file:
            original = dict([entry.partition(b"=")[::2] for entry in file.read().split(b"\0")])
        del environment[b"LC_CTYPE"]
        environment |= {key: value for key, value in original.items() if key == b"LC_CTYPE"}
    return environment


class Command:
    def __init__(self, words: list[str], stored_environment: dict[bytes, bytes] | None = None) -> None:
        """Raises CannotRun now, rather than after a night's wait. A submitted one has its own session."""
        self._is_detached = stored_environment is not None
        self._environment = callers_environment() if stored_environment is None else stored_environment
        self.words, self._path = words, _find(words[0], self._environment)
        _check_interpreter(self._path, self._environment)
        self._callers_mask = set() if self._is_detached else signal.pthread_sigmask(signal.SIG_BLOCK, ())

    def missing_script(self) -> str | None:
        """The script that the command gives an interpreter, if there is no such file yet."""
        program, script = os.path.basename(self.words[0]), [*self.words, ""][1]
        is_script = program.startswith(("python", "bash", "sh")) and script.endswith((".py", ".sh"))
        return script if is_script and not os.path.exists(script) else None

    def start(self, runtime_dir: str, job: Job, variables: dict[str, str]) -> int:
        """The pid. The lease names the process before it runs the command, whenever the wrapper is killed."""
        environment = self._environment | {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
        entries = [name + b"=" + value for name, value in environment.items()]

        def spawn(path: str, words: list[str]) -> int:
            arguments = os.fsencode(path), list(map(os.fsencode, words)), entries, self._callers_mask
            return job_files.append_to_lease(
                runtime_dir, job.id, lambda lease: _native.spawn(*arguments, lease, job.tag, self._is_detached)
            )

        try:
            try:
                return spawn(self._path, self.words)
            except OSError as error:
                if error.errno != errno.ENOEXEC:
                    raise
            # A script without a #! line, which a shell would run itself.
            return spawn("/bin/sh", ["/bin/sh", "-c", '"$0" "$@"', *self.words])
        except OSError as error:
            if isinstance(error.filename, bytes):
                raise CannotRun(self.words[0], error.errno or 0) from None
            raise
