"""The paper's experiments and our controls, as entries in the library's tables.

``attncore.book_code`` imports this package, in each worker and for every chapter.
"""

from attncore.data.pyg import OTHER_MASKS
from attncore.training.models import MODELS

from . import attention_frames, costs, genes, guesses, networks
from .settings import add_settings
from .sizes import dataset_sizes, usual_test_items

__all__ = ["FRAMES", "dataset_sizes", "usual_test_items"]

add_settings()
OTHER_MASKS["unseen_mask"] = genes.UNSEEN_TEST
MODELS.update(
    gat=networks.StudiedGAT,
    sage=networks.StudiedSAGE,
    edgeless=networks.Edgeless,
    lookup=guesses.Lookup,
    constant=guesses.Constant,
    degree=guesses.Degree,
    vote=guesses.Vote,
    vote_and_degree=guesses.VoteAndDegree,
)
# Each becomes an attribute of a study.
FRAMES = {
    "heads": attention_frames.heads,
    "layers": attention_frames.layers,
    "degrees": attention_frames.degrees,
    "edge_shares": attention_frames.edge_shares,
    "graphs": attention_frames.graphs,
    "examples": attention_frames.examples,
    "genes": genes.frame,
    "costs": costs.frame,
}
