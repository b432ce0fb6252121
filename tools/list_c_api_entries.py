"""Write a macro for each table of ONNX Runtime's C API, which lists the names of its entries.

Usage: list_c_api_entries.py COMPILER HEADER OUTPUT
"""

import re
import subprocess
import sys
from pathlib import Path

TABLE = re.compile(r"^struct (Ort\w*Api) \{(.*?)^\};", re.MULTILINE | re.DOTALL)
POINTER_TO_FUNCTION = re.compile(r"\(\s*\*\s*(\w+)\s*\)\s*\(")


def main(compiler: str, header: str, output: str) -> None:
    source = subprocess.check_output([compiler, "-E", "-P", "-w", "-x", "c++", header], text=True)
    lines = [f"// Generated from {Path(header).name}. Do not edit.", "#pragma once"]
    for table, body in TABLE.findall(source):
        found = filter(None, map(POINTER_TO_FUNCTION.search, body.split(";")))
        lines.append(f"#define PLAIT_EACH_OF_{table}(X) " + " ".join(f"X({m[1]})" for m in found))
    Path(output).write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
