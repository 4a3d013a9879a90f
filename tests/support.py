"""Small graphs, records and helpers that several test files share."""

import copy
import sys
import time
from pathlib import Path

import torch
from hypothesis import strategies as st
from toys import toy_graphs as toy_graphs

from attncore import Attention
from attncore.training.records import Record

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "attncore"]


def softmax_by_target(scores, edge_index):
    weights = torch.empty_like(scores)
    for node in edge_index[1].unique():
        weights[edge_index[1] == node] = scores[edge_index[1] == node].softmax(0)
    return weights


@st.composite
def attentions(draw, distinct=False):
    """Any small graph, with isolated nodes, loops, repeats, ties and huge scores."""
    nodes, heads = draw(st.integers(1, 8)), draw(st.integers(1, 3))
    node = st.integers(0, nodes - 1)
    pairs = draw(st.lists(st.tuples(node, node), max_size=30, unique=distinct))
    edges = torch.tensor(pairs, dtype=torch.long).reshape(-1, 2).T
    generator = torch.Generator().manual_seed(draw(st.integers(0, 99)))
    scale = draw(st.sampled_from([0, 1, 1e4]))
    scores = scale * torch.randn(len(pairs), heads, generator=generator)
    return Attention(edges, softmax_by_target(scores, edges), nodes)


def pairs_of(edge_index):
    return set(map(tuple, edge_index.T.tolist()))


def altered(record, change):
    """A copy of the record, after ``change(fields)``."""
    fields = copy.deepcopy(record.fields)
    change(fields)
    return Record(record.spec, fields)


def outcome_of(record):
    """What two runs of one spec must share."""
    timed = ("seconds", "teacher", "costs")
    return {k: v for k, v in record.fields.items() if k not in (*timed, "commit")}


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return found
