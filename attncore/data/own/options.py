"""The user's answers to what would otherwise be guessed."""

import re
from dataclasses import dataclass, fields

from attncore.errors import UserError, one_of


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keywords of ``read``. A column is a name, or its number from 1 as text."""

    label: str
    task: str | None
    group: str | None
    id: str | None
    source: str | None
    target: str | None
    ignore: list[str]
    keep: list[str]
    format: list[str]  # one for both files, or the edges' and then the nodes'
    encoding: str | None
    delimiter: list[str]
    skip_invalid: bool

    def __post_init__(self) -> None:
        if self.task is not None:
            one_of("the task", self.task, ("classification", "regression"))
        if (self.source or self.target) and len({self.source, self.target} - {None}) < 2:
            raise UserError("give source= and target= together, as two different columns")
        if len(self.format) > 2:
            raise UserError("give format= one extension, or two: the edges', then the nodes'")
        if any(len(each) != 1 or each in '"\r\n' for each in self.delimiter):
            raise UserError("give delimiter= one character other than a quote, or tab or space")


def as_flags(message: str) -> str:
    """An error or a note for the command line: ``skip_invalid=True`` becomes ``--skip-invalid``."""

    def flag(match: re.Match[str]) -> str:
        if not match[1]:  # the user's own text, in quotes
            return match[0]
        return f"--{match[1].replace('_', '-')} {match[2] or ''}".replace('"', "").strip()

    names = "|".join(["edges", *(field.name for field in fields(Options))])
    return re.sub(rf"""(?<!\w)'.*?'(?!\w)|(?<= )({names})=(?:True|("[^"]*"|\d+))?""", flag, message)
