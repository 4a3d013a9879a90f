import io

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure

from attncore import Attention, plot

# Node 0 hears from itself, from node 1, and twice from node 2.
EDGES = torch.tensor([[0, 1, 2, 2], [0, 0, 0, 0]])
STAR = Attention(EDGES, torch.tensor([[0.1, 0.2, 0.3, 0.4], [0.5, 0.5, 0, 0]]).T, 3)
HEADS = pd.DataFrame({"layer": [0, 0, 0, 1], "head": [0, 0, 1, 0]})
HEADS["discrepancy_uniform"] = [0.1, 0.3, 0.6, 0.9]


@pytest.fixture
def ax():
    return Figure((3, 3), dpi=50).subplots()


def texts(ax):
    return [text.get_text() for text in ax.texts]


@pytest.mark.parametrize(
    ("head", "expected"), [(0, ["0.20", "0.70", "0.10"]), (None, ["0.35", "0.35", "0.30"])]
)
def test_a_neighbourhood_shows_each_sources_weight(ax, head, expected):
    assert plot.neighbourhood(STAR, 0, ax, head=head, agreement=[0, 1, 0], color="red") is ax
    assert texts(ax) == expected
    assert ax.collections[0].get_facecolors()[:2, :3].tolist() == [[1, 0, 0], [1, 1, 1]]


def test_a_hub_shows_its_heaviest_edges_and_the_sum_of_the_rest(ax):
    weights = torch.tensor([0.5 / 985] * 985 + [0.5 / 15] * 15)[:, None]
    edges = torch.stack([torch.arange(1000), torch.zeros(1000, dtype=torch.long)])
    plot.neighbourhood(Attention(edges, weights, 1, num_sources=1000), 0, ax, labels=range(1000))
    assert texts(ax) == [*(f"{n}\n0.03" for n in range(985, 1000)), "985\nmore\n0.50"]


def test_names_are_not_read_as_mathematics(ax):
    plot.neighbourhood(STAR, 0, ax, labels=["", "$x^$", ""])
    plot.heads(HEADS.assign(data="$y_$"), ax.figure.add_subplot(), by="data")
    ax.figure.savefig(io.BytesIO())  # mathtext would raise here


def pixels_of(ax, value):
    """How many pixels have the colour that the picture's own scale gives that value."""
    image = ax.images[0]
    colour = image.cmap(image.norm(value))[:3]
    return (np.abs(image.get_array()[..., :3].reshape(-1, 3) - colour).max(1) < 0.01).sum()


def test_a_bond_has_the_shade_of_its_two_directions_mean(ax):
    edges = torch.tensor([[0, 1, 0, 1], [0, 0, 1, 1]])
    att = Attention(edges, torch.tensor([[0.1, 0.9, 0.3, 0.7]]).T, 2)
    plot.molecule(att, "CC", ax, difference=False)
    assert pixels_of(ax, 0.6) > 500 and ax.images[0].get_clim() == (0, 1)
    ax = plot.molecule(att, "CC", ax.figure.add_subplot(), limit=0.2)
    assert pixels_of(ax, 0.6 - 0.5) > 500 and ax.images[0].get_clim() == (-0.2, 0.2)


def test_a_uniform_layer_has_no_colour_whatever_the_degrees(ax):
    edges = torch.tensor([[1, 0, 2, 3, 1, 1], [0, 1, 1, 1, 2, 3]])
    plot.molecule(Attention(edges, 1 / edges[1].bincount()[edges[1], None], 4), "CC(C)C", ax)
    assert np.ptp(ax.images[0].get_array()[..., :3], axis=2).max() < 0.01 and not ax.patches


def test_a_readout_is_drawn_on_the_atoms(ax):
    edges, weights = torch.tensor([[0, 1], [0, 0]]), torch.tensor([[0.8], [0.2]])
    plot.molecule(Attention(edges, weights, 1, num_sources=2), "CO", ax)
    assert pixels_of(ax, 0.3) > 500 and pixels_of(ax, -0.3) > 500


def test_a_pair_that_is_no_bond_is_joined_and_its_distance_drawn(ax):
    att = Attention.from_dense(torch.tensor([[0.1, 0.1, 0.8], [0.4, 0.3, 0.3], [0.6, 0.2, 0.2]]))
    (dashes,) = plot.molecule(att, "CCO", ax).patches
    assert dashes.get_edgecolor() == ax.images[0].cmap(1.0)
    ax = plot.distances(att, torch.tensor([[0, 1], [1, 0]]), ax.figure.add_subplot())
    assert ax.lines[0].get_ydata() == pytest.approx([0.6 / 3, 0.5 / 3, 1.9 / 3])
    assert [label.get_text() for label in ax.get_xticklabels()] == ["0", "1", "∞"]
    assert {text.get_text() for text in ax.get_legend().texts} == {"head 1", "uniform"}


def test_heads_are_averaged_and_untrained_layers_are_bars(ax):
    before = HEADS.assign(state="untrained", discrepancy_uniform=[0, 0, 0.3, 0.05])
    plot.heads(pd.concat([HEADS.assign(state="trained"), before]), ax)
    expected = [[0.2, 0.6], [0.1, 0.1], [0.9], [0.05, 0.05], [0.1, 0.1]]
    assert [list(np.round(line.get_ydata(), 6)) for line in ax.lines] == expected
    assert [np.mean(line.get_xdata()) for line in ax.lines[:4]] == pytest.approx([1, 1, 2, 2])


def test_a_curve_has_a_line_for_each_layer(ax):
    plot.curve({20: HEADS[1:], 10: HEADS[1:].assign(discrepancy_uniform=0.0)}, ax)
    lines = [line.get_xydata().round(6).tolist() for line in ax.lines[:2]]
    assert lines == [[[10, 0], [20, 0.45]], [[10, 0], [20, 0.9]]]


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda ax: plot.neighbourhood(STAR, 3, ax), "node must be from 0 to 2"),
        (lambda ax: plot.neighbourhood(STAR, 0, ax, head=2), "head must be from 0 to 1"),
        (lambda ax: plot.neighbourhood(STAR, 0, ax, agreement=[1]), "1 entries"),
        (lambda ax: plot.neighbourhood(STAR, 0, ax, agreement=[0, 2, 0]), "from 0 to 1"),
        (lambda ax: plot.molecule(STAR, "C(", ax), "cannot read"),
        (lambda ax: plot.molecule(STAR, "CC", ax), "2 atoms"),
        (lambda ax: plot.heads(HEADS, ax, by="dataset"), "no column 'dataset'"),
        (lambda ax: plot.curve([], ax), "empty"),
    ],
)
def test_bad_input_is_named(ax, draw, message):
    with pytest.raises(ValueError, match=message):
        draw(ax)
