"""sim_job.py MIB [managed] [guarded] [lease]: a job on the simulated libcuda.

Its threads keep making the call that crashes it if they run while it is parked. It says its pid and its GPUs, and then
prints the value of each line that it reads.
"""

import ctypes
import os
import sys
import threading
import time

cuda, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64()


def allocate(mib, function=cuda.cuMemAlloc_v2):
    return function(ctypes.byref(address), ctypes.c_size_t(mib << 20))


def keep_synchronising():
    while True:
        cuda.cuCtxSynchronize()
        time.sleep(0.002)


def turn():
    import gpuwho

    return gpuwho.turn()


if "lease" in sys.argv:
    import gpuwho

    gpuwho.lease().acquire()
assert cuda.cuCtxCreate_v2() == 0
assert allocate(int(sys.argv[1]), cuda.cuMemAllocManaged if "managed" in sys.argv else cuda.cuMemAlloc_v2) == 0
if "guarded" in sys.argv:
    ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)  # PR_SET_DUMPABLE
for _ in range(2):
    threading.Thread(target=keep_synchronising, daemon=True).start()
print(os.getpid(), os.environ.get("CUDA_VISIBLE_DEVICES"), flush=True)
for line in sys.stdin:
    print(eval(line), flush=True)
