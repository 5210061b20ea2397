"""What the commands that look at the GPUs share."""

from gpuwho.cli.options import Options
from gpuwho.live.observer import Observer
from gpuwho.live.rules import load_rules
from gpuwho.settings import load_settings


def observer_for(options: Options) -> Observer:
    rules = load_rules(options.ignore or (), options.ignore_file, options.min_mem, options.no_ignore)
    return Observer(rules, load_settings())
