"""`gpuwho` with no command."""

from gpuwho.cli.observing import snapshotter_for
from gpuwho.cli.options import Options
from gpuwho.cli.terminal import Style, write


def main(options: Options) -> int:
    snapshotter = snapshotter_for(options)
    # Imported before the snapshot, while the driver is still starting.
    if options.json:
        from gpuwho.jsonline import encode
    else:
        from gpuwho.cli.snapshot_text import render

    def look() -> list[str]:
        snapshot = snapshotter.snapshot(options.gpu)
        if options.json:
            return [encode(snapshot.to_dict())]
        return render(snapshot, Style(options.no_color), snapshotter.settings.unattributed_limit_bytes)

    if options.watch:
        from gpuwho.cli.watch import watch

        watch(look, options.watch, options)
    else:
        write("\n".join(look()) + "\n")
    return 0
