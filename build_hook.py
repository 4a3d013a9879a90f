"""Put the book's sources and published records into wheels, but not into editable installs."""

import re
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# With these, an installed attncore can still offer its source on the site that it builds.
_TOP = """_config.yml _toc.yml build_hook.py CHANGELOG.md CITATION.cff environment.yml LICENSE
Makefile pyproject.toml README.md requirements.txt"""


class BookHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version != "editable":
            root = Path(self.root)
            for path in [*(root / name for name in _TOP.split()), *(root / "book").rglob("*")]:
                name = path.relative_to(root).as_posix()
                if path.is_file() and not re.search(
                    r"/(\.|__pycache__)", name
                ):  # no locks or caches
                    build_data["force_include"][name] = f"attncore/_site/{name}"
