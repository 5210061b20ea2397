"""Who is on the GPUs of a shared NVIDIA server. With no command, show them as they are now.

SIZE is a number with K, M, G or T, in powers of 1024; a bare number is MiB.
S is seconds, or a number with s, m, h, d or w.
WHEN is now, an age such as 7d, a local YYYY-MM-DD[ HH:MM[:SS]] with an optional Z or +HH:MM, or @EPOCH.
The exit code is 0 when done, 1 on any error, and 2 when wait timed out; run passes on its command's, or 124 to 127.
"""

from gpuwho.cli.options import GlobalOptions, flag, gpu_flag, json_flag
from gpuwho.cli.terminal import Style, write
from gpuwho.devices import ask_ahead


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


def main(options: Options) -> None:
    ask_ahead()
    snapshotter = options.snapshotter()
    # Imported before the snapshot, while the driver is still starting.
    if options.json:
        from gpuwho.jsonline import encode
    else:
        from gpuwho.cli.render.snapshot import render

    def take_frame() -> list[str]:
        snapshot = snapshotter.snapshot(options.gpu)
        if options.json:
            return [encode(snapshot.to_dict())]
        return render(snapshot, Style(options.no_color), snapshotter.settings.unattributed_limit_bytes)

    if options.watch:
        from gpuwho.cli.watch import watch

        watch(take_frame, options.watch, options)
    else:
        write("\n".join(take_frame()) + "\n")
