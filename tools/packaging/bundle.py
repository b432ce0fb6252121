"""Frees an installed plait from the conda environment that built it. `cmake --install` runs this.

usage: bundle.py ENVIRONMENT PREFIX LICENSE_FOLDER INSTALLED_FILE...

The libraries that plait uses are copied to PREFIX/lib/plait. The loader takes two libraries of one
name for the same, so patchelf gives each copy a name that no other package has. auditwheel would do
that for a wheel alone, and without a private OpenMP or the libraries that are loaded on demand.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from licenses import copy_licenses

# The system's C++ runtime, and the newest symbol versions that we ask of it: those of GCC 11.
RUNTIME = {
    "libstdc++.so.6": {"GLIBCXX": (3, 4, 29), "CXXABI": (1, 3, 13)},
    "libgcc_s.so.1": {"GCC": (11, 0, 0)},
}
NEWER_RUNTIME = "libplaitrt.so"
# MPI has to be the one that mpirun belongs to.
LEFT_TO_THE_SYSTEM = {*RUNTIME, "libmpi.so.40"}
OPENMP = "libgomp.so.1"


def run(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def private_name(library: str) -> str:
    return f"plait-{library}"


def symbols(binary: Path, which: str) -> list[str]:
    """Those that are "defined" or "undefined", such as name@GLIBCXX_3.4.21."""
    return run("nm", "-Dj", f"--{which}-only", binary).replace("@@", "@").split()


def is_newer(symbol: str, newest: dict[str, tuple[int, int, int]]) -> bool:
    family, _, numbers = symbol.partition("@")[2].partition("_")
    return family in newest and tuple(map(int, re.findall(r"\d+", numbers))) > newest[family]


class Bundle:
    def __init__(self, environment: Path, prefix: Path) -> None:
        self.source = environment / "lib"
        self.folder = prefix / "lib" / "plait"
        self.newer_runtime = set(symbols(self.folder / NEWER_RUNTIME, "defined"))
        self.copied: set[Path] = set()

    def adopt(self, binary: Path) -> None:
        """Makes one of plait's own binaries use the bundle, also for what it opens on demand."""
        # conda's compiler makes all that it links look for libraries in the environment.
        folders = run("patchelf", "--print-rpath", binary).strip().split(":")
        relative = ":".join(folder for folder in folders if folder.startswith("$ORIGIN"))
        run("patchelf", "--force-rpath", "--set-rpath", relative, binary)
        if binary.name != NEWER_RUNTIME:
            self.redirect(binary)
            for mentioned in re.findall(rb"\0(lib[\w+-]+\.so[.\d]*)(?=\0)", binary.read_bytes()):
                # Our libonnxruntime.so holds its own name, and must not bring ONNX Runtime's.
                if mentioned.decode() != binary.name and self.belongs(mentioned.decode()):
                    self.add(mentioned.decode())

    def belongs(self, library: str) -> bool:
        return library not in LEFT_TO_THE_SYSTEM and (self.source / library).exists()

    def add(self, library: str) -> None:
        original, copy = self.source / library, self.folder / private_name(library)
        if original in self.copied:
            return
        self.copied.add(original)
        copy.unlink(missing_ok=True)  # a running program may have the old one mapped
        shutil.copy(original, copy)
        run("patchelf", "--set-soname", copy.name, copy)
        self.redirect(copy)
        if library == OPENMP:
            self.rename_openmp_symbols(copy)
            # LLVM's runtime aborts if another has left this mark in the process.
            mark = b"__KMP_REGISTERED_LIB"
            copy.write_bytes(copy.read_bytes().replace(mark, mark.replace(b"KMP", b"PLT")))

    def redirect(self, binary: Path) -> None:
        needed = run("patchelf", "--print-needed", binary).split()
        replacements = {name: private_name(name) for name in needed if self.belongs(name)}
        for library in replacements:
            self.add(library)
        imports = symbols(binary, "undefined")
        for library, newest in RUNTIME.items():
            if newer := {symbol for symbol in imports if is_newer(symbol, newest)}:
                replacements[library] = NEWER_RUNTIME
            if missing := newer - self.newer_runtime:
                sys.exit(
                    f"{binary} needs {', '.join(missing)} from a newer {library} than GCC 11's. "
                    "Add that to tools/packaging/newer_runtime.cpp, or set PLAIT_BUNDLE to OFF."
                )
        options = [word for pair in replacements.items() for word in ("--replace-needed", *pair)]
        if options:
            run("patchelf", *options, binary)
        if OPENMP in needed:
            self.rename_openmp_symbols(binary)

    def rename_openmp_symbols(self, binary: Path) -> None:
        """Keeps plait's OpenMP runtime apart from PyTorch's, which offers its symbols to everyone.

        Otherwise what is loaded before PyTorch and what is loaded after would use different ones.
        """
        names = {symbol.partition("@")[0] for symbol in symbols(self.source / OPENMP, "defined")}
        with tempfile.NamedTemporaryFile("w") as table:
            table.writelines(f"{name} plait_{name}\n" for name in names)
            table.flush()
            run("patchelf", "--rename-dynamic-symbols", table.name, binary)


def main(environment: Path, prefix: Path, licenses: Path, *installed: Path) -> None:
    tools = [environment / "bin", *environment.glob("*-conda-linux-gnu/bin")]
    os.environ["PATH"] = os.pathsep.join(map(str, tools))
    bundle = Bundle(environment, prefix)
    for path in installed:
        if path.read_bytes().startswith(b"\x7fELF"):
            bundle.adopt(path)
    copy_licenses(environment, bundle.copied, prefix / licenses / "bundled")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
