"""Turn the driver's accounting mode on; needs root."""

import os

from gpuwho.cli.options import GlobalOptions, switch
from gpuwho.cli.terminal import warn, write
from gpuwho.devices.readings import DENIED, FAILED, UNSUPPORTED, AccountingMode

_WHAT_TO_INSTALL = """
Accounting mode is lost at every reboot. To restore it at boot, and to record history, install the units (the
package does; from source, `make install-units`) and run:

  systemctl enable --now gpuwho-accounting.service gpuwho.service gpuwho-collect.timer

Without systemd, keep `gpuwho collect --follow --keep-accounting` running as root.
"""


class Options(GlobalOptions):
    check: bool = switch("--check", "only show the mode; change nothing")
    quiet: bool = switch("--quiet", "print only failures and unsupported GPUs")


def _describe(index: int, mode: AccountingMode) -> str:
    state = "unknown" if mode.failure == FAILED else "enabled" if mode.enabled else "disabled"
    buffer = f" (buffer of {mode.buffer_size} processes)" if mode.buffer_size else ""
    return f"GPU {index}  accounting {state}{f': {mode.cause}' if mode.failure else buffer}\n"


def main(options: Options) -> int:
    snapshotter, enable = options.snapshotter(), not options.check
    devices, monitor = [gpu.device for gpu in snapshotter.snapshot().gpus], snapshotter.backend.monitor()
    modes = monitor.within(
        snapshotter.patience_s(), lambda: {device.index: monitor.accounting_mode(device, enable) for device in devices}
    )
    left_off = {index: mode for index, mode in modes.items() if enable and not mode.enabled}
    failed = any(mode.failure != UNSUPPORTED for mode in left_off.values())
    if not options.quiet:
        write("".join(_describe(index, mode) for index, mode in modes.items()))
        if any(mode.persistent is False for mode in modes.values()):
            warn(f"persistence mode is off, so accounting lasts only with the collector: {monitor.PERSISTENCE_ADVICE}")
        if enable and not failed:
            write(_WHAT_TO_INSTALL)
    for index, mode in left_off.items():
        if mode.failure == UNSUPPORTED:
            warn(f"GPU {index} does not support accounting, so its jobs shorter than a tick are missed")
        else:
            advice = "; run it as root" if mode.failure == DENIED and os.geteuid() else ""
            warn(f"cannot turn accounting on for GPU {index}: {mode.cause or 'it stayed off'}{advice}")
    return int(failed)
