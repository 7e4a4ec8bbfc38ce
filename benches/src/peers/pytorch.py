"""Times PyTorch for the benchmark binary, which embeds this file.

Arguments: the kind of device and its UUID. Each line of input is `[function, {arguments}]` in
JSON, and each line of output is the seconds per call, or a string that says why there are none.
"""

import json
import math
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

try:
    import torch
    from torch.nn import functional
except ImportError:
    torch = None

Work = Callable[[], Any]
KIND, UUID = sys.argv[1:3]


GRAPH_CALLS = 8


class Replay:
    """GRAPH_CALLS calls at once. It keeps `work`, which owns the tensors that the graph uses."""

    def __init__(self, graph: Any, work: Work) -> None:
        self.graph, self.work = graph, work

    def __call__(self) -> None:
        self.graph.replay()


def select_device() -> None:
    if torch is None:
        raise RuntimeError(
            f"{sys.executable} has no PyTorch: set PYTHON to one that has"
        )
    backend = getattr(torch, KIND)
    if KIND != "cpu":
        uuids = [
            str(backend.get_device_properties(index).uuid).replace("-", "")
            for index in range(backend.device_count())
        ]
        if len(uuids) != 1 and UUID not in uuids:
            raise RuntimeError(
                f"PyTorch does not see this device among its {KIND} ones"
            )
        backend.set_device(uuids.index(UUID) if UUID in uuids else 0)
    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True


def median_seconds(work: Work) -> float:
    """The same method as `timing.rs`."""

    def round_of(calls: int) -> float:
        started = time.perf_counter()
        for _ in range(calls):
            work()
        getattr(torch, KIND).synchronize()
        return (time.perf_counter() - started) / calls

    # Compiling, choosing an algorithm and recording a graph each take a call.
    round_of(3)
    calls = math.ceil(min(max(0.005 / round_of(2), 1), 2000))
    seconds = statistics.median(round_of(calls) for _ in range(9))
    return seconds / GRAPH_CALLS if isinstance(work, Replay) else seconds


def graphed(work: Work) -> Work:
    """Replays short work from a CUDA graph, to time the vendor's kernel and not Python."""
    if KIND != "cuda":
        return work
    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(GRAPH_CALLS):
            work()
    return Replay(graph, work)


def random(*dims: int, dtype: str = "f32") -> Any:
    values = torch.rand(dims, device=KIND) * 2 - 1
    return values.bfloat16() if dtype == "bf16" else values


def matmul(m: int, n: int, k: int, dtype: str, transposed: list[bool]) -> Work:
    a = random(k, m, dtype=dtype).T if transposed[0] else random(m, k, dtype=dtype)
    b = random(n, k, dtype=dtype).T if transposed[1] else random(k, n, dtype=dtype)
    out = random(m, n, dtype=dtype)
    return graphed(lambda: torch.mm(a, b, out=out))


def sdpa(dims: list[int], causal: bool, backend: str) -> Work:
    """`backend` names an `SDPBackend`. One that cannot take the problem raises an error."""
    from torch.nn.attention import SDPBackend, sdpa_kernel

    query, key, value = (random(*dims, dtype="bf16") for _ in range(3))

    def work() -> Any:
        with sdpa_kernel(getattr(SDPBackend, backend)):
            return functional.scaled_dot_product_attention(
                query, key, value, is_causal=causal
            )

    return work


def conv(src: list[int], weights: list[int], stride: int, channels_last: bool) -> Work:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    x, w = (random(*dims).to(memory_format=layout) for dims in (src, weights))
    return graphed(lambda: functional.conv2d(x, w, None, stride, weights[-1] // 2))


def softmax(rows: int, columns: int) -> Work:
    x = random(rows, columns)
    return lambda: torch.softmax(x, 1)


def lnorm(rows: int, columns: int) -> Work:
    x, scale, shift = random(rows, columns), random(columns), random(columns)
    return lambda: functional.layer_norm(x, [columns], scale, shift)


def transpose(rows: int, columns: int) -> Work:
    x, out = random(rows, columns), random(columns, rows)
    return lambda: out.copy_(x.T)


def upload(size: int) -> Work:
    host = torch.rand(size // 4)
    device = torch.empty_like(host, device=KIND)
    return lambda: device.copy_(host)


def download(size: int) -> Work:
    device, host = random(size // 4), torch.ones(size // 4)
    return lambda: host.copy_(device)


def fused(rows: int, columns: int) -> Work:
    def formula(x: Any, residual: Any, gate: Any, weight: Any) -> Any:
        normalised = x * torch.rsqrt((x * x).mean(1, keepdim=True) + 1e-6) * weight
        return (normalised + residual) * functional.silu(gate)

    inputs = [random(rows, columns) for _ in range(3)] + [random(columns)]
    compiled = torch.compile(formula, dynamic=False)
    return lambda: compiled(*inputs)


def embed(batch: int, tokens: int, compiled: bool) -> Work:
    """all-MiniLM-L6-v2's architecture in bf16, with random weights."""
    from transformers import BertConfig, BertModel

    config = BertConfig(
        hidden_size=384,
        num_hidden_layers=6,
        num_attention_heads=12,
        intermediate_size=1536,
    )
    model = BertModel(config, add_pooling_layer=False).to(KIND, torch.bfloat16).eval()

    def embeddings(ids: Any, mask: Any) -> Any:
        states = model(input_ids=ids, attention_mask=mask).last_hidden_state.float()
        weights = mask.unsqueeze(-1).float()
        return functional.normalize((states * weights).sum(1) / weights.sum(1))

    ids = torch.randint(config.vocab_size, (batch, tokens), device=KIND)
    mask = torch.ones_like(ids)
    run = embeddings
    if compiled:
        run = torch.compile(embeddings, mode="reduce-overhead", dynamic=False)
    return lambda: run(ids, mask)


def main() -> None:
    # Libraries print too, so the answers get the only handle on the real output.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        function, arguments = json.loads(line)
        answer: float | str
        try:
            select_device()
            answer = median_seconds(globals()[function](**arguments))
            if KIND != "cpu":
                # Unfused attention leaves gigabytes in the cache, which xpu's next row needs.
                getattr(torch, KIND).empty_cache()
        except Exception as error:  # noqa: BLE001 - any failure only makes this peer missing
            answer = str(error)
        print(json.dumps(answer), file=answers, flush=True)


main()
