"""The flags that `run` and `submit` share, and the job that they ask for."""

from collections.abc import Callable

from gpuwho.cli.options import GlobalOptions, flag, gpu_flag, repeatable, switch
from gpuwho.errors import DriverTimeout, InputError, WaitTimeout
from gpuwho.live.runtime.job import CLASSES, Job
from gpuwho.live.snapshot import Snapshotter
from gpuwho.queue import admission
from gpuwho.queue.state import QueueReader, QueueState
from gpuwho.queue.wrapper.watchdog import Limits
from gpuwho.settings import load_settings
from gpuwho.units import format_span


class JobOptions(GlobalOptions):
    gpus: int | None = flag("--gpus", "this many GPUs, all at once (default: 1)", type="positive")
    gpu: list[int | str] | None = gpu_flag("use this GPU; with --gpus, choose among these")
    vram: int = flag("--vram", "the memory that it needs on each GPU, such as 20G", 0, type="size")
    profile: str | None = flag("--profile", "one MIG slice of this kind, such as 3g.40gb", type="profile")
    label: str | None = flag("--as", "the name that it takes turns under (default: the user's)", metavar="LABEL")
    job_class: str | None = flag("--class", "how urgent it is (default: normal)", choices=CLASSES)
    preemptible: bool = switch("--preemptible", "let it be parked for other jobs (default class: background)")
    timeout: float = flag("-t --timeout", "give up waiting after this long (default: 0, never)", 0, type="seconds")
    time: float = flag("--time", "stop it after this long, such as 2h or 2:00:00", 0, type="time")
    signal: tuple[int, float] | None = flag(
        "--signal", "send it SIG this long before --time (default: 60)", type="signal"
    )
    budget: float = flag("--budget", "show it as over after this long; stop it at twice", 0, type="seconds")
    stall: float = flag("--stall", "stop it after this long with no GPU work and no turn", 0, type="seconds")
    mem_max: int = flag("--mem-max", "stop it above this much host memory", 0, type="size")
    vram_max: int = flag("--vram-max", "stop it above this much memory on a GPU", 0, type="size")
    indices: bool = switch(
        "--indices", "name its GPUs by index (default for DeepSpeed, vLLM, SGLang)", group="optional"
    )
    uuids: bool = switch("--uuids", "name its GPUs by UUID (default for other commands)", group="optional")
    job_id: str | None = flag("--job", "record a job window under this id, and print its summary", metavar="ID")
    ntfy: list[str] | None = repeatable("--ntfy", "tell this ntfy.sh topic, or this URL", metavar="TOPIC")
    webhook: list[str] | None = repeatable("--webhook", "post a JSON event to this URL", metavar="URL")
    notify: list[str] | None = repeatable("--notify", "tell this Apprise URL: mail, Slack and more", metavar="URL")
    notify_on: list[str] | None = flag(
        "--notify-on", "any of start, end and fail (default: end)", action="extend", type="occasions"
    )
    words: list[str] = flag("", "the command and its arguments", nargs="*", metavar="-- COMMAND")

    @property
    def wants_indices(self) -> bool | None:
        return self.indices if self.indices or self.uuids else None

    @property
    def destinations(self) -> list[tuple[str, str]]:
        return [(kind, address) for kind in ("ntfy", "webhook", "notify") for address in getattr(self, kind) or ()]

    @property
    def occasions(self) -> list[str]:
        return self.notify_on or ["end"]

    def admit(self, words: list[str], warn: Callable[[str], None]) -> tuple[QueueReader, QueueState, Job, Limits]:
        """Raises now whatever would keep the job from ever starting."""
        if not words:
            raise InputError(f"{self.command} needs a command: gpuwho {self.command} [flags] -- COMMAND...")
        if self.notify_on and not self.destinations:
            raise InputError("--notify-on goes with --ntfy, --webhook or --notify")
        reader = QueueReader(Snapshotter(self.rules(warn), load_settings(), self.given_state_dir), self.rules)
        admission.prepare_folders(self.given_state_dir)
        limits, state = self._limits().tighten(reader.settings), self._read_cards(reader)
        job = admission.new_job(words, None if self.label is None else admission.check_word("--as", self.label), reader)
        job.job_class = self.job_class or ("background" if self.preemptible else "normal")
        job.budget_s, job.time_s, job.is_preemptible = limits.budget_s, limits.time_s, self.preemptible
        job.rules = admission.rules_digest(self.ignore, self.ignore_file, self.min_mem, self.no_ignore)
        admission.ask_for_cards(job, self.gpus, self.gpu or (), self.vram, self.profile or "", state)
        if self.preemptible and (job.count > 1 or job.profile):
            warn("only a job of one whole GPU can be parked, so this one will not be")
        return reader, state, job, limits

    def _limits(self) -> Limits:
        if self.signal and not self.time:
            raise InputError("--signal warns of the end of --time, so it needs --time")
        if self.signal and self.signal[1] >= self.time:
            raise InputError(f"--signal comes {format_span(self.signal[1])} before --time, so it needs a longer --time")
        limits = Limits()
        limits.budget_s, limits.stall_s, limits.time_s = self.budget, self.stall, self.time
        limits.mem_bytes, limits.vram_bytes, limits.warning = self.mem_max, self.vram_max, self.signal
        return limits

    def _read_cards(self, reader: QueueReader) -> QueueState:
        has_short_timeout = 0 < self.timeout < reader.snapshotter.patience_s()
        state = reader.read(max(self.timeout, 0.5) if has_short_timeout else None, with_names=False)
        if has_short_timeout and isinstance(state.driver_error, DriverTimeout):
            raise WaitTimeout(f"timed out after {self.timeout:g} s: {state.driver_error}")
        if state.driver_error:
            raise state.driver_error
        return state
