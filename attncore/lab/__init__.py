"""Everything that a chapter imports."""

from attncore.book_code import experiments
from attncore.gains import usual_margin
from attncore.lab.caching import cached
from attncore.lab.chapters import definitions
from attncore.lab.claims import MARGIN, Check, claim, effect, spread_ratio
from attncore.lab.exhibits import Text
from attncore.lab.frames import as_attention, mean_of, select
from attncore.lab.paper import (
    CITATION,
    HETEROPHILOUS,
    PAPER_DATASETS,
    PAPER_SCORES,
    joined,
    name,
    quoted,
)
from attncore.lab.plans import (
    Unsuited,
    condition,
    sparsifier_grid,
    student_conditions,
    uniform_twin,
)
from attncore.lab.style import BLUE, COLOURS, GREY, RED, across, looks, panels
from attncore.markup import markdown_table
from attncore.runs.store import published
from attncore.training.devices import choose_device
from attncore.training.spec import Sparsifier, Spec

dataset_sizes = experiments().dataset_sizes
