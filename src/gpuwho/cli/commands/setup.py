"""Turn the driver's accounting mode on; needs root."""

import os

from gpuwho import _native
from gpuwho.cli.options import GlobalOptions, switch
from gpuwho.cli.terminal import warn, write
from gpuwho.devices.nvidia import session
from gpuwho.devices.nvidia.accounting import Mode, read_mode
from gpuwho.devices.nvidia.errors import describe_code

_WHAT_TO_INSTALL = """
Accounting mode is lost at every reboot. To restore it at boot, and to record history, install the units (the
package does; from source, `make install-units`) and run:

  systemctl enable --now gpuwho-accounting.service gpuwho.service gpuwho-collect.timer

Without systemd, run `gpuwho setup --quiet` at boot, and keep `gpuwho collect --follow` running as root.
"""


class Options(GlobalOptions):
    check: bool = switch("--check", "only show the mode; change nothing")
    quiet: bool = switch("--quiet", "print failures only")


def _describe(index: int, mode: Mode) -> str:
    line = f"GPU {index}  accounting {'enabled' if mode.enabled else 'disabled'}"
    if mode.failure not in (0, _native.NOT_SUPPORTED, _native.NO_PERMISSION):
        return f"GPU {index}  accounting unknown: {describe_code(mode.failure)}"
    if mode.failure:
        return f"{line}: {describe_code(mode.failure)}"
    return f"{line} (buffer of {mode.buffer_size} processes)" if mode.buffer_size else line


def main(options: Options) -> int:
    snapshotter = options.snapshotter()
    indices = [gpu.index for gpu in snapshotter.snapshot().gpus]
    modes = session.within(snapshotter.patience_s(), lambda: [read_mode(index, not options.check) for index in indices])

    failed = [] if options.check else [index for index in indices if not modes[index].enabled]
    if not options.quiet:
        write("".join(f"{_describe(index, mode)}\n" for index, mode in enumerate(modes)))
        if any(mode.persistent is False for mode in modes):
            warn("persistence mode is off, so accounting is lost whenever a GPU goes idle: run nvidia-persistenced")
        if not options.check and not failed:
            write(_WHAT_TO_INSTALL)
    for index in failed:
        code = modes[index].failure
        advice = "; run it as root" if code == _native.NO_PERMISSION and os.geteuid() else ""
        warn(f"cannot turn accounting on for GPU {index}: {describe_code(code) if code else 'it stayed off'}{advice}")
    return int(bool(failed))
