"""Where the commands that read several servers take them from."""

from gpuwho import places
from gpuwho.cli.options import Options


def source_names(options: Options) -> list[str]:
    if options.source:
        return [options.state_dir, *options.source] if options.state_dir else options.source
    return [options.state_dir or places.state_dir()]
