"""The modules of the Python packages depend one way, their imports for type checkers included."""

import ast
import graphlib
from pathlib import Path

import popart


def imports_in(package):
    """For each module, those of the package that it imports."""
    folder = Path(package.__file__).parent
    paths = {
        ".".join(path.relative_to(folder.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): path
        for path in folder.rglob("*.py")
    }

    def imported_by(node):
        if isinstance(node, ast.Import):
            return [alias.name for alias in node.names]
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, "relative imports are not followed"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            return [name if name in paths else node.module for name in names]
        return []

    return {
        module: {
            name for node in ast.walk(ast.parse(path.read_text())) for name in imported_by(node)
        }
        & set(paths)
        for module, path in paths.items()
    }


def test_popart_has_no_import_cycles():
    imports = imports_in(popart)
    assert "popart._lowering.scope" in imports["popart._lowering.site"]
    graphlib.TopologicalSorter(imports).prepare()  # raises CycleError, with the cycle
