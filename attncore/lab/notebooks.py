"""Reads a notebook's code cells, and runs them in this process with no kernel."""

import ast
import json
import linecache
import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from attncore.errors import UserError

_EXHIBIT = "exhibit:"


@dataclass(frozen=True)
class Cell:
    source: str
    tags: list[str]
    where: str  # for tracebacks

    def run(self, variables: dict[str, Any]) -> Any:
        """Returns the value of its last expression. It skips the line that opens the study."""
        body = [step for step in self._steps(variables) if not _opens_study(step)]
        last = body.pop().value if body and isinstance(body[-1], ast.Expr) else None  # type: ignore[attr-defined]
        with redirect_stdout(sys.stderr):  # or a `print` would land in an export
            exec(compile(ast.Module(body, []), self.where, "exec", dont_inherit=True), variables)
            return last and eval(compile(ast.Expression(last), self.where, "eval"), variables)

    def passed_to_study(self) -> list[str]:
        """The parameters that it gives to ``open_study``, which only a kernel would see."""
        steps = filter(_opens_study, self._steps({}) if "open_study(" in self.source else ())
        found = (each for step in steps for each in ast.walk(step) if isinstance(each, ast.keyword))
        return [each.arg or "them" for each in found if each.arg not in ("chapter", "namespace")]

    def _steps(self, variables: dict[str, Any]) -> list[ast.stmt]:
        source = self.source
        try:
            ast.parse(source)
        except SyntaxError:  # as with a magic, which IPython turns into Python
            source = _shell(variables).transform_cell(source)
        linecache.cache[self.where] = len(source), None, source.splitlines(True), self.where
        return ast.parse(source, self.where).body


def read_cells(path: Path) -> list[Cell]:
    try:
        return [
            Cell("".join(cell["source"]), cell["metadata"].get("tags", []), f"{path}, cell {place}")
            for place, cell in enumerate(json.loads(path.read_bytes())["cells"], 1)
            if cell["cell_type"] == "code"
        ]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"cannot read {path} as a notebook: {error}") from error


def exhibit_names(tags: Iterable[str]) -> list[str]:
    """A tag such as ``exhibit:table2`` names a cell's result."""
    return [tag.removeprefix(_EXHIBIT) for tag in tags if tag.startswith(_EXHIBIT)]


def _opens_study(step: ast.stmt) -> bool:
    return isinstance(step, ast.Assign) and ast.unparse(step.targets[0]) == "study"


def _shell(variables: dict[str, Any]) -> Any:
    """An IPython shell on these variables, which keeps no history and leaves Matplotlib alone."""
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    class Shell(InteractiveShell):
        def enable_matplotlib(self, gui: str | None = None) -> tuple[None, None]:
            return None, None

    if "get_ipython" not in variables:
        Shell(user_ns=variables, config=Config(HistoryManager={"enabled": False}))
    return variables["get_ipython"]()
