"""Who is on the GPUs of a shared NVIDIA server. With no command, show them as they are now.

SIZE is a number with K, M, G or T, in powers of 1024; a bare number is MiB.
S is seconds, or a number with s, m, h, d or w.
WHEN is now, an age such as 7d, a local YYYY-MM-DD[ HH:MM[:SS]] with an optional Z or +HH:MM, or @EPOCH.
The exit code is 0 when done, 1 on any error, and 2 when wait timed out; run passes on its command's, or 124 to 127.
"""

from gpuwho.cli.options import GlobalOptions, flag, gpu_flag, json_flag
from gpuwho.cli.terminal import Style, write
from gpuwho.devices import ask_ahead

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gpuwho.live.snapshot import Snapshotter


class Options(GlobalOptions):
    gpu: list[int | str] | None = gpu_flag("show only this GPU")
    json: bool = json_flag()
    watch: float | None = flag(
        "--watch",
        "redraw every S seconds (default: 1); with --json, print a line each time",
        type="interval",
        nargs="?",
        const=1.0,
    )


def framer(options: Options, snapshotter: "Snapshotter") -> "Callable[[Style], list[str]]":
    """A function that takes a snapshot, and returns its lines."""
    # Imported before the snapshot, while the driver is still starting.
    if options.json:
        from gpuwho.jsonline import encode
    else:
        from gpuwho.cli.render.snapshot import render

    def take_frame(style: Style) -> list[str]:
        snapshot = snapshotter.snapshot(options.gpu)
        if options.json:
            return [encode(snapshot.to_dict())]
        return render(snapshot, style, snapshotter.settings.unattributed_limit_bytes)

    return take_frame


def main(options: Options) -> None:
    ask_ahead()
    take_frame = framer(options, options.snapshotter())
    if options.watch:
        from gpuwho.cli.watch import watch

        watch(lambda: take_frame(Style(options.no_color)), options.watch, options)
    else:
        write("\n".join(take_frame(Style(options.no_color))) + "\n")
