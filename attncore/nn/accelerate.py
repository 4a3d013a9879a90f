"""Run PyG's attention layers on our kernels."""

import inspect
import sys
import warnings
from dataclasses import replace
from functools import cache, cached_property, wraps
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.nn import functional as F
from torch.nn.utils.parametrize import is_parametrized, type_before_parametrizations
from torch.utils.weak import WeakIdKeyDictionary

from attncore.attention import checked_edges
from attncore.nn import dense, ops
from attncore.nn.adjacency import Adjacency
from attncore.nn.formulas import Concat, Formula, Pairs

Model = TypeVar("Model", bound=nn.Module)
Conv = Any  # one of PyG's layers

_STEPS = ("edge_update", "message", "aggregate", "update")
_HOOKS = [
    f"_{step}_forward{when}_hooks" for step in ("propagate", *_STEPS) for when in ("_pre", "")
]
_CALL_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_SORTED = WeakIdKeyDictionary()  # by edge_index, while it lives: a copy of it, and its adjacencies


def accelerate(model: Model) -> Model:
    """Put our kernels under every ``GATConv``, ``GATv2Conv`` and ``TransformerConv``, in place.

    The model keeps its parameters, its ``state_dict`` and its random stream, and computes the same
    up to rounding. A warning names each such layer that is left as it was, or says that there is
    none. Returns the model.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"accelerate takes a torch.nn.Module, not {type(model).__name__}")
    layers = [(name, each) for name, each in model.named_modules() if _base(type(each))]
    if not layers:
        warnings.warn(f"the model has none of PyG's {', '.join(_FORWARDS)}", stacklevel=2)
    for name, conv in (pair for pair in layers if not hasattr(pair[1], "_stock")):
        kind = type(conv)
        stock: Any = type_before_parametrizations(conv)
        if reason := _obstacle(conv, stock):
            label = f"{name or 'the model'} ({kind.__name__})"
            warnings.warn(f"{label} is not accelerated: {reason}", stacklevel=2)
        elif not is_parametrized(conv):
            conv.__class__ = _accelerated(stock)
        else:  # removing a parametrization takes the outermost class off, so ours goes beneath it
            conv.__class__ = type(kind.__name__, (_accelerated(stock),), dict(vars(kind)))
    return model


def _base(kind: type) -> Any:
    """Which of PyG's three layers that is, if any."""
    pyg = sys.modules.get("torch_geometric.nn")
    bases = [getattr(pyg, name) for name in _FORWARDS] if pyg else []
    return next((base for base in bases if issubclass(kind, base)), None)


def _obstacle(conv: Conv, stock: Any) -> str:
    """Why the layer, as it now stands, does not compute what the kernels do."""
    base, steps = _base(stock), ("forward", *_STEPS)
    own = [s for s in steps if s in vars(conv) or getattr(stock, s) is not getattr(base, s)]
    for step in ("propagate", "edge_updater"):  # PyG generates these for each class, in a module
        home = getattr(getattr(conv, step), "__globals__", {}).get("__name__", "")
        if not home.endswith((f"_{step}", ".message_passing")):
            own.append(step)
    if own:
        return f"it has its own {' and '.join(own)}"
    if type(conv.aggr_module) is not sys.modules["torch_geometric.nn"].SumAggregation:
        return f"it aggregates by {conv.aggr_module}, not by a sum"
    return "" if conv.flow == "source_to_target" else f"its flow is {conv.flow}"


@cache
def _accelerated(stock: Any) -> Any:
    """A subclass with the same name and signature, whose ``forward`` tries ours first."""
    ours, signature = _FORWARDS[_base(stock).__name__], inspect.signature(stock.forward)

    @wraps(stock.forward)
    def forward(conv: Conv, *args: Any, **kwargs: Any) -> Any:
        if not _needs_pygs_steps(conv) and not _obstacle(conv, stock):
            call = _Call(conv, signature.bind(conv, *args, **kwargs).arguments)
            if call.is_covered():
                return ours(conv, call)
        return stock.forward(conv, *args, **kwargs)

    def reduce(conv: Conv, protocol: int) -> tuple[Any, ...]:
        return _blank, (stock,), conv.__getstate__()

    names = {"forward": forward, "__reduce_ex__": reduce, "_stock": stock}
    return type(stock.__name__, (stock,), names | {"__module__": stock.__module__})


def _blank(stock: Any) -> Conv:
    """What pickling and copying fill in. Pickles hold this function's name."""
    return object.__new__(_accelerated(stock))


def _needs_pygs_steps(conv: Conv) -> bool:
    """Whether PyTorch is tracing or transforming the layer, or a hook or an explainer waits."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or conv.explain:
        return True
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return True
    return any(vars(conv).get(name) for name in _HOOKS) or _is_altered(conv.aggr_module)


def _is_altered(module: Any) -> bool:
    """Whether it has a hook, its own or one on all modules, or a patched method."""
    hooked = (getattr(module, h) or getattr(nn.modules.module, f"_global{h}") for h in _CALL_HOOKS)
    return any(hooked) or any(map(callable, vars(module).values()))


def _is_plain(linear: Conv) -> bool:
    """Whether calling it would do no more than multiply. A lazy one has a hook."""
    return type(linear) is sys.modules["torch_geometric.nn"].Linear and not _is_altered(linear)


def _project(linear: Conv, x: Tensor) -> Tensor:
    quick = x.is_cpu and _is_plain(linear) and not torch.is_autocast_enabled("cpu")
    return dense.linear(x, linear.weight.T, linear.bias) if quick else linear(x)


class _Call:
    """The arguments of one call to a layer, and the steps that all three layers share."""

    def __init__(self, conv: Conv, given: dict[str, Any]) -> None:
        x, self.conv, self.edge_index = given["x"], conv, given["edge_index"]
        self.sources, self.targets = x if isinstance(x, tuple | list) else (x, x)
        self.edge_attr, self.size = given.get("edge_attr"), given.get("size")
        self.asked = given.get("return_attention_weights")

    def is_covered(self) -> bool:
        """Whether the kernels take these arguments. If not, PyG handles or refuses them."""
        given = self.sources, self.targets, self.edge_index
        if not all(getattr(t, "layout", None) == torch.strided and t.dim() == 2 for t in given):
            return False
        if torch.overrides.has_torch_function(given):  # as when the probing tools are at work
            return False
        if not self.edge_index.is_cpu and not ops.gpu_kernels_wanted():
            message = "off the CPU, accelerated layers run as PyG's own unless ATTNCORE_TRITON=1"
            warnings.warn(message, stacklevel=1)
            return False
        if not self.edge_index.is_cpu and torch.is_autocast_enabled(self.edge_index.device.type):
            return False  # which there has other rules for the types of sums and exponentials
        if not isinstance(self.asked, bool | None):  # layers and versions differ on what it means
            return False
        if self.conv.lin_edge is None:  # GATConv alone then ignores edge features
            fits = self.edge_attr is None or hasattr(self.conv, "att_edge")
        else:  # TransformerConv alone then demands them
            fits = self.edge_attr is not None or not hasattr(self.conv, "lin_query")
        return fits and (self.size is None or tuple(self.size) == self.sizes)

    @cached_property
    def sizes(self) -> tuple[int, int]:
        return len(self.sources), len(self.targets)

    @cached_property
    def sorted(self) -> tuple[Adjacency, Tensor]:
        """The edges and self loops by target, and where each is in PyG's order."""
        copy, known = _SORTED.get(self.edge_index, (None, {}))
        plain = getattr(self.edge_index, "as_tensor", self.edge_index.detach)()  # of an EdgeIndex
        if copy is None or not torch.equal(copy, plain):  # NumPy can change it and leave no trace
            _SORTED[self.edge_index] = copy, known = plain.clone(), {}
        key = self.sizes, getattr(self.conv, "add_self_loops", 0), torch.is_inference_mode_enabled()
        if key not in known:
            source, target = self.looped(checked_edges(copy, *self.sizes[::-1]))[0]
            known[key] = Adjacency.sorting(source, target, *self.sizes)
        return known[key]

    def looped(self, edges: Tensor, features: Tensor | None = None) -> tuple[Tensor, Any]:
        from torch_geometric.utils import add_self_loops, remove_self_loops

        if not getattr(self.conv, "add_self_loops", False):
            return edges, features
        if (edges[0] == edges[1]).any():
            edges, features = remove_self_loops(edges, features)
        return add_self_loops(edges, features, self.conv.fill_value, min(self.sizes))

    def features(self) -> Tensor | None:
        """``[E, edge_dim]`` in the adjacency's order, if the layer reads any."""
        if self.edge_attr is None or self.conv.lin_edge is None:
            return None
        if (rows := len(self.edge_attr)) != (edges := self.edge_index.shape[1]):
            raise ValueError(f"edge_attr has {rows} rows for {edges} edges")
        order, features = self.sorted[1], self.looped(self.edge_index, self.edge_attr)[1]
        return (features[:, None] if features.dim() == 1 else features).index_select(0, order)

    def heads(self, linear: Conv, x: Tensor | None) -> Any:
        row = self.conv.heads, self.conv.out_channels
        return None if x is None else _project(linear, x).unflatten(1, row)

    def attend(self, adj: Adjacency, formula: Formula, dtype: torch.dtype) -> Tensor:
        """The heads, joined or averaged. Dropout draws what PyG would."""
        conv, order, self.keep = self.conv, self.sorted[1], None
        if conv.training and conv.dropout:
            ones = order.new_ones(len(order), conv.heads, dtype=dtype)
            self.keep = F.dropout(ones, conv.dropout).index_select(0, order)
        out, self.weights = ops.attend(adj, formula, self.keep, sum_heads=not conv.concat)
        return (out if conv.concat else out / conv.heads).flatten(1).to(dtype)

    def attention(self, weights: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The edges and those weights, in PyG's order."""
        weights = torch.empty_like(weights).index_copy(0, self.sorted[1], weights)
        return self.looped(self.edge_index)[0], weights.to(dtype)


def _gat(conv: Conv, call: _Call) -> Any:
    residual = None if conv.res is None else _project(conv.res, call.targets)
    z, adj = call.heads(conv.lin or conv.lin_src, call.sources), call.sorted[0]
    if conv.lin is None or call.sources is not call.targets:  # the targets' rows then follow
        z = torch.cat([z, call.heads(conv.lin or conv.lin_dst, call.targets)])
        own = torch.arange(adj.num_sources, len(z), device=z.device)
        adj = replace(adj, num_sources=len(z), own=own)
    if (edge := call.features()) is not None and _is_plain(conv.lin_edge):
        weight = conv.lin_edge.weight.unflatten(0, z.shape[1:]) * conv.att_edge[0, ..., None]
        edge = edge @ weight.sum(1).T  # which builds no [E, heads, width] tensor
    elif edge is not None:
        edge = (call.heads(conv.lin_edge, edge) * conv.att_edge).sum(2)
    vectors = conv.att_dst.squeeze(0), conv.att_src.squeeze(0), z.new_zeros(conv.heads)
    formula = Concat(z, *vectors, edge, float(conv.negative_slope))
    return _finish(call, adj, formula, residual, torch.promote_types(z.dtype, vectors[1].dtype))


def _gatv2(conv: Conv, call: _Call) -> Any:
    residual = None if conv.res is None else _project(conv.res, call.targets)
    key = query = call.heads(conv.lin_l, call.sources)
    if not conv.share_weights or call.sources is not call.targets:
        query = call.heads(conv.lin_r, call.targets)
    edge = call.heads(conv.lin_edge, call.features())
    vector = conv.att.squeeze(0)  # once, since a parametrization may have a state
    formula = Pairs(query, key, None, vector, edge, float(conv.negative_slope))
    dtype = torch.promote_types(key.dtype, vector.dtype)
    return _finish(call, call.sorted[0], formula, residual, dtype)


def _finish(call: _Call, adj: Adjacency, formula: Formula, residual: Any, dtype: Any) -> Any:
    """The end that ``GATConv`` and ``GATv2Conv`` share."""
    out = call.attend(adj, formula, dtype)
    for term in (residual, call.conv.bias):
        out = out if term is None else out + term
    false_asks_too = sys.modules["torch_geometric"].__version__.startswith(("2.6.", "2.7."))
    if call.asked is None or not (call.asked or false_asks_too):
        return out
    return out, call.attention(call.weights * (1 if call.keep is None else call.keep), dtype)


def _transformer(conv: Conv, call: _Call) -> Any:
    query = call.heads(conv.lin_query, call.targets)
    key, value = call.heads(conv.lin_key, call.sources), call.heads(conv.lin_value, call.sources)
    edge = call.heads(conv.lin_edge, call.features())
    formula = Pairs(query, key, value, None, edge, scale=conv.out_channels**-0.5)
    out = call.attend(call.sorted[0], formula, value.dtype)
    if conv.root_weight:
        own = _project(conv.lin_skip, call.targets)
        if conv.lin_beta is None:
            out = out + own
        else:
            beta = conv.lin_beta(torch.cat([out, own, out - own], dim=1)).sigmoid()
            out = beta * own + (1 - beta) * out
    return out if call.asked is None else (out, call.attention(call.weights, value.dtype))


_FORWARDS = {"GATConv": _gat, "GATv2Conv": _gatv2, "TransformerConv": _transformer}
