"""Self-contained HTML pages, in which every value is escaped."""

import math
from functools import cache

import jinja2


@cache
def environment(*packages: str) -> jinja2.Environment:
    """Jinja, with the templates of those packages and of this one."""
    loaders = [jinja2.PackageLoader(each) for each in (*packages, "attncore.probing")]
    found = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    found.filters["fixed"] = lambda value: "–" if math.isnan(value) else f"{value:z.3f}"
    found.filters["share"] = "{:.1%}".format
    return found
