"""Libraries that tests build: the simulated driver with symbols missing, and stand-ins for parts of libc."""

import os
import subprocess
from pathlib import Path

import nvidia

ROOT = Path(__file__).parents[2]


def _compile(*arguments):
    clean = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    subprocess.run([os.environ.get("CC", "cc"), "-shared", "-fPIC", "-D_GNU_SOURCE", *arguments], check=True, env=clean)


def driver_with(folder, exported="*", hidden=()):
    """Build the simulator as an older driver, and return the folder for LD_LIBRARY_PATH."""
    header = next(found for path in nvidia.__path__ for found in Path(path).glob("*/include/nvml.h"))
    folder.mkdir()
    visible = "" if exported == "*" else "global: " + "".join(f"{name};" for name in exported)
    (folder / "symbols").write_text("{" + visible + "local: " + "".join(f"{n};" for n in hidden or "*") + "};")
    sources = sorted((ROOT / "ext/sim").glob("*.c"))
    _compile(
        f"-I{header.parent}", f"-Wl,--version-script={folder}/symbols", *sources, "-o", folder / "libnvidia-ml.so.1"
    )
    return str(folder)


def preload(folder, source_name):
    """Build a file of this folder, and return the value for LD_PRELOAD."""
    library = folder / f"{source_name}.so"
    _compile(Path(__file__).with_name(source_name), "-o", library, "-ldl")
    return f"{os.environ.get('LD_PRELOAD', '')} {library}".strip()
