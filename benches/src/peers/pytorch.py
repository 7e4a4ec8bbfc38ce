"""Times PyTorch and ONNX Runtime for the benchmark binary, which embeds this file.

Arguments: the kind of device and its UUID. Each line of input is `[function, {arguments}]` in
JSON, and each line of output is the seconds per call, or a string that says why there are none.
"""

import gc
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


def fastest(ways: list[Work]) -> Work:
    """The fastest of several ways to do one thing. One that PyTorch refuses is passed over."""
    timed, refusal = [], RuntimeError("there is no way to try")
    for way in ways:
        try:
            work = graphed(way)
            timed.append((median_seconds(work), work))
        except RuntimeError as error:
            refusal = error
    if not timed:
        raise refusal
    return min(timed, key=lambda pair: pair[0])[1]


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


def sdpa_decode(heads: list[int], keys: int, depth: int, backend: str) -> Work:
    """One query for each of `heads[0]` heads, which share `heads[1]` heads of keys."""
    from torch.nn.attention import SDPBackend, sdpa_kernel

    query = random(1, heads[0], 1, depth, dtype="bf16")
    key, value = (random(1, heads[1], keys, depth, dtype="bf16") for _ in range(2))

    def attend(rows: Any) -> Any:
        with sdpa_kernel(getattr(SDPBackend, backend)):
            return functional.scaled_dot_product_attention(
                rows, key, value, enable_gqa=rows.shape[1] != heads[1]
            )

    # Heads that share keys can also be passed as the queries of one head.
    folded = query.view(1, heads[1], -1, depth)
    return fastest([lambda: attend(query), lambda: attend(folded)])


def conv(src: list[int], weights: list[int], stride: int, channels_last: bool) -> Work:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    x, w = (random(*dims).to(memory_format=layout) for dims in (src, weights))
    return graphed(lambda: functional.conv2d(x, w, None, stride, weights[-1] // 2))


def lstm(sizes: list[int], dtype: str) -> Work:
    steps, batch, inputs, hidden = sizes
    x = random(steps, batch, inputs, dtype=dtype)
    layer = torch.nn.LSTM(inputs, hidden, bias=False, bidirectional=True)
    layer = layer.to(KIND, x.dtype).eval()
    return lambda: layer(x)


def softmax(rows: int, columns: int) -> Work:
    x = random(rows, columns)
    return lambda: torch.softmax(x, 1)


def lnorm(rows: int, columns: int) -> Work:
    x, scale, shift = random(rows, columns), random(columns), random(columns)
    return lambda: functional.layer_norm(x, [columns], scale, shift)


def transpose(rows: int, columns: int) -> Work:
    x, out = random(rows, columns), random(columns, rows)
    return lambda: out.copy_(x.T)


def sampling(operation: str, words: int, top: int) -> Work:
    logits = random(words)
    operations: dict[str, Work] = {
        "topk": lambda: torch.topk(logits, top),
        "sort": lambda: torch.sort(logits, stable=True),
        "cumsum": lambda: torch.cumsum(logits, 0),
    }
    return graphed(operations[operation])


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


def network(name: str, shape: list[int]) -> Work:
    """A network of `export.py` in f16, with random weights. `shape` is its first input's."""
    import transformers
    from torch._inductor import config
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    # When compiled, transformers gives ViT a mask that hides nothing, and PyTorch then computes
    # its attention unfused in f32. Under a name of our own, the same function gets no mask.
    transformers.AttentionInterface.register("unmasked", sdpa_attention_forward)
    attention = {"attn_implementation": "unmasked"} if name == "vit" else {}
    kind = {
        "resnet50": transformers.ResNetForImageClassification,
        "vit": transformers.ViTForImageClassification,
        "bert": transformers.BertModel,
    }[name]
    model = kind(kind.config_class(num_labels=1000, **attention))
    model = model.to(KIND, torch.float16).eval()
    if name == "bert":
        ids = torch.randint(model.config.vocab_size, shape, device=KIND)
        inputs = [ids, torch.ones_like(ids), torch.zeros_like(ids)]
    else:
        model = model.to(memory_format=torch.channels_last)
        inputs = [random(*shape).half().to(memory_format=torch.channels_last)]

    torch.compiler.reset()
    compiled = torch.compile(
        lambda *tensors: model(*tensors).to_tuple(),
        mode="reduce-overhead",
        dynamic=False,
    )
    # With constant weights, Inductor folds batch norms and joins projections, as we do.
    with config.patch(freezing=True):
        compiled(*inputs)
    return lambda: compiled(*inputs)


def onnx_session(model: str, sizes: dict[str, int], threads: int) -> Any:
    """Every optimisation is on by default. With 0 threads, it takes one for each core."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    for name, size in sizes.items():
        options.add_free_dimension_override_by_name(name, size)
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def onnx_load(model: str) -> Work:
    return lambda: onnx_session(model, {}, 0)


def onnx_run(model: str, sizes: dict[str, int], inputs: list[str], batch: int) -> Work:
    """`inputs` are files of examples, which are repeated to fill the batch."""
    import numpy as np
    import onnx

    arrays = {}
    for tensor in map(onnx.load_tensor, inputs):
        examples = onnx.numpy_helper.to_array(tensor)
        arrays[tensor.name] = examples[np.arange(batch) % len(examples)]

    def way(threads: int) -> Work:
        session = onnx_session(model, sizes, threads)
        return lambda: session.run(None, arrays)

    return fastest([way(0), way(os.cpu_count() or 1)])


def linear_weights(outputs: int, inputs: int, four_bit: bool) -> list[Any]:
    """A bf16 matrix, or 4-bit codes with a scale and a zero for each 32."""
    size = inputs**-0.5
    if not four_bit:
        return [random(outputs, inputs, dtype="bf16") * size]
    codes = torch.randint(256, (outputs, inputs // 2), dtype=torch.uint8, device=KIND)
    groups = random(inputs // 32, outputs, 2, dtype="bf16") * (size / 8)
    return [torch._convert_weight_to_int4pack(codes, 8), groups]


def linear(x: Any, weights: list[Any]) -> Any:
    if len(weights) == 1:
        return functional.linear(x, weights[0])
    return torch._weight_int4pack_mm(x, weights[0], 32, weights[1])


def llama_layer(x: Any, own: dict[str, Any], step: dict[str, Any], heads: int) -> Any:
    """`own` has the layer's weights and cache, which holds just the keys that this step sees."""
    tokens, width = x.shape
    _, key_heads, _, depth = own["keys"].shape
    projected = linear(functional.rms_norm(x, [width], own["norm"]), own["qkv"])
    by_head = projected.view(1, tokens, -1, depth).transpose(1, 2)
    query, key, value = by_head.split([heads, key_heads, key_heads], 1)

    def rotated(rows: Any) -> Any:
        a, b = rows.float().chunk(2, -1)
        cos, sin = step["cos"], step["sin"]
        return torch.cat([a * cos - b * sin, a * sin + b * cos], -1).bfloat16()

    own["keys"][:, :, step["positions"]] = rotated(key)
    own["values"][:, :, step["positions"]] = value
    attended = functional.scaled_dot_product_attention(
        rotated(query),
        own["keys"],
        own["values"],
        is_causal=tokens > 1,
        enable_gqa=True,
    )
    x = x + linear(attended.transpose(1, 2).reshape(tokens, -1), own["out"])
    hidden = linear(functional.rms_norm(x, [width], own["mlp_norm"]), own["gate_up"])
    gate, up = hidden.chunk(2, -1)
    return x + linear(functional.silu(gate) * up, own["down"])


def llama(shape: dict[str, int], four_bit: bool, tokens: int, context: int) -> Work:
    """The last `tokens` of `context` tokens, and the greedy choice of the next.

    One layer is compiled and serves for all, which takes seconds and not minutes.
    """
    width, depth, mlp = shape["width"], shape["depth"], shape["mlp_width"]
    heads, key_heads = shape["heads"], shape["key_heads"]

    def layer_tensors() -> dict[str, Any]:
        return {
            "norm": random(width, dtype="bf16"),
            "qkv": linear_weights((heads + 2 * key_heads) * depth, width, four_bit),
            "keys": random(1, key_heads, context, depth, dtype="bf16"),
            "values": random(1, key_heads, context, depth, dtype="bf16"),
            "out": linear_weights(width, heads * depth, four_bit),
            "mlp_norm": random(width, dtype="bf16"),
            "gate_up": linear_weights(2 * mlp, width, four_bit),
            "down": linear_weights(width, mlp, four_bit),
        }

    layers = [layer_tensors() for _ in range(shape["layers"])]
    embedding = random(shape["vocabulary"], width, dtype="bf16")
    norm = random(width, dtype="bf16")
    head = linear_weights(shape["vocabulary"], width, four_bit)
    ids = torch.randint(shape["vocabulary"], (tokens,), device=KIND)
    angles = random(tokens, depth // 2)
    positions = torch.arange(context - tokens, context, device=KIND)
    step = {"positions": positions, "cos": angles.cos(), "sin": angles.sin()}

    def choose(last: Any) -> Any:
        return linear(functional.rms_norm(last, [width], norm), head).argmax(-1)

    def model(options: dict[str, bool]) -> Work:
        layer = torch.compile(llama_layer, dynamic=False, options=options)
        compiled_choice = torch.compile(choose, dynamic=False, options=options)

        def work() -> Any:
            x = embedding[ids]
            for own in layers:
                x = layer(x, own, step, heads)
            return compiled_choice(x[-1:])

        return work

    # Each row compiles the same functions anew, and PyTorch stops doing so after a few times.
    torch.compiler.reset()
    ways = [model({})]
    if tokens == 1 and not four_bit:
        # With this, Inductor generates a product of one row, and fuses it with its neighbours.
        ways.append(model({"coordinate_descent_tuning": True}))
    return fastest(ways)


def answer_with(reply: Callable[[Any], Any]) -> None:
    """Answers each line of input with what `reply` makes of it, or with why that failed."""
    # Libraries print too, so the answers get the only handle on the real output.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        try:
            answer = reply(json.loads(line))
            if KIND != "cpu":
                # Unfused attention leaves gigabytes in the cache, which xpu's next row needs.
                gc.collect()
                getattr(torch, KIND).empty_cache()
        except Exception as error:  # noqa: BLE001 - any failure only makes this peer missing
            answer = str(error)
        print(json.dumps(answer), file=answers, flush=True)


def seconds_of(request: list[Any]) -> float:
    function, arguments = request
    select_device()
    return median_seconds(globals()[function](**arguments))


if __name__ == "__main__":
    answer_with(seconds_of)
