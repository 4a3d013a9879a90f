"""Read the attention of a model as it runs, without changing the model."""

import copy
import warnings
from dataclasses import replace

import torch
from torch import nn
from torch.utils.data import DataLoader

from attncore.attention import Attention
from attncore.probing.interception import probing
from attncore.probing.probe import Probe, Reading, in_order
from attncore.probing.state import evaluating, parameters


def capture(model: nn.Module, /, *inputs: object, **keywords: object) -> list[Attention]:
    """Run ``model(*inputs, **keywords)`` in evaluation mode, and return its attention.

    There is one ``Attention`` for each call of a layer, in call order, named as in ``convs.0`` or
    ``mol_conv (call 2)``. The input's edges come first and in their order, turned round if the
    layer's ``flow`` is, then those that the layer added. Dropped edges close up, so go by
    ``att.edge_index``. Weights are read before dropout, in float32 or better, also under autocast.
    The model's modes, attributes and buffers are put back, even after an error.

    **Three rules** hold here, and for ``audit``, ``watch``, ``intervene`` and what builds on them:

    1. Without an edit, outputs change only by rounding, also on the fast paths of PyTorch's
       transformers. A fused function that is computed again is checked against the original.
    2. An edit reaches every row. What looks like padding is left out of statistics only.
    3. What a mask barred stays barred, and is no edge: a score of ``-inf``, or one left with no
       weight by a mask of -30 or less, be it an argument, added or filled in. A low score bars
       nothing, nor does a bias that falls by degrees: beside one of ±b, a mask must reach -2b - 30.
       A row that is masked throughout has no edges.

    **It reads** ``GATLayer``, and any layer that calls PyG's ``softmax`` over each target's edges.
    Weights for each channel are heads, and a batch of signals on one graph is copies of the graph.

    - One layer, bipartite if given a pair of features: ``GATConv``, ``GATv2Conv``,
      ``TransformerConv``, ``AGNNConv``, ``SuperGATConv``, ``GeneralConv`` and ``RGATConv``.
    - One for each relation, as in ``conv.user__likes__item``: ``to_hetero``, ``HeteroConv``,
      ``HANConv``, and ``RGATConv`` if it normalises within relations. ``HGTConv`` has one for all,
      with the node types numbered one after another in the order of ``x_dict``.
    - Bipartite, from nodes to hyperedges or graphs: ``HypergraphConv``, ``AttentionalAggregation``,
      and each time step of ``AttentiveFP`` after its atom layers.
    - Dense: ``nn.MultiheadAttention`` and ``scaled_dot_product_attention``, also on nested tensors,
      ``DenseGATConv``, ``GPSConv`` after its local layer, and a softmax over a square matrix's rows
      that the model computes with and that has never had another shape.

    **Dense attention** numbers a batch's graphs one after another, without padding. Cross-attention
    is bipartite. Unless ``nn.MultiheadAttention`` says otherwise, square scores are self-attention,
    and the axes before them are ``[graphs, heads]``; a single one holds graphs, or each graph's
    heads if the module's ``heads`` or ``num_heads`` divides it. A ``key_padding_mask`` or a nested
    tensor states the padding. Otherwise it is a graph's last places, if nothing attends to them and
    they attend to all or to nothing, as may a readout token, unless one mask serves the batch.

    **A warning names** what it cannot read: a softmax written by hand, masked afterwards, or of
    another kind, such as ``HANConv``'s semantic one; a sigmoid or tanh gate on edges;
    ``torch_sparse`` inputs; and a class with ``Attention``, ``Attn`` or ``GAT`` in its name in
    which no softmax ran. Other attention goes unnoticed, unless ``register_reader`` brings it in.

    **Threads.** A tool reaches its own thread's calls, and what ``torch.utils.checkpoint``
    recomputes on any, but not ``DataParallel``'s replicas. Meanwhile all compiled code runs
    uncompiled. ``capture``, ``audit`` and ``ablate`` keep the model in evaluation mode for every
    thread. PyTorch's generator is put back after ``ablate``, or if the model draws from it.

    Raises:
        ValueError: if no layer can be read; for TorchScript, lazy parameters with no values, or
            over 10 million dense pairs in one call, padding included.
        RuntimeError: if another thread is examining the model, or if rule 1's check fails.
    """
    readings, missed = read_once(model, inputs, keywords)
    if missed:
        warnings.warn(f"attention that was not read: {'; '.join(missed)}", stacklevel=2)
    return [each.att for each in readings]


def read_once(
    model: nn.Module, inputs: tuple[object, ...], keywords: dict[str, object]
) -> tuple[list[Reading], tuple[str, ...]]:
    """The layers, validated and ordered, and a phrase for each that could not be read."""
    if any(isinstance(each, DataLoader) for each in [*inputs, *keywords.values()]):
        raise TypeError(
            "this takes one batch, not a loader; run your loop inside "
            "`with attncore.watch(model) as seen:`, then call seen.audit()"
        )
    if lazy := len(parameters(model, lazy=True)):
        model = copy.deepcopy(model)  # running it may give them values
    readings: list[Reading] = []
    with probing(Probe(model, readings.append)) as probe, evaluating(model), torch.no_grad():
        model(*inputs, **keywords)
    if len(parameters(model, lazy=True)) < lazy:
        raise ValueError("the model has lazy parameters with no values yet; run it once first")
    if not readings:
        raise ValueError(probe.nothing_read())
    ordered = [replace(each, att=in_order(each.att, each.order())) for each in readings]
    return ordered, probe.unread()
