"""Helpers for the tests that need the book: its chapters on altered records, and new chapters."""

import re
from functools import cache, partial
from types import SimpleNamespace

import nbformat
from support import ROOT, altered

from attncore.lab.chapters import find_chapter
from attncore.lab.parameters import parse
from attncore.lab.study import Study
from attncore.runs.store import published


@cache
def book_store():
    """The published records, read once."""
    return published()


def doctored(chapter, change=None, keep=None, **parameters):
    """A chapter on the published records, each altered by ``change(spec, fields)``.

    A run has no record if ``keep(spec)`` is false.
    """

    @cache
    def get(spec):
        record = book_store().get(spec) if not keep or keep(spec) else None
        return altered(record, partial(change, spec)) if record and change else record

    found = find_chapter(chapter)
    return Study(found, parse(parameters, found.defaults), SimpleNamespace(get=get))


def read_through(study):
    """The study after all of its chapter's cells, which leave its ``glued`` and ``unmet``."""
    list(study._run_cells())
    return study


def write_chapter(path, cells):
    """A notebook of these cells, each under its tag. The tag "prose" makes Markdown."""
    made = [
        nbformat.v4.new_markdown_cell(source)
        if tag == "prose"
        else nbformat.v4.new_code_cell(source, metadata={"tags": tag.split()})
        for tag, source in cells.items()
    ]
    nbformat.write(nbformat.v4.new_notebook(cells=made), path)
    return path


def chapter_of_the_guide():
    """The cells that the guide's page on writing a chapter shows, by their tags."""
    page = (ROOT / "book" / "guide" / "chapters.md").read_text("utf-8")
    block = r"```(?:python\n# (?:Tag: (\S+)|No tag)|(markdown))\n(.*?)\n```"
    return {"prose" if md else tag: source for tag, md, source in re.findall(block, page, re.S)}
