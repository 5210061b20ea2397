"""Recognising the launchers that call `int()` on the names of their GPUs."""

import re
from collections.abc import Iterator, Sequence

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


def find_launches(words: Sequence[str]) -> list[_Launch]:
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


def deepspeed_chooser(arguments: Sequence[str]) -> str | None:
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
