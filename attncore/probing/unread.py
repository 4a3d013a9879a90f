"""Name the attention that no reader can read, so that no result passes a part off as the whole."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from attncore.nn.gat import GATLayer
from attncore.probing.masking import MOVES
from attncore.probing.probe import Call, Probe, known_parts
from attncore.probing.stack import running

SUSPECTS = WeakIdKeyDictionary()  # for a tensor: "exponential", a "sum" of those, or a Suspect
_SOUNDS_LIKE_ATTENTION = re.compile("Attention|Attn|GAT")
_SUMS = re.compile("sum|scatter|index_add|segment|mm$|matmul")
_CARRIES = re.compile(
    MOVES.pattern + "|^to$|type|float|half|double|contiguous|clone|detach|clamp|clip|add|mul$|div"
    "|masked_fill|where|dropout|mean|^sum|topk|^sort"
)
_ALSO_FOR_CLASSES = re.compile(
    "log|max|sort|topk|loss|entropy|getitem|clamp|clip|cpu|numpy|tolist|size|^dim$|numel|len"
    "|^is_|hook|grad"
)
_GATE = "a gate on each edge, which does not sum to 1 over a node's edges"
Running = Callable[[], Call | None]


class Suspect(NamedTuple):
    """Weights that are listed as unread once the model weighs values with them."""

    call: Call
    why: str
    read: Callable[[Tensor], None] | None = None  # reads and edits them, if they are used whole


def first_uses(name: str, tensors: list[Tensor], running_call: Running) -> Iterator[Any]:
    """Each softmax that the model now uses as no classifier would, with what reads it."""
    for each in tensors if SUSPECTS and not _ALSO_FOR_CLASSES.search(name) else ():
        if getattr(SUSPECTS.get(each), "read", None) and running_call():
            yield each, SUSPECTS.pop(each).read


def follow_suspects(name: str, tensors: list[Tensor], result: Any, running_call: Running) -> None:
    """Follow an exponential to a division by its sum, and a softmax or a gate to a product."""
    result = result[0] if isinstance(result, tuple) and result else result
    if not isinstance(result, Tensor):
        return
    if name == "exp":
        SUSPECTS[result] = "exponential"
    elif name in ("sigmoid", "tanh", "hardsigmoid"):
        if result.dim() and (call := running_call()) and _is_on_edges(result, call):
            SUSPECTS[result] = Suspect(call, _GATE)
    elif "attention" in name or name in ("sparse_softmax", "gumbel_softmax"):
        _report(running_call(), f"it calls {name}")
    elif SUSPECTS:
        tensors = tensors[:1] if name.endswith(("_as", "to")) else tensors  # the other lends a form
        kinds = [SUSPECTS.get(each) for each in tensors]
        for weights, kind in zip(tensors, kinds, strict=True):
            if isinstance(kind, Suspect) and _weighs(weights, tensors, name) and running_call():
                _report(kind.call, kind.why)
        if re.search("div|reciprocal", name) and kinds[-1:] == ["sum"]:
            _report(running_call(), "a softmax written by hand")
        elif "exponential" in kinds and _SUMS.search(name):
            SUSPECTS[result] = "sum"
        elif any(kinds) and _CARRIES.search(name):
            kind = next(filter(None, kinds))
            SUSPECTS[result] = kind if isinstance(kind, str) else Suspect(kind.call, kind.why)


def _weighs(weights: Tensor, factors: list[Tensor], name: str) -> bool:
    """Whether this is their product with values, of which ``*`` needs at least as many."""
    least = weights.numel() if name in ("mul", "rmul", "multiply") else 1
    values = (x is not weights and x.is_floating_point() and x.numel() >= least for x in factors)
    return bool(re.search("mul|mm$|einsum", name)) and any(values)


def _is_on_edges(values: Tensor, call: Call) -> bool:
    if any(frame.f_code.co_name in ("message", "edge_update") for _, frame in running()):
        return True
    edges, nodes = call.this_pass.edges, call.this_pass.nodes or 0
    return edges is not None and values.size(0) - edges.shape[1] in (0, nodes)  # with self loops


def _report(call: Call | None, why: str) -> None:
    if call and not isinstance(call.modules[0], GATLayer):  # whose softmax is written by hand
        call.cannot_read(why)


def unread(probe: Probe) -> tuple[str, ...]:
    """A phrase for each module with attention that was not read."""
    reasons, kinds = dict(probe.missed), {path: type(m) for m, path in probe.paths.items()}
    read = {kinds[path] for path in probe.read}  # one of these that was not read did not run
    covered = set[nn.Module]()
    for module, path in probe.paths.items():  # outer modules come first
        names = " ".join(kind.__name__ for kind in type(module).__mro__)
        if module in covered or not _SOUNDS_LIKE_ATTENTION.search(names):
            continue
        inside = set(module.modules())
        readable = any(type(each) in read or known_parts(each) for each in inside)
        if not readable and reasons.keys().isdisjoint(map(probe.paths.get, inside)):
            reasons[path] = "no softmax ran in it"
            covered |= inside
    labels = {p: p if p == kind.__name__ else f"{p} ({kind.__name__})" for p, kind in kinds.items()}
    return tuple(f"{labels[path]}: {why}" for path, why in reasons.items())


def nothing_read(probe: Probe) -> str:
    """What to say if no layer was read."""
    return (
        "no attention layer ran in this model, on this thread; attncore reads its own GATLayer, "
        "PyG's softmax over edges and dense attention, and attncore.register_reader adds others"
        + "".join(f"\n  not read: {each}" for each in unread(probe))
    )
