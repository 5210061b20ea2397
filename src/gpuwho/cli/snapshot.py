"""`gpuwho` with no command."""

from gpuwho.cli.observing import observer_for
from gpuwho.cli.options import Options
from gpuwho.cli.terminal import Style, write
from gpuwho.live.model import Snapshot


def format_snapshot(snapshot: Snapshot, options: Options, unattributed_limit_bytes: int) -> list[str]:
    if options.json:
        from gpuwho.jsonline import encode

        return [encode(snapshot.to_dict())]
    from gpuwho.cli.snapshot_text import render

    return render(snapshot, Style(options.no_color), unattributed_limit_bytes)


def main(options: Options) -> int:
    observer = observer_for(options)

    def look() -> list[str]:
        return format_snapshot(observer.snapshot(options.gpu), options, observer.settings.unattributed_limit_bytes)

    if options.watch:
        from gpuwho.cli.watch import watch

        watch(look, options.watch, options)
    else:
        write("\n".join(look()) + "\n")
    return 0
