"""How a command declares its flags, and the flags that commands share. Imported at every start, so without argparse."""

from gpuwho import __version__, places

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from gpuwho.live.ignore_rules import IgnoreRules
    from gpuwho.live.snapshot import Snapshotter
    from gpuwho.queue.results.lookup import Lookup


class Flag:
    """An attribute of an options class, which reads as its default until the parser sets it."""

    def __init__(self, names: list[str], default: object, keywords: "dict[str, Any]") -> None:
        self.names, self.default, self.keywords = names, default, keywords

    def __get__(self, *_: object) -> object:
        return self.default


def flag(names: str, about: str, default: object = None, **keywords: "Any") -> "Any":
    """`names` is like "-g --gpu", or empty for a positional argument. The keywords are those of `add_argument`, except:

    `type` names an entry of `values.TYPES`. Flags with a `group`, "required" or "optional", exclude each other.
    """
    return Flag(names.split(), default, {"help": about, **keywords})


def switch(names: str, about: str, **keywords: "Any") -> "Any":
    return flag(names, about, False, action="store_true", **keywords)


def repeatable(names: str, about: str, **keywords: "Any") -> "Any":
    return flag(names, about, action="append", **keywords)


def json_flag(**keywords: "Any") -> "Any":
    return switch("--json", "print one line of JSON", **keywords)


def gpu_flag(about: str) -> "Any":
    return flag("-g --gpu", f"{about}; an index, a UUID or a list; repeatable", action="extend", type="gpu")


class GlobalOptions:
    command = "snapshot"
    simulated = False  # under `gpuwho demo`

    ignore: list[str] | None = repeatable("--ignore", "hide PATTERN, cmd:PATTERN, user:PATTERN or uid:N", type="rule")
    ignore_file: str | None = flag("--ignore-file", "read ignore rules from this file", type="file")
    min_mem: int | None = flag("--min-mem", "hide processes with less GPU memory than this", type="size")
    no_ignore: bool = switch("--no-ignore", "cancel all ignore rules and --min-mem")
    given_state_dir: str | None = flag("--state-dir", "where history is kept (default: /var/lib/gpuwho)", type="dir")
    log_max_size: int = flag("--log-max-size", "warn of a larger log (default: 10M; 0: never)", 10 << 20, type="size")
    no_color: bool = switch("--no-color", "print no colour")
    version: None = flag("-V --version", "print the version", action="version", version=f"gpuwho {__version__}")

    @property
    def state_dir(self) -> str:
        return self.given_state_dir or places.state_dir()

    def rules(self, warn: "Callable[[str], None] | None" = None) -> "IgnoreRules":
        from gpuwho.live.ignore_rules import load_rules

        return load_rules(self.ignore or (), self.ignore_file, self.min_mem, self.no_ignore, warn)

    def snapshotter(self, quiet: bool = False) -> "Snapshotter":
        from gpuwho.cli.terminal import warn
        from gpuwho.live.snapshot import Snapshotter
        from gpuwho.settings import load_settings

        return Snapshotter(self.rules(None if quiet else warn), load_settings(), self.given_state_dir)

    def lookup(self, within_s: float | None = None) -> "Lookup":
        from gpuwho.queue.results.lookup import Lookup
        from gpuwho.settings import salvage_settings

        keep_s = salvage_settings()[0].queue_keep_s
        return Lookup(self.state_dir, min(within_s or keep_s, keep_s))

    def lenient_snapshotter(self) -> "Snapshotter":
        """For the commands that must work despite a mistake in the settings or the rules."""
        from gpuwho.cli.terminal import warn
        from gpuwho.errors import InputError
        from gpuwho.live.ignore_rules import IgnoreRules, parse_rule
        from gpuwho.live.snapshot import Snapshotter
        from gpuwho.settings import salvage_settings

        rules, (settings, mistake) = IgnoreRules(list(map(parse_rule, self.ignore or ()))), salvage_settings()
        if mistake:
            warn(mistake)
        try:
            rules = self.rules(warn)
        except InputError as error:
            warn(str(error))
        return Snapshotter(rules, settings, self.given_state_dir)


class HostOptions(GlobalOptions):
    """For the commands that can ask other servers."""

    hosts: list[str] | None = flag(
        "--hosts", "ask these servers over ssh, or a list that the settings name", action="extend", type="hosts"
    )


class BillingOptions(GlobalOptions):
    """For the commands that price the history of several servers."""

    rate: str | None = flag("--rate", "the price of a GiB-hour, in place of all those in the settings", type="rate")
    source: list[str] | None = repeatable(
        "--source", "a state directory or a database URL, in place of this server's history; repeatable", type="source"
    )

    @property
    def sources(self) -> list[str]:
        if self.source and not self.given_state_dir:
            return self.source
        return [self.state_dir, *(self.source or ())]
