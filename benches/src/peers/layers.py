"""Finds PyTorch's fastest way to run each layer of the `field` suite.

The arguments are those of `pytorch.py`. The first line of input lists layers, each as
`[type, {kind, fields}]`, and is answered once all are compiled. Each further line is one of them,
and is answered with `[the fastest way, its seconds]`. A string says why there is no answer.
"""

import gc
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pytorch import KIND, Work, answer_with, graphed, median_seconds, select_device

try:
    import torch
    from torch.nn import functional
except ImportError:
    torch = None

Formula = Callable[..., Any]
EPSILON = 1e-5


@dataclass
class Spelling:
    """One way to write a layer. It runs eagerly, and compiled unless it names a `backend`."""

    formula: Formula
    shapes: list[list[int]]
    note: str = ""
    # The `SDPBackend` that attention must use.
    backend: str | None = None
    # Which operands are stored with channels last.
    channels_last: list[int] = field(default_factory=list)

    def operands(self, dtype: str) -> list[Any]:
        options = {"dtype": getattr(torch, dtype), "device": KIND}
        tensors = [torch.randn(shape, **options) for shape in self.shapes]
        for index in self.channels_last:
            tensors[index] = tensors[index].movedim(1, -1).contiguous().movedim(-1, 1)
        return tensors


def activated(x: Any, activation: str) -> Any:
    return x if activation == "none" else getattr(functional, activation)(x)


def attention(
    batch: int, heads: list[int], queries: int, keys: int, depth: int, causal: bool
) -> list[Spelling]:
    def formula(query: Any, key: Any, value: Any) -> Any:
        return functional.scaled_dot_product_attention(
            query, key, value, is_causal=causal, enable_gqa=query.shape[1] != heads[1]
        )

    query_shapes = {"": [batch, heads[0], queries, depth]}
    if heads[0] != heads[1] and not causal:
        # Heads that share keys can also be passed as the queries of one head.
        folded = heads[0] // heads[1] * queries
        query_shapes["heads as queries"] = [batch, heads[1], folded, depth]
    cache = [batch, heads[1], keys, depth]
    backends = [None, "CUDNN_ATTENTION", "FLASH_ATTENTION", "EFFICIENT_ATTENTION"]
    return [
        Spelling(formula, [query, cache, cache], note, backend)
        for note, query in query_shapes.items()
        for backend in backends
    ]


def linear(
    rows: int,
    inputs: int,
    outputs: int,
    bias: bool,
    activation: str,
    gated: bool,
    residual: bool,
) -> list[Spelling]:
    def finished(projected: list[Any], skipped: Any) -> Any:
        y = activated(projected[0], activation)
        y = y * projected[1] if gated else y
        return y + skipped if residual else y

    def apart(x: Any, skipped: Any, *weights: Any) -> Any:
        pairs = zip(weights[::2], weights[1::2], strict=True)
        return finished(
            [functional.linear(x, w, b if bias else None) for w, b in pairs], skipped
        )

    def joined(x: Any, skipped: Any, w: Any, b: Any) -> Any:
        both = functional.linear(x, w, b if bias else None)
        return finished(both.chunk(2, -1), skipped)

    data, weights = [[rows, inputs], [rows, outputs]], [[outputs, inputs], [outputs]]
    if not gated:
        return [Spelling(apart, data + weights)]
    both = [[2 * outputs, inputs], [2 * outputs]]
    return [
        Spelling(apart, data + 2 * weights),
        Spelling(joined, data + both, "joined weights"),
    ]


def batched(sizes: list[int]) -> list[Spelling]:
    batch, m, n, k = sizes
    return [Spelling(lambda a, b: a @ b.mT, [[batch, m, k], [batch, n, k]])]


def conv(
    dims: list[int],
    outputs: int,
    window: int,
    stride: int,
    padding: int,
    depthwise: bool,
    activation: str,
    residual: bool,
) -> list[Spelling]:
    space, groups = dims[2:], dims[1] if depthwise else 1
    convolve = functional.conv1d if len(space) == 1 else functional.conv2d

    def formula(x: Any, w: Any, b: Any, skipped: Any) -> Any:
        y = convolve(x, w, b, stride, padding, 1, groups)
        return activated(y + skipped if residual else y, activation).contiguous()

    places = [(size + 2 * padding - window) // stride + 1 for size in space]
    weights = [outputs, dims[1] // groups] + [window] * len(space)
    shapes = [dims, weights, [outputs], [dims[0], outputs, *places]]
    return [
        Spelling(formula, shapes),
        Spelling(formula, shapes, "weights channels-last", channels_last=[1]),
    ]


def softmax(dims: list[int], log: bool) -> list[Spelling]:
    return [Spelling(lambda x: x.log_softmax(1) if log else x.softmax(1), [dims])]


def argmax(dims: list[int]) -> list[Spelling]:
    return [Spelling(lambda x: x.argmax(1), [dims])]


def group_norm(dims: list[int], groups: int) -> list[Spelling]:
    def formula(x: Any, scale: Any, shift: Any) -> Any:
        return functional.silu(functional.group_norm(x, groups, scale, shift, EPSILON))

    return [Spelling(formula, [dims, dims[1:2], dims[1:2]])]


def norm(dims: list[int], centered: bool, residual: bool) -> list[Spelling]:
    def formula(x: Any, skipped: Any, scale: Any, shift: Any) -> Any:
        x = x + skipped if residual else x
        if centered:
            return functional.layer_norm(x, scale.shape, scale, shift, EPSILON)
        return functional.rms_norm(x, scale.shape, scale, EPSILON)

    return [Spelling(formula, [dims, dims, dims[1:], dims[1:]])]


def rotary(dims: list[int]) -> list[Spelling]:
    def formula(x: Any, cos: Any, sin: Any) -> Any:
        first, second = x.chunk(2, -1)
        return x * cos + torch.cat([-second, first], -1) * sin

    return [Spelling(formula, [dims, dims[1:], dims[1:]])]


def max_pool(dims: list[int], window: int, padding: int) -> list[Spelling]:
    return [Spelling(lambda x: functional.max_pool2d(x, window, 2, padding), [dims])]


def permute(dims: list[int], order: list[int]) -> list[Spelling]:
    return [Spelling(lambda x: x.permute(order).contiguous(), [dims])]


def gate(dims: list[int]) -> list[Spelling]:
    return [Spelling(lambda x, up: functional.silu(x) * up, [dims, dims])]


def modulate(dims: list[int]) -> list[Spelling]:
    own = [dims[0], 1, dims[2]]
    return [Spelling(lambda x, scale, shift: x * (1 + scale) + shift, [dims, own, own])]


def row_means(dims: list[int]) -> list[Spelling]:
    return [Spelling(lambda x: x.mean(1), [dims])]


def column_sums(dims: list[int]) -> list[Spelling]:
    return [Spelling(lambda x: x.sum(0), [dims])]


class NotYet(Exception):
    """Ends a compiled function's first call before it runs anything."""


def compiled_but_not_run(formula: Formula, operands: list[Any]) -> Formula:
    """Triton and cuDNN choose kernels by timing a first run, which needs the GPU to itself."""
    may_run = False

    def backend(graph: Any, examples: list[Any]) -> Formula:
        inner = torch._dynamo.lookup_backend("inductor")(graph, examples)

        def run(*tensors: Any) -> Any:
            if not may_run:
                raise NotYet
            return inner(*tensors)

        return run

    compiled = torch.compile(formula, backend=backend, dynamic=False, fullgraph=True)
    try:
        compiled(*operands)
    except NotYet:
        may_run = True
    return compiled


def with_backend(backend: str, formula: Formula, *operands: Any) -> Any:
    from torch.nn.attention import SDPBackend, sdpa_kernel

    with sdpa_kernel(getattr(SDPBackend, backend)):
        return formula(*operands)


Way = tuple[str, Formula, Spelling]


def ways_of(dtype: str, layer: dict[str, Any]) -> list[Way]:
    fields = {name: value for name, value in layer.items() if name != "kind"}
    ways: list[Way] = []
    for spelling in globals()[layer["kind"]](**fields):
        formula = spelling.formula
        formulas: dict[str, Formula]
        if spelling.backend:
            name = spelling.backend.removesuffix("_ATTENTION").lower()
            formulas = {name: partial(with_backend, spelling.backend, formula)}
        else:
            compiled = compiled_but_not_run(formula, spelling.operands(dtype))
            formulas = {"eager": formula, "compiled": compiled}
        for name, each in formulas.items():
            ways.append(
                (", ".join(filter(None, [name, spelling.note])), each, spelling)
            )
    return ways


def fastest(dtype: str, ways: list[Way]) -> tuple[str, float]:
    """Only a backend of attention may refuse: without another way, the peer would look slow."""
    timed = []
    for name, formula, spelling in ways:
        work: Work = partial(formula, *spelling.operands(dtype))
        try:
            work()
        except RuntimeError:
            if spelling.backend:
                continue
            raise
        timed.append((name, median_seconds(graphed(work))))
    return min(timed, key=lambda pair: pair[1])


def main() -> None:
    ways: dict[str, list[Way] | Exception] = {}

    def compile_all(layers: list[Any]) -> None:
        select_device()
        from torch._inductor import config

        # Layers of one kind share a function, and each core has a process already.
        torch._dynamo.config.recompile_limit = 1000
        torch._dynamo.config.accumulated_recompile_limit = 1000
        config.compile_threads = 1
        for layer in layers:
            try:
                ways[json.dumps(layer)] = ways_of(*layer)
            except Exception as error:  # noqa: BLE001 - only this layer's peer is missing
                ways[json.dumps(layer)] = error
        # Collecting before each CUDA graph would otherwise walk all that the compiler left.
        gc.freeze()

    def reply(request: list[Any]) -> Any:
        if not ways:
            return compile_all(request)
        found = ways[json.dumps(request)]
        if isinstance(found, Exception):
            raise found
        return fastest(request[0], found)

    answer_with(reply)
