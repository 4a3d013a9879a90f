"""Names that are about to go."""

from attncore.training.compared import SIZES, Factory, sizes_taken
from attncore.training.compared import OwnModel as Entrant

__all__ = ["SIZES", "Entrant", "Factory", "sizes_taken"]
