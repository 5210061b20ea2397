"""A program of its own, which makes libcuda's checkpoint calls, so that one that hangs can be given up.

Its arguments are the pid to act on, and whether to start the driver. Each line of input is a call's name, a number to
pass, and the uptime after which not to make it. Each line of output is the driver's code and the number it gave back.
"""

import ctypes
import sys
import time

MISSING, TOO_LATE = -1, -2
_PR_SET_PDEATHSIG, _SIGKILL = 1, 9


def main(pid: int, starts_driver: bool) -> None:
    # The next parker must not find another caller still talking to the process.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(_SIGKILL))
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        library = None
    start_code = library.cuInit(0) if library and starts_driver else 0
    for line in sys.stdin:
        name, number, latest = line.split()
        # Each call takes 64 bytes that are zero, but for Lock's time-out, or else gives back one integer.
        argument = (ctypes.c_uint * 16)(int(number))
        if not (function := getattr(library, f"cuCheckpointProcess{name}", None)):
            code = MISSING
        elif time.clock_gettime(time.CLOCK_BOOTTIME) > float(latest):
            code = TOO_LATE
        else:
            code = start_code or function(pid, argument)
        sys.stdout.write(f"{code} {argument[0]}\n")
        sys.stdout.flush()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2] == "1")
