"""Notice attention that no reader can read, so that no result passes a part off as the whole.

The result of an exponential, a gate or a softmax is traced until the model weighs values with it.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from attncore.probing.masking import MOVES
from attncore.probing.probe import Call
from attncore.probing.stack import running

TRACED = WeakIdKeyDictionary()  # for a tensor: "exponential", a "sum" of those, or a Candidate
_SUMS = re.compile("sum|scatter|index_add|segment|mm$|matmul")
_CARRIES = re.compile(
    MOVES.pattern + "|^to$|type|float|half|double|contiguous|clone|detach|clamp|clip|add|mul$|div"
    "|masked_fill|where|dropout|mean|^sum|topk|^sort"
)
_ALSO_FOR_CLASSES = re.compile(
    "log|max|sort|topk|loss|entropy|getitem|clamp|clip|cpu|numpy|tolist|size|^dim$|numel|len"
    "|^is_|hook|grad"
)
_MASKS = re.compile("[ri]?mul|multiply|masked_fill|where")
_GATE = "a gate on each edge, which does not sum to 1 over a node's edges"
Running = Callable[[], Call | None]


class Candidate(NamedTuple):
    """Weights that are listed as unread once the model weighs values with them."""

    call: Call
    why: str
    # Reads and edits them if they are used whole, given any factor or mask that they first meet.
    read: Callable[[Tensor, list[Tensor]], None] | None = None


def first_uses(name: str, tensors: list[Tensor], running_call: Running) -> Iterator[Any]:
    """What reads each softmax that the model now uses as no classifier would."""
    for each in tensors if TRACED and not _ALSO_FOR_CLASSES.search(name) else ():
        if getattr(TRACED.get(each), "read", None) and running_call():
            masks = [other for other in tensors if other is not each and _MASKS.fullmatch(name)]
            yield partial(TRACED.pop(each).read, each, masks)


def trace_candidates(name: str, tensors: list[Tensor], result: Any, running_call: Running) -> None:
    """Follow an exponential to a division by its sum, and a softmax or a gate to a product."""
    result = result[0] if isinstance(result, tuple) and result else result
    if not isinstance(result, Tensor):
        return
    if name == "exp":
        TRACED[result] = "exponential"
    elif name in ("sigmoid", "tanh", "hardsigmoid"):
        if result.dim() and (call := running_call()) and _is_on_edges(result, call):
            TRACED[result] = Candidate(call, _GATE)
    elif re.search("attention|^(sparse|gumbel)_softmax$", name) and (call := running_call()):
        call.cannot_read(f"it calls {name}")
    elif TRACED:
        kinds = [TRACED.get(each) for each in tensors]
        for weights, kind in zip(tensors, kinds, strict=True):
            if isinstance(kind, Candidate) and _weighs(weights, tensors, name) and running_call():
                kind.call.cannot_read(kind.why)
        if re.search("div|reciprocal", name) and kinds[-1:] == ["sum"] and (call := running_call()):
            call.cannot_read("a softmax written by hand")
        elif "exponential" in kinds and _SUMS.search(name):
            TRACED[result] = "sum"
        elif any(kinds) and _CARRIES.search(name):
            kind = next(filter(None, kinds))
            TRACED[result] = kind if isinstance(kind, str) else Candidate(kind.call, kind.why)


def _weighs(weights: Tensor, factors: list[Tensor], name: str) -> bool:
    """Whether this is their product with values, of which ``*`` needs at least as many."""
    least = weights.numel() if name in ("mul", "rmul", "multiply") else 1
    values = (x is not weights and x.is_floating_point() and x.numel() >= least for x in factors)
    return bool(re.search("mul|mm$|einsum", name)) and any(values)


def _is_on_edges(values: Tensor, call: Call) -> bool:
    if any(frame.f_code.co_name in ("message", "edge_update") for _, frame in running()):
        return True
    loops = 0, call.this_pass.nodes or 0
    return any(values.size(0) - edges.shape[1] in loops for edges in call.this_pass.edges)
