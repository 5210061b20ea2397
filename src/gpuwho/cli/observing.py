"""What the commands that look at the GPUs share."""

from gpuwho.cli.options import Options
from gpuwho.live.ignore_rules import load_rules
from gpuwho.live.snapshot import Snapshotter
from gpuwho.settings import load_settings


def snapshotter_for(options: Options) -> Snapshotter:
    rules = load_rules(options.ignore or (), options.ignore_file, options.min_mem, options.no_ignore)
    return Snapshotter(rules, load_settings())
