"""The variables that tell a job its cards: by UUID, or by index for the programs that take only numbers."""

import re
import signal
from collections.abc import Callable, Collection, Iterator, Sequence

from gpuwho.errors import DriverError
from gpuwho.live.model import Gpu
from gpuwho.live.snapshot import Snapshotter

_PACKAGES = ("deepspeed", "vllm", "sglang")
_ALIASES = {"ds": "deepspeed", "deepspeed.pt": "deepspeed"}
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "fish")
_CONDAS = ("conda", "mamba", "micromamba")
# Each runs the command that follows its own arguments. The last line has a shell's own words.
_PREFIXES = (
    *("env", "nohup", "setsid", "nice", "ionice", "stdbuf", "timeout", "taskset", "numactl", "srun", "mpirun"),
    *("uv", "uvx", "poetry", "pdm", "pipenv", "pipx", "pixi", "torchrun", *_CONDAS),
    *("exec", "command", "time", "if", "then", "elif", "else", "while", "until", "do", "!", "{"),
)
# Flags of a prefix whose value is often named after a launcher.
_NAMING_FLAGS = dict.fromkeys(_CONDAS, ("-n", "--name", "-p", "--prefix")) | {"srun": ("-J", "--job-name")}
# Patterns are left as text, so that only a command that mentions a launcher pays for compiling them.
_PYTHON = r"python[\d.]*t?"
_QUOTED = r"""'([^']*)'|"((?:\\.|[^"\\])*)"|\\(.)"""
_SHELL_TOKEN = rf"(?P<end>#[^\n]*|[;&|()`\n])|(?:{_QUOTED}|[^\s;&|()`])+"

# With any of these, DeepSpeed's launcher numbers the cards itself, or refuses to start.
_DEEPSPEED_CHOOSERS = ("--num_gpus", "--num_accelerators", "--num_nodes", "--include", "--exclude", "--hostfile")
_DEEPSPEED_SHORT_FLAGS = {"-i": "--include", "-e": "--exclude", "-H": "--hostfile"}
_DEEPSPEED_SWITCHES = ("--module", "--no_", "--force_multi", "--save_pid", "--bind_cores_to_rank", "-q", "--quiet")

_Launch = tuple[str, Sequence[str]]
"""A launcher's name and its arguments."""


class JobVariables:
    """Made at submission, which does the slow work. `indices` is the flag, or None. Driver trouble never raises."""

    def __init__(
        self,
        snapshotter: Snapshotter,
        words: Sequence[str],
        indices: bool | None,
        gpus: list[Gpu],
        say: Callable[[str], None],
    ) -> None:
        self._snapshotter, self._submitted, self._say = snapshotter, gpus, say
        self._in_bus_order: list[str | None] | None = None
        self._last_objection: str | None = None
        launches = _find_launches(words)
        for name, arguments in launches:
            if name == "deepspeed" and (flag := _deepspeed_chooser(arguments)):
                say(f"DeepSpeed does not keep to the granted GPUs when given {flag}: use `gpuwho run --gpus N` instead")
                break
        if indices is None:
            indices = snapshotter.settings.queue_indices
        self._wants_indices = bool(launches) if indices is None else indices
        if self._wants_indices:
            self._check_indices(gpus)

    def for_grant(self, ids: Collection[str], gpus: list[Gpu]) -> dict[str, str]:
        """`gpus` is every card, from the snapshot that granted `ids`."""
        devices = [gpu.device for gpu in gpus if gpu.device.id in ids]
        by_index = self._wants_indices and self._check_indices(gpus)
        return self._snapshotter.backend.job_variables(devices, by_index) | {
            "GPUWHO_GPU_UUIDS": ",".join([device.key for device in devices]),
            "GPUWHO_GPU_INDICES": ",".join([str(device.index) for device in devices]),
        }

    def _check_indices(self, gpus: list[Gpu]) -> bool:
        """Whether an index is sure to select the right card. Tells the user when the answer or its cause changes."""
        objection = _card_objection(gpus) or _list_objection(self._submitted, gpus) or self._order_objection(gpus)
        if objection != self._last_objection:
            self._last_objection = objection
            if objection:
                self._say(f"the job gets UUIDs, because an index could select the wrong GPU: {objection}")
            else:
                self._say("the job gets indices after all: they are safe again")
        return not objection

    def _order_objection(self, gpus: list[Gpu]) -> str | None:
        ids = [gpu.uuid for gpu in gpus]
        # A card keeps its address, so the grant need not ask the driver about the same list again.
        if ids == self._in_bus_order:
            return None
        from gpuwho.devices.readings import UNSUPPORTED, Reading

        monitor = self._snapshotter.backend.monitor()

        def read_addresses() -> list[Reading]:
            # This thread may hang for good, and must not then take the signals that the wrapper waits for.
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            return [monitor.read_bus_address(gpu.device) for gpu in gpus]

        try:
            readings = monitor.within(self._snapshotter.patience_s(), read_addresses)
        except DriverError as error:
            return f"the PCI addresses cannot be read: {error}"
        for gpu, reading in zip(gpus, readings, strict=True):
            if isinstance(reading, str) and reading != UNSUPPORTED:
                return f"the PCI address of GPU {gpu.index} cannot be read"
        addresses = [reading for reading in readings if not isinstance(reading, str)]
        if addresses != sorted(addresses):
            return "the driver does not list the GPUs in PCI bus order"
        self._in_bus_order = ids
        return None


def _card_objection(gpus: list[Gpu]) -> str | None:
    """A program counts only the cards that it can use, so any other card may shift the numbers."""
    for gpu in gpus:
        # A card that is unknown only for memory that nobody claims is counted as usual.
        if not gpu.listed or (gpu.state == "unknown" and "cannot be read" in gpu.reason):
            return f"GPU {gpu.index} is unknown: {gpu.reason}"
        if gpu.mig:
            return f"MIG is on for GPU {gpu.index}"
        if not gpu.uuid:
            return f"GPU {gpu.index} has no UUID"
    return None


def _list_objection(submitted: list[Gpu], gpus: list[Gpu]) -> str | None:
    listed = {gpu.uuid for gpu in gpus}
    for gpu in submitted:
        # A card that had no UUID can be missed only by the count.
        if gpu.uuid not in listed and (gpu.uuid or len(gpus) < len(submitted)):
            return f"the card that was GPU {gpu.index} is no longer listed"
    return None


def _find_launches(words: Sequence[str]) -> list[_Launch]:
    text = " ".join(words)
    try:
        return list(_launches(words)) if any(name in text for name in (*_PACKAGES, *_ALIASES)) else []
    except RecursionError:
        return []


def _program(word: str) -> str:
    name = word.rpartition("/")[2].partition("@")[0]  # uvx takes NAME@VERSION
    return "python" if re.fullmatch(_PYTHON, name) else _ALIASES.get(name, name)


def _launches(words: Sequence[str]) -> Iterator[_Launch]:
    """The launchers that a command runs. Where a word may be a flag's value or the program, it is tried as both."""
    prefix = ""
    for position, word in enumerate(words):
        name, rest, previous = _program(word), words[position + 1 :], words[position - 1] if position else ""
        if prefix == "env" and previous == "-S":
            yield from _script_launches(" ".join(words[position:]))
        elif re.match(r"\w+=", word) or previous in _NAMING_FLAGS.get(prefix, ()):
            continue
        elif previous in ("-m", "--module") and word.partition(".")[0] in _PACKAGES:
            yield word.partition(".")[0], rest
        elif name in _PACKAGES:
            yield name, rest
        elif name == "python":
            yield from _python_launches(rest)
        elif name == "accelerate":
            # It starts its ranks with torchrun, but in them older releases of DeepSpeed's library want numbers too.
            if any(argument.startswith(("--use_deepspeed", "--use-deepspeed", "--deepspeed_")) for argument in rest):
                yield name, rest
        elif name in _SHELLS:
            yield from _shell_launches(rest)
        elif name == "eval":
            yield from _script_launches(" ".join(rest))
        elif name in _PREFIXES or name.startswith("$"):  # such as $PYTHON
            prefix = name
            continue
        elif prefix and _may_precede_program(word, previous):
            continue
        return


def _may_precede_program(word: str, previous: str) -> bool:
    """Whether a prefix's argument is a flag, a number, a subcommand or a flag's value."""
    if word.startswith("-") or word[:1].isdigit() or word in ("run", "tool"):
        return True
    return previous.startswith("-") and previous != "--" and "=" not in previous and not word.endswith((".py", ".sh"))


def _python_launches(arguments: Sequence[str]) -> Iterator[_Launch]:
    rest = iter(arguments)
    for word in rest:
        if flag := re.fullmatch(r"-[bBdEiIOPqsSuvx]*([mcWX])(.*)", word, re.DOTALL):
            value = flag[2] or next(rest, "")
            if flag[1] == "m":
                package = value.partition(".")[0]
                yield from _launches(["torchrun" if value.startswith("torch.distributed.") else package, *rest])
            if flag[1] in "mc":
                return
        elif not word.startswith("-"):
            if (name := _program(word)) in _PACKAGES:
                yield name, list(rest)
            return


def _shell_launches(arguments: Sequence[str]) -> Iterator[_Launch]:
    has_script = False
    for previous, word in zip(["", *arguments], arguments, strict=False):
        if word.startswith(("-", "+")):
            has_script = has_script or bool(re.fullmatch(r"-\w*c\w*", word))
        elif not re.fullmatch(r"[-+]\w*[oO]", previous):
            if has_script:
                yield from _script_launches(word)
            return


def _script_launches(script: str) -> Iterator[_Launch]:
    """shlex would do, but it fails on an open quote, takes `$#` for a comment, and hides the line ends."""
    commands: list[list[str]] = [[]]
    for token in re.finditer(_SHELL_TOKEN, script.replace("\\\n", ""), re.DOTALL):
        if token["end"]:
            commands.append([])
        else:
            commands[-1].append(re.sub(_QUOTED, r"\1\2\3", token[0], flags=re.DOTALL))
    for command in commands:
        yield from _launches(command)


def _deepspeed_chooser(arguments: Sequence[str]) -> str | None:
    """The first flag with which DeepSpeed chooses cards itself. Those after the script's name are the script's."""
    rest = iter(arguments)
    for word in rest:
        if not word.startswith("-") or word == "--":
            break
        typed = _DEEPSPEED_SHORT_FLAGS.get(word[:2]) or word.partition("=")[0]
        for flag in _DEEPSPEED_CHOOSERS:
            if flag.startswith(typed):  # its parser accepts abbreviations
                return flag
        if "=" not in word and not word.startswith(_DEEPSPEED_SWITCHES):
            next(rest, None)
    return None
