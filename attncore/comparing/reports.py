"""A comparison as text, a page, or a table for a paper. Each function takes a ``Comparison``."""

from pathlib import Path
from typing import Any

import pandas as pd

from attncore import markup
from attncore.comparing import sentences
from attncore.errors import UserError
from attncore.files import write_whole

_AGAINST_RIVAL = {
    "helps": "better than",
    "hurts": "worse than",
    "equivalent": "as good as",
    "unclear": "unclear against",
}


def text(result: Any) -> str:
    """What ``print(result)`` shows."""
    notes = [f"Note: {note}" for note in result.cautions]
    answer, leaks = result.answer, int(result.leakage["leaks"].sum())
    answer[leaks] = f"Does attention help? {answer[leaks]}"
    table = grid(result).drop(columns="what it is").to_string()
    widened = "The table's intervals are widened to hold together, and the answer's is not."
    parts = [result.reading, [*answer, *result.advice], [table, widened, *notes]]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def save(result: Any, path: Path) -> Path:
    writers = {
        ".html": lambda: page(result, "comparison.html"),
        ".csv": lambda: markup.csv(result.table),
        ".tex": lambda: _latex(result),
    }
    if path.suffix.lower() not in writers:
        raise UserError(f"cannot save {path.name}; end its name with {', '.join(writers)}")
    return write_whole(path, writers[path.suffix.lower()]())


def page(result: Any, template: str, **values: object) -> str:
    """One of this package's templates, filled with the result and any further ``values``."""
    from attncore.probing import rendering  # it loads the probes

    recipes = {row["model"]: sentences.recipe(row) for _, row in result.table.iterrows()}
    values |= {"grid": grid(result), "caption": caption(result), "recipes": recipes}
    templates = rendering.environment("attncore.comparing")
    return templates.get_template(template).render(result=result, **values)


def grid(result: Any) -> pd.DataFrame:
    """The result's ``table`` in words."""
    way = "higher" if result.higher_is_better else "lower"
    meanings = {each.name: each.meaning for each in result.contenders}
    rows = {
        row.model: {
            "what it is": meanings[row.model],
            f"{result.metric} ({way} is better)": " ± ".join(
                sentences.number(result, each) for each in (row.mean, row.std)
            ),
            "against a rival": f"{_AGAINST_RIVAL[row.verdict]} {row.rival}" if row.rival else "–",
            "gain (95% interval)": sentences.shown(result, row),
            "parameters": f"{row.parameters:,}",
        }
        for row in result.table.itertuples()
    }
    return pd.DataFrame.from_dict(rows, orient="index")


def caption(result: Any) -> str:
    return (
        f"Test {result.metric}: mean and standard deviation over "
        f"{markup.counted(result.runs['split'].nunique(), 'run')}. Every model had the same "
        "search, and its recipe and rival were chosen on validation alone. A gain is paired by "
        "test item, and above 0 favours the model. Its interval covers the items and the luck of "
        f"training, and is widened for the table's {len(result.contenders)} rows."
    )


def _latex(result: Any) -> str:
    cells, table = grid(result).drop(columns="what it is"), result.table.set_index("model")
    best = (table["mean"] * (1 if result.higher_is_better else -1)).idxmax()
    words = [caption(result), "The best mean is bold.", *result.answer, *result.cautions]
    return markup.latex(cells, " ".join(words), "comparison", bold=[(best, cells.columns[0])])
