"""The sparse operations compiled for float32 on the CPU. ``portable`` says what each does.

The loops check no bounds: ``ops`` checks shapes, and ``Adjacency.from_edges`` checks indices.
"""

# ruff: noqa: B023  (a function made in a loop is called before that loop moves on)

from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from attncore.nn.adjacency import Adjacency
from attncore.nn.formulas import SLOPE, Formula, Pairs
from attncore.nn.kernels import lanes
from attncore.nn.kernels.jit import kernel, threads_for
from attncore.nn.kernels.lanes import Array, Index, Span, Value, Variable, if_above, loop, spans

_COLUMNS, _HEADS = 64, 8  # how many a loop holds in registers
_NARROW = 128  # the most numbers in a row that is quicker to scatter than to gather
_AHEAD = 8  # how many edges before its turn a row is fetched
Head = Value | int
Term = Callable[[Head, Span], Value]
Weight = Callable[[Value, Head], Value]
Message = Callable[["_Edge", Head, Span], Value]


def sort_by_key(keys: Tensor, values: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Where each key below ``size`` starts, the stably sorted values, and where each one was."""
    ptr = keys.new_zeros(size + 2)
    moved, order = keys.new_empty(keys.shape), keys.new_empty(keys.shape)
    _count_sort(1, keys, values, ptr, moved, order)
    return ptr[:-1], moved, order


def aggregate(adj: Adjacency, weights: Tensor, x: Tensor, out_heads: int) -> Tensor:
    out = x.new_empty(adj.num_targets, out_heads, x.shape[2])
    _aggregate(adj.num_targets, adj.ptr, adj.source, None, weights, x, out)
    return out


def send_back(adj: Adjacency, weights: Tensor, x: Tensor) -> Tensor:
    (reverse, order), out = adj.reverse, x.new_empty(adj.num_sources, weights.shape[1], x.shape[2])
    _aggregate(adj.num_sources, reverse.ptr, reverse.source, order, weights, x, out)
    return out


def aggregate_backward(
    adj: Adjacency, weights: Tensor, x: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor]:
    """Two routes to the same bits. Scattering reads the edges in order, but needs one thread."""
    if prod(x.shape[1:]) <= _NARROW and threads_for(weights.numel() + x.numel()) == 1:
        grads = x.new_empty(weights.shape), x.new_zeros(x.shape)
        _scatter_both(1, adj.ptr, adj.source, weights, x, grad, *grads)
        return grads
    (reverse, order), grads = adj.reverse, (x.new_empty(weights.shape), x.new_empty(x.shape))
    _gather_both(adj.num_sources, reverse.ptr, reverse.source, order, weights, x, grad, *grads)
    return grads


def sample(adj: Adjacency, query: Tensor, key: Tensor, vector: Any, slope: float) -> Tensor:
    out = key.new_empty(len(adj.source), key.shape[1])
    pairs = Pairs(query, key, None, vector, None, slope)
    _sample(adj.num_targets, adj.ptr, adj.source, out, *pairs)
    return out


def softmax(adj: Adjacency, scores: Tensor) -> Tensor:
    out = scores.new_empty(scores.shape)
    _softmax(adj.num_targets, adj.ptr, scores, out)
    return out


def attend(
    adj: Adjacency, formula: Formula, keep: Tensor | None, out_heads: int
) -> tuple[Tensor, ...]:
    """``ops.attend``'s output and weights, and what else ``attend_backward`` needs."""
    nodes, heads, width = formula.values.shape
    weights = formula.values.new_empty(adj.source.shape[0], heads)
    out = weights.new_empty(adj.num_targets, out_heads, width)
    shared = adj.num_targets, adj.ptr, adj.source, keep, weights, out
    if isinstance(formula, Pairs):
        _attend_pairs(*shared, *formula)
        return out, weights
    z, u, v, bias, edge, slope = formula
    _halves(nodes, z, u, v, bias, halves := z.new_empty(nodes, 2, heads))
    _attend_concat(*shared, z, adj.own, halves, edge, slope)
    return out, weights, halves


def attend_backward(
    adj: Adjacency, formula: Formula, keep: Tensor | None, grad: Tensor, *saved: Tensor
) -> tuple[Tensor | None, ...]:
    """The gradient for each of the formula's tensors."""
    weights, (nodes, heads, width) = saved[0], formula.values.shape
    shared = adj.ptr, adj.source, keep, weights
    if isinstance(formula, Pairs):
        grads = [t if t is None else t.new_empty(t.shape) for t in formula[:5]]
        grads[1:4] = [t if t is None else t.zero_() for t in grads[1:4]]  # these are added to
        most = max(heads // threads_for(weights.numel() + formula.key.numel()), 1)
        size = max(each for each in (1, 2, 3, 4) if each <= most and heads % each == 0)
        room = int(adj.degree.max()) if adj.num_targets else 0
        factors = weights.new_empty(heads // size * room, 2, size)
        _pairs_backward(heads // size, room, *shared, grad, factors, *grads, *formula)
        return tuple(grads)
    z, u, v, _, edge, slope = formula
    edges, grad_z = aggregate_backward(adj, weights if keep is None else weights * keep, z, grad)
    of_halves = z.new_zeros(nodes, 2, heads)
    _concat_backward(1, *shared, edges, of_halves, adj.own, saved[1], edge, slope)
    vectors = z.new_empty(heads, width), z.new_empty(heads, width), z.new_empty(heads)
    _halves_backward(heads, z, u, v, of_halves, grad_z, *vectors)
    return grad_z, *vectors, None if edge is None else edges


class _Edge(NamedTuple):
    place: Value
    end: Value  # the node at its other end
    coming: Value  # that of an edge some way ahead

    def read(self, x: Array, head: Head, columns: Span) -> Value:
        """``x[end, head, columns]``. It also asks the cache for what will be read soon."""
        if not isinstance(head, int) or head * x.row[1] % 16 < x.row[1]:  # a new cache line
            x.prefetch((self.coming, head, columns.start), columns.size)
        return x[self.end, head, columns]


class _Pairs(NamedTuple):
    """``Pairs`` in a kernel. A method gives some columns of a head, for an edge to node ``i``."""

    query: Array
    key: Array
    value: Array | None
    vector: Array | None
    edge: Array | None
    slope: float = SLOPE
    scale: float = 1.0

    def keyed(self, e: _Edge, head: Head, columns: Span) -> Value:
        return _plus(e.read(self.key, head, columns), self.edge, e.place, head, columns)

    def message(self, e: _Edge, head: Head, columns: Span) -> Value:
        sent = e.read(self.value or self.key, head, columns)
        return sent if self.vector else _plus(sent, self.edge, e.place, head, columns)

    def score(self, i: Value, e: _Edge, head: Head, columns: Span) -> Value:
        query, key = self.query[i, head, columns], self.keyed(e, head, columns)
        if self.vector:
            return self.vector[head, columns] * _leaky(query + key, self.slope)
        return query * key


def _places(ptr: Array, node: Value) -> Iterator[Value]:
    return loop(ptr[node], ptr[node + 1])


def _edges(ptr: Array, ends: Array, node: Value) -> Iterator[_Edge]:
    return (_Edge(e, ends[e], ends.ahead(e, _AHEAD)) for e in _places(ptr, node))


def _leaky(x: Value, slope: float) -> Value:
    if 0 < slope <= 1:  # a maximum, which is one instruction
        return if_above(x, low := x * slope, x, low)
    return if_above(x, 0, x, x * slope)


def _plus(x: Value, more: Array | None, *index: Index) -> Value:
    return x + more[index] if more else x


def _times(x: Value, factor: Array | None, *index: Index) -> Value:
    return x * factor[index] if factor else x


def _kept(weights: Array, keep: Array | None) -> Weight:
    return lambda e, head: _times(weights[e, head], keep, e, head)


def _sum_columns(shape: tuple[int, ...], heads: Span, term: Term) -> Value:
    """For up to four heads of a ``[heads, width]`` row, ``term`` added up over each."""
    most = 16 if shape[0] > 2 else 32  # so that the totals fill the registers
    totals = [Variable(lanes.power_of_two(min(shape[1], most)), -0.0) for _ in heads]
    for columns in spans(shape[1], most):
        for head, total in zip(heads, totals, strict=True):
            total.add(term(head, columns))
    return lanes.sums(totals, heads.lanes)


def _weigh(
    node: Value, ptr: Array, ends: Array, heads: int, weight: Weight, message: Message, out: Array
) -> None:
    """``out[node]`` is the weighted sum over the edges, and over heads if it has just one."""
    width, shared = out.row[1], out.row[0] < heads
    for columns in spans(width, _COLUMNS):
        if shared:
            out[node, 0, columns] = Variable(columns.lanes)
        for group in spans(heads, min(_COLUMNS // columns.lanes, _HEADS)):
            totals = [(head, Variable(columns.lanes)) for head in group]
            for e in _edges(ptr, ends, node):
                for head, total in totals:
                    total.add(weight(e.place, head) * message(e, head, columns))
            for head, total in totals:
                out[node, head, columns] = total + out[node, 0, columns] if shared else total


def _normalise(
    ptr: Array, node: Value, score: Callable[[Value], Value], heads: Span, out: Array
) -> None:
    """Write the softmax of ``score`` over the node's edges."""
    largest, total = Variable(heads.lanes, -torch.inf), Variable(heads.lanes)
    for e in _places(ptr, node):
        out[e, heads] = found = score(e)
        largest.set(if_above(found, largest, found, largest))
    for e in _places(ptr, node):
        out[e, heads] = found = lanes.exp(out[e, heads] - largest)
        total.add(found)
    scale = Variable(heads.lanes, 1.0) / total
    for e in _places(ptr, node):
        out[e, heads] *= scale


def _through_softmax(
    ptr: Array, node: Value, weights: Array, grad: Callable[[Value], Value], heads: Span
) -> Iterator[tuple[Value, Value]]:
    """A loop over the edges, each with the gradient for its score."""
    mean = Variable(heads.lanes)
    for e in _places(ptr, node):
        mean.add(weights[e, heads] * grad(e))
    for e in _places(ptr, node):
        yield e, weights[e, heads] * (grad(e) - mean)


@kernel
def _count_sort(_: Value, keys: Array, values: Array, ptr: Array, out: Array, order: Array) -> None:
    for e in loop(0, keys.length):
        ptr[keys[e] + 2] += 1
    for key in loop(2, ptr.length):
        ptr[key] += ptr[key - 1]
    for e in loop(0, keys.length):  # ptr[key + 1] moves from the key's start to its end
        place = ptr[after := keys[e] + 1]
        out[place], order[place], ptr[after] = values[e], e, place + 1


def _weighted_sum(
    node: Value, ptr: Array, ends: Array, order: Array | None, w: Array, x: Array, out: Array
) -> None:
    def weight(e: Value, head: Head) -> Value:
        return w[order[e] if order else e, head]

    _weigh(node, ptr, ends, w.row[0], weight, lambda e, h, c: e.read(x, h, c), out)


_aggregate = kernel(_weighted_sum)


@kernel
def _gather_both(j: Value, ptr: Array, target: Array, order: Array, *arrays: Array) -> None:
    """Both gradients of ``aggregate`` at one source, so that ``grad`` is fetched only once."""
    weights, x, grad, grad_weights, grad_x = arrays
    for e in _places(ptr, j):
        i, place = target[e], order[e]
        weights.prefetch((place, 0))
        grad.prefetch((target.ahead(e, 2), 0, 0), min(prod(grad.row), 256))
        for heads in spans(x.row[0], 4):
            products = _sum_columns(x.row, heads, lambda h, c: x[j, h, c] * grad[i, h, c])
            grad_weights[place, heads] = products
    _weighted_sum(j, ptr, target, order, weights, grad, grad_x)


@kernel
def _scatter_both(_: Value, ptr: Array, source: Array, *arrays: Array) -> None:
    weights, x, grad, grad_weights, grad_x = arrays

    def term(h: Head, c: Span) -> Value:
        own = grad[i, h, c]
        grad_x[e.end, h, c] = e.read(grad_x, h, c) + weights[e.place, h] * own
        return e.read(x, h, c) * own

    for i in loop(0, grad.length):
        for e in _edges(ptr, source, i):
            for heads in spans(x.row[0], 4):
                grad_weights[e.place, heads] = _sum_columns(x.row, heads, term)


def _scores(i: Value, ptr: Array, source: Array, out: Array, *fields: Any) -> None:
    pairs = _Pairs(*fields)
    for e in _edges(ptr, source, i):
        for heads in spans(out.row[0], 4):
            total = _sum_columns(pairs.key.row, heads, partial(pairs.score, i, e))
            out[e.place, heads] = total * pairs.scale


_sample = kernel(_scores)


@kernel
def _softmax(node: Value, ptr: Array, scores: Array, out: Array) -> None:
    for heads in spans(out.row[0], _HEADS):
        _normalise(ptr, node, lambda e: scores[e, heads], heads, out)


@kernel
def _halves(node: Value, z: Array, u: Array, v: Array, bias: Array, out: Array) -> None:
    """The two parts of a concat score that a node gives: as a target, and as a source."""
    for heads in spans(z.row[0], 4):
        as_target = _sum_columns(z.row, heads, lambda h, c: z[node, h, c] * u[h, c])
        out[node, 0, heads] = as_target + bias[heads]
        out[node, 1, heads] = _sum_columns(z.row, heads, lambda h, c: z[node, h, c] * v[h, c])


@kernel
def _attend_concat(i: Value, ptr: Array, source: Array, keep: Array | None, *rest: Any) -> None:
    weights, out, z, own, halves, edge, slope = rest

    def score(e: Value) -> Value:
        return _leaky(_plus(mine + halves[source[e], 1, heads], edge, e, heads), slope)

    for heads in spans(z.row[0], _HEADS):
        mine = halves[own[i] if own else i, 0, heads]
        _normalise(ptr, i, score, heads, weights)
    _weigh(i, ptr, source, z.row[0], _kept(weights, keep), lambda e, h, c: e.read(z, h, c), out)


@kernel
def _concat_backward(_: Value, ptr: Array, source: Array, keep: Array | None, *rest: Any) -> None:
    """Turn ``edges`` from the weights' gradient to that of the halves' sum, and add that up."""
    weights, edges, of_halves, own, halves, edge, slope = rest

    def grad(e: Value) -> Value:
        return _times(edges[e, heads], keep, e, heads)

    for i in loop(0, ptr.length - 1):
        for heads in spans(weights.row[0], _HEADS):
            row, total = own[i] if own else i, Variable(heads.lanes)
            mine = halves[row, 0, heads]
            for e, found in _through_softmax(ptr, i, weights, grad, heads):
                pair = _plus(mine + halves[source[e], 1, heads], edge, e, heads)
                edges[e, heads] = found = found * if_above(pair, 0, 1, slope)
                of_halves[source[e], 1, heads] += found
                total.add(found)
            of_halves[row, 0, heads] += total


@kernel
def _halves_backward(h: Value, z: Array, u: Array, v: Array, *arrays: Array) -> None:
    of_halves, grad_z, grad_u, grad_v, grad_bias = arrays
    one = Span(h, 1, 1)
    for c in spans(z.row[1], 32):
        of_u, of_v, of_bias = Variable(c.lanes), Variable(c.lanes), Variable(1)
        for node in loop(0, z.length):
            as_target, as_source = of_halves[node, 0, h], of_halves[node, 1, h]
            grad_z[node, h, c] += as_target * u[h, c] + as_source * v[h, c]
            of_u.add(as_target * z[node, h, c])
            of_v.add(as_source * z[node, h, c])
            of_bias.add(of_halves[node, 0, one])
        grad_u[h, c], grad_v[h, c], grad_bias[one] = of_u, of_v, of_bias


@kernel
def _attend_pairs(i: Value, ptr: Array, source: Array, keep: Array | None, *rest: Any) -> None:
    weights, out, *fields = rest

    _scores(i, ptr, source, weights, *fields)
    for heads in spans(weights.row[0], _HEADS):
        _normalise(ptr, i, lambda e: weights[e, heads], heads, weights)
    _weigh(i, ptr, source, weights.row[0], _kept(weights, keep), _Pairs(*fields).message, out)


@kernel
def _pairs_backward(group: Value, room: Value, ptr: Array, source: Array, *rest: Any) -> None:
    """Every gradient, in one sweep that adds to the sources as it goes. A thread takes some heads.

    ``factors`` has ``room`` for one node's edges: each one's gradient for its score, and weight.
    """
    keep, weights, grad, factors = rest[:4]
    grads, pairs, size = _Pairs(*rest[4:9]), _Pairs(*rest[9:]), factors.row[1]
    heads, here = (
        Span(group * size, size, lanes.power_of_two(size)),
        Span(0, size, lanes.power_of_two(size)),
    )
    shape, columns = pairs.key.row, _COLUMNS // 2 if pairs.vector else _COLUMNS

    def of_weight(e: Value) -> Value:
        return _times(factors[e + shift, 0, here], keep, e, heads)

    for i in loop(0, grad.length):
        shift = group * room - ptr[i]
        for e in _edges(ptr, source, i):
            total = _sum_columns(shape, heads, lambda h, c: grad[i, h, c] * pairs.message(e, h, c))
            factors[e.place + shift, 0, here] = total
        for place, found in _through_softmax(ptr, i, weights, of_weight, heads):
            factors[place + shift, 0, here] = found * pairs.scale
            factors[place + shift, 1, here] = _times(weights[place, heads], keep, place, heads)
        for c in spans(shape[1], columns):
            for some in spans(size, columns // c.lanes):
                totals = [(k, heads.start + k, Variable(c.lanes), Variable(c.lanes)) for k in some]
                for e in _edges(ptr, source, i):
                    for k, h, of_query, of_vector in totals:
                        of_score, weight = (factors[e.place + shift, part, k] for part in (0, 1))
                        of_message = weight * grad[i, h, c]
                        _edge_backward(
                            pairs, grads, i, e, (h, c), of_score, of_message, of_query, of_vector
                        )
                for _, h, of_query, of_vector in totals:
                    grads.query[i, h, c] = _times(of_query, pairs.vector, h, c)
                    if grads.vector:
                        grads.vector[h, c] += of_vector


def _edge_backward(
    pairs: _Pairs, grads: _Pairs, i: Value, e: _Edge, at: tuple[Head, Span], *values: Any
) -> None:
    """Add one edge's share to each gradient, for some columns of a head."""
    of_score, of_message, of_query, of_vector = values
    query, key = pairs.query[i, *at], pairs.keyed(e, *at)
    if pairs.vector:  # LeakyReLU is its input times its slope there
        sloped = if_above(pair := query + key, 0, of_score, of_score * pairs.slope)
        of_query.add(sloped)
        of_vector.add(sloped * pair)
        of_key = of_edge = sloped * pairs.vector[at]
    else:
        of_query.add(of_score * key)
        of_key = of_score * query
        of_edge = of_key + of_message
    if grads.value:
        grads.value[e.end, *at] = e.read(grads.value, *at) + of_message
    before = e.read(grads.key, *at)
    grads.key[e.end, *at] = before + of_key if grads.value else before + of_key + of_message
    if grads.edge:
        grads.edge[e.place, *at] = of_edge
