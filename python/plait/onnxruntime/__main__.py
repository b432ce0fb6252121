"""usage: python -m plait.onnxruntime (SCRIPT | -m MODULE | -c CODE) [ARGS]

Runs a program as python would, with plait in the place of ONNX Runtime."""

import os
import runpy
import sys
import types

from plait.onnxruntime import install


def _main() -> None:
    arguments = sys.argv[1:]
    first = arguments[0] if arguments else ""
    if first in ("-h", "--help"):
        print(__doc__)
        return
    is_complete = len(arguments) > 1 if first in ("-m", "-c") else first and first[0] != "-"
    if not is_complete:
        print(__doc__, file=sys.stderr)
        sys.exit(2)
    if first[0] != "-":
        if not os.path.exists(first):
            print(f"plait.onnxruntime: there is no file {first!r}", file=sys.stderr)
            sys.exit(2)
        if not sys.flags.safe_path:
            sys.path[0] = os.path.dirname(os.path.realpath(first))
    install()
    if first == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    elif first == "-c":
        sys.argv = ["-c", *arguments[2:]]
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        exec(arguments[1], vars(main))
    else:
        sys.argv = arguments
        runpy.run_path(first, run_name="__main__")


if __name__ == "__main__":
    _main()
