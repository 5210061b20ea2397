"""Builds the extension, the launcher, the simulated driver and the man page. The metadata is in pyproject.toml."""

import os
import shlex
import subprocess
import sys
from glob import glob
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

BUILD_DIR = os.environ.get("GPUWHO_BUILD_DIR", "build")
MAN_PAGE = f"{BUILD_DIR}/man/gpuwho.1"
SIMULATED = {"libnvidia-ml": ["ext/sim/*.c"], "libcuda": ["ext/sim/cuda/*.c", "ext/sim/scenario.c"]}
C_FLAGS = ["-std=gnu11", "-D_GNU_SOURCE=1", "-fvisibility=hidden", "-pthread"]


def c_files(*folders: str) -> list[str]:
    return [file for folder in folders for file in sorted(glob(f"ext/{folder}/*.c"))]


def nvml_include_dir() -> str:
    if chosen := os.environ.get("GPUWHO_NVML_H"):
        return os.path.dirname(chosen) if os.path.exists(chosen) else sys.exit(f"{chosen} does not exist")
    in_wheels = [header for entry in sys.path for header in glob(f"{entry}/nvidia/*/include/nvml.h")]
    in_toolkit = glob(f"{os.environ.get('CUDA_HOME') or '/usr/local/cuda'}/include/nvml.h")
    for header in in_wheels + in_toolkit:
        return os.path.dirname(header)
    sys.exit("nvml.h not found: install the nvidia-nvml-dev wheel, or set CUDA_HOME to a CUDA toolkit")


class BuildNative(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        # The simulator's are plain shared libraries, and must bear the real ones' names.
        if fullname.rpartition(".")[2] in SIMULATED:
            return os.path.join(*fullname.split(".")) + ".so.1"
        return super().get_ext_filename(fullname)

    def build_extension(self, ext: Extension) -> None:
        from Cython.Build import cythonize

        ext.include_dirs += ["ext", nvml_include_dir()]
        ext.sources = cythonize([ext], build_dir=self.build_temp, include_path=["ext"], quiet=True)[0].sources
        super().build_extension(ext)

    def build_extensions(self) -> None:
        super().build_extensions()
        objects = self.compiler.compile(
            c_files("launcher", "agent", "nvidia"),
            output_dir=f"{self.build_temp}/launcher",
            include_dirs=["ext", nvml_include_dir()],
            extra_postargs=C_FLAGS,
        )
        scripts_dir = self.get_finalized_command("build_scripts").build_dir
        self.mkpath(scripts_dir)
        # Not link_executable(), which would add libpython's folder and drop LDFLAGS.
        flags = shlex.split(os.environ.get("LDFLAGS", ""))
        command = [*self.compiler.linker_exe, *objects, *flags, "-pthread", "-ldl", "-o", f"{scripts_dir}/gpuwho"]
        subprocess.run(command, check=True)


class BuildWithManPage(build_py):
    def run(self) -> None:
        super().run()
        sys.path.insert(0, "src")
        from argparse_manpage.manpage import Manpage

        from full_parser import full_parser

        page = Manpage(full_parser())
        page.source, page.manual = f"gpuwho {self.distribution.get_version()}", "User Commands"
        page.description = self.distribution.get_description()
        Path(MAN_PAGE).parent.mkdir(parents=True, exist_ok=True)
        Path(MAN_PAGE).write_text(str(page), encoding="utf-8")


setup(
    cmdclass={"build_ext": BuildNative, "build_py": BuildWithManPage},
    options={"build": {"build_base": BUILD_DIR}},
    data_files=[
        ("share/man/man1", [MAN_PAGE]),
        ("share/gpuwho/slurm", ["src/slurm/prolog", "src/slurm/epilog"]),
        ("share/gpuwho/monitoring", sorted(glob("src/monitoring/*"))),
    ],
    ext_modules=[
        Extension(
            "gpuwho._native",
            ["ext/_native.pyx", "ext/worker.c", *c_files("agent", "amd", "nvidia", "proc")],
            depends=sorted(glob("ext/**/*.h", recursive=True) + glob("ext/**/*.pxi", recursive=True)),
            libraries=["dl"],
            extra_compile_args=C_FLAGS,
            extra_link_args=["-pthread"],
        ),
        *[
            Extension(
                f"gpuwho.demo.{name}",
                sorted(file for pattern in patterns for file in glob(pattern)),
                depends=sorted(glob("ext/sim/**/*.h", recursive=True)),
                extra_compile_args=C_FLAGS,
                extra_link_args=["-pthread", f"-Wl,-soname,{name}.so.1"],
            )
            for name, patterns in SIMULATED.items()
        ],
    ],
)
