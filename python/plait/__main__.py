"""`python -m plait ARGS` is the plait command. `--cmake-dir` prints the folder in which CMake finds
the C++ package, and `--onnxruntime-library` the library that has ONNX Runtime's C API."""

import os
import signal
import sys
from pathlib import Path


def _main() -> None:
    package = Path(__file__).parent
    if (package / "bin").is_dir():
        prefix, cmake_dir = package, package / "lib/cmake/plait"
    else:
        prefix = cmake_dir = package.parents[1]
    if sys.argv[1:] == ["--cmake-dir"]:
        print(cmake_dir)
        return
    if sys.argv[1:] == ["--onnxruntime-library"]:
        library = prefix / "lib/libplait_onnxruntime.so"
        if not library.exists():
            sys.exit("plait: this build lacks the library, which needs onnxruntime_c_api.h")
        print(library)
        return
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(prefix / "bin/plait", ["plait", *sys.argv[1:]])


if __name__ == "__main__":
    _main()
