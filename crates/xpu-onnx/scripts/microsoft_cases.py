"""Writes small cases for ONNX Runtime's own operators, with the outputs of its CPU provider.

    microsoft_cases.py FOLDER

FOLDER/test_microsoft_NAME has ONNX's test layout, which `xpu-onnx test --atol 1e-5` reads. It needs
`pip install numpy onnx onnxruntime`.
"""

import argparse
import shutil
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

DOMAIN = "com.microsoft"
OPSETS = [helper.make_opsetid("", 21), helper.make_opsetid(DOMAIN, 1)]
# The dynamic axes, in each data set: a first prompt, a step of decoding, and a later prompt.
SIZES = [
    {"batch": 2, "tokens": 5, "past": 0, "total": 5, "keys": 7},
    {"batch": 3, "tokens": 1, "past": 6, "total": 7, "keys": 4},
    {"batch": 1, "tokens": 3, "past": 7, "total": 10, "keys": 2},
]
HEADS, GROUPS, DEPTH = 4, 2, 16
WIDTH = HEADS * DEPTH

Shape = tuple[int | str, ...]
Make = Callable[[np.random.Generator, tuple[int, ...], dict[str, int]], np.ndarray]


@dataclass
class Operand:
    """An input of the model, or a weight. An axis with a name is dynamic."""

    shape: Shape
    make: Make
    is_weight: bool = False

    def draw(self, random: np.random.Generator, sizes: dict[str, int]) -> np.ndarray:
        shape = tuple(sizes[own] if isinstance(own, str) else own for own in self.shape)
        return np.asarray(self.make(random, shape, sizes))


@dataclass
class Case:
    """Nodes whose operands are `x0`, `x1` and so on, and whose results start with `y`."""

    name: str
    operands: list[Operand | None]
    nodes: list[onnx.NodeProto]
    # Nodes that mean the same, for an operator or a form that the CPU provider lacks.
    reference: list[onnx.NodeProto] | None = None


def floats(*shape: int | str, low: float = -1, high: float = 1) -> Operand:
    return Operand(
        shape, lambda random, own, _: random.uniform(low, high, own).astype("f4")
    )


def integers(dtype: str, low: int, end: int, *shape: int | str) -> Operand:
    return Operand(
        shape, lambda random, own, _: random.integers(low, end, own).astype(dtype)
    )


def weight(operand: Operand) -> Operand:
    return Operand(operand.shape, operand.make, is_weight=True)


def weights(*shape: int) -> Operand:
    return weight(floats(*shape, low=-0.4, high=0.4))


def scales(*shape: int) -> Operand:
    return weight(floats(*shape, low=0.002, high=0.01))


def codes(*shape: int) -> Operand:
    return weight(integers("u1", 0, 256, *shape))


def constant(dtype: str, value: Any) -> Operand:
    return Operand(np.shape(value), lambda *_: np.array(value, dtype), is_weight=True)


def lengths(of: str, less: int = 0) -> Operand:
    """For each sequence, one less than for the one before. The first is the size `of`."""
    return Operand(
        ("batch",),
        lambda _, own, sizes: (sizes[of] - less - np.arange(*own)).astype("i4"),
    )


def padding_mask(axis: str) -> Operand:
    """Ones, and at the end of each sequence one more zero than in the one before."""

    def make(
        _: np.random.Generator, shape: tuple[int, ...], __: dict[str, int]
    ) -> np.ndarray:
        rows, columns = np.indices(shape)
        return np.array((rows + columns < shape[1]) | (columns == 0), "i4")

    return Operand(("batch", axis), make)


def node(operator: str, inputs: str, outputs: str, **attributes: Any) -> onnx.NodeProto:
    """The names have commas between them. An operator that starts with a dot is a standard one."""
    domain = "" if operator.startswith(".") else DOMAIN
    names = inputs.split(","), outputs.split(",")
    return helper.make_node(operator.lstrip("."), *names, domain=domain, **attributes)


def case(
    name: str,
    operator: str,
    operands: list[Operand | None],
    outputs: str = "y",
    reference: list[onnx.NodeProto] | None = None,
    **attributes: Any,
) -> Case:
    inputs = ",".join(f"x{index}" if own else "" for index, own in enumerate(operands))
    return Case(
        name, operands, [node(operator, inputs, outputs, **attributes)], reference
    )


HIDDEN = floats("batch", "tokens", WIDTH)
VECTOR = weights(WIDTH)


def activations() -> Iterator[Case]:
    x = floats("batch", "tokens", WIDTH, low=-4, high=4)
    yield case("gelu", "Gelu", [x])
    yield case("fast_gelu", "FastGelu", [x, VECTOR])
    yield case("bias_gelu", "BiasGelu", [x, VECTOR])
    yield case("quick_gelu", "QuickGelu", [x], alpha=1.702)
    biased = node(".Add", "x0,x1", "sum")
    yield case(
        "bias_add",
        "BiasAdd",
        [x, VECTOR, x],
        "y",
        [biased, node(".Add", "sum,x2", "y")],
    )
    halves = node(".Split", "sum", "left,right", axis=-1, num_outputs=2)
    gated = [
        biased,
        halves,
        node(".Gelu", "right", "gate"),
        node(".Mul", "left,gate", "y"),
    ]
    yield case("bias_split_gelu", "BiasSplitGelu", [x, VECTOR], "y", gated)


def norms() -> Iterator[Case]:
    skip, rms = "SkipLayerNormalization", "SkipSimplifiedLayerNormalization"
    yield case("skip_norm", skip, [HIDDEN, HIDDEN, VECTOR, VECTOR, VECTOR], "y,,,y_sum")
    shared = floats("tokens", WIDTH)
    yield case("skip_norm_shared", skip, [HIDDEN, shared, VECTOR], "y,y_mean,y_inverse")
    operands: list[Operand | None] = [HIDDEN, HIDDEN, VECTOR, VECTOR]
    yield case("skip_rms_norm", rms, operands, "y,y_mean,y_inverse,y_sum", epsilon=0.1)
    operands = [HIDDEN, VECTOR]
    yield case(
        "simplified_norm", ".SimplifiedLayerNormalization", operands, "y,y_inverse"
    )

    embed = "EmbedLayerNormalization"
    words, segments = (integers("i4", 0, end, "batch", "tokens") for end in (11, 2))
    tables = [weights(11, WIDTH), weights(11, WIDTH)]
    operands = [
        words,
        segments,
        *tables,
        weights(2, WIDTH),
        VECTOR,
        VECTOR,
        padding_mask("tokens"),
    ]
    yield case("embed_norm", embed, operands, "y,y_lengths,y_sum")
    operands = [words, None, *tables, None, VECTOR, VECTOR, None, words]
    yield case("embed_norm_positions", embed, operands, "y,y_lengths", epsilon=0.01)

    operands = [floats("batch", 3, "tokens", 8), weights(8), weights(8)]
    spelt_out = [
        node(".Transpose", "x0", "planes", perm=[0, 3, 1, 2]),
        node(".GroupNormalization", "planes,x1,x2", "normal", num_groups=2),
        node(".Transpose", "normal", "pixels", perm=[0, 2, 3, 1]),
        node("QuickGelu", "pixels", "y", alpha=1.0),
    ]
    yield case(
        "group_norm", "GroupNorm", operands, "y", spelt_out, groups=2, activation=1
    )


def attention() -> Iterator[Case]:
    def projected(
        name: str, *more: Operand | None, outputs: str = "y", **attributes: Any
    ) -> Case:
        width = sum(attributes.get("qkv_hidden_sizes", [WIDTH] * 3))
        operands = [HIDDEN, weights(WIDTH, width), weights(width), *more]
        return case(name, "Attention", operands, outputs, num_heads=HEADS, **attributes)

    bias = floats(1, HEADS, "tokens", "tokens")
    yield projected("attention_bias", padding_mask("tokens"), None, bias, scale=0.2)
    yield projected("attention_widths", qkv_hidden_sizes=[32, 32, 48])
    mask = integers("i4", 0, 2, "batch", "tokens", "tokens")
    yield projected("attention_square_mask", mask, mask_filter_value=-3.0)
    past = floats(2, "batch", HEADS, "past", DEPTH)
    mask = padding_mask("total")
    yield projected(
        "attention_past", mask, past, outputs="y,y_present", unidirectional=1
    )
    ends_and_starts = constant("i4", [6, 4, 2, 0])
    operands = [floats(2, 6, 8), weights(8, 48), weights(48), ends_and_starts]
    yield case("attention_left_padding", "Attention", [*operands], num_heads=2)


def multi_head_attention() -> Iterator[Case]:
    def multi_head(
        name: str, operands: list[Operand | None], *more: Any, **others: Any
    ) -> Case:
        operator = "MultiHeadAttention"
        return case(
            f"multi_head_{name}", operator, operands, *more, num_heads=HEADS, **others
        )

    keys, values = floats("batch", "keys", WIDTH), floats("batch", "keys", 32)
    yield multi_head(
        "cross", [HIDDEN, keys, values, weights(2 * WIDTH + 32), lengths("keys")]
    )
    cached = floats("batch", HEADS, "keys", DEPTH)
    yield multi_head("cached", [HIDDEN, cached, cached, weights(3 * WIDTH)])
    past, bias = (
        floats("batch", HEADS, "past", DEPTH),
        floats("batch", 1, "tokens", "total"),
    )
    operands = [HIDDEN, HIDDEN, HIDDEN, None, padding_mask("total"), bias, past, past]
    yield multi_head("past", operands, "y,y_key,y_value", unidirectional=1)

    def unpacked(packed: str, parts: list[str], inputs: str) -> list[onnx.NodeProto]:
        return [
            helper.make_node("Constant", [], ["merged"], value_ints=[0, 0, WIDTH]),
            node(".Split", packed, ",".join(parts), axis=3, num_outputs=len(parts)),
            *(node(".Reshape", f"{part},merged", part.upper()) for part in parts),
            node("MultiHeadAttention", inputs, "y", num_heads=HEADS),
        ]

    operands = [floats("batch", "tokens", HEADS, 3, DEPTH)]
    yield multi_head("packed", operands, "y", unpacked("x0", ["q", "k", "v"], "Q,K,V"))
    operands = [HIDDEN, floats("batch", "keys", HEADS, 2, DEPTH)]
    yield multi_head("packed_keys", operands, "y", unpacked("x1", ["k", "v"], "x0,K,V"))


def grouped_attention() -> Iterator[Case]:
    def unpadded(_: Any, shape: tuple[int, ...], sizes: dict[str, int]) -> np.ndarray:
        shortfall = np.arange(*shape) * (sizes["tokens"] == 1)
        return np.array(sizes["total"] - 1 - shortfall, "i4")

    def grouped(
        name: str,
        new: list[Operand | None],
        room: int | str,
        *more: Operand | None,
        **attributes: Any,
    ) -> Case:
        past, last = floats("batch", GROUPS, room, DEPTH), lengths("total", less=1)
        # The CPU provider's kernels disagree on where a padding token's window lies.
        if "local_window_size" in attributes:
            last = Operand(("batch",), unpadded)
        total = Operand((), lambda _, __, sizes: np.array(sizes["total"], "i4"))
        operands = [*new, past, past, last, total, *more]
        attributes |= {"num_heads": HEADS, "kv_num_heads": GROUPS}
        outputs = "y,y_key,y_value"
        return case(
            f"grouped_{name}", "GroupQueryAttention", operands, outputs, **attributes
        )

    shared = floats("batch", "tokens", GROUPS * DEPTH)
    apart: list[Operand | None] = [HIDDEN, shared, shared]
    packed = [floats("batch", "tokens", (HEADS + 2 * GROUPS) * DEPTH), None, None]
    table, bias = weights(12, DEPTH // 2), floats("batch", 1, "tokens", "total")
    places = integers("i8", 0, 6, "batch", "tokens")
    yield grouped("growing", apart, "past", table, table, do_rotary=1)
    yield grouped(
        "fixed", packed, 12, table, table, do_rotary=1, rotary_interleaved=1, scale=0.5
    )
    yield grouped("window", apart, "past", local_window_size=3)
    yield grouped("positions_bias", apart, 12, table, table, places, bias, do_rotary=1)
    yield grouped(
        "softcap",
        packed,
        "past",
        None,
        None,
        None,
        bias,
        softcap=0.5,
        local_window_size=4,
    )


def rotary() -> Iterator[Case]:
    operator, places = "RotaryEmbedding", integers("i8", 0, 12, "batch", "tokens")
    whole, half = weights(12, DEPTH // 2), weights(12, DEPTH // 4)
    yield case("rotary", operator, [HIDDEN, places, whole, whole], interleaved=1)
    x, first = floats("batch", HEADS, "tokens", DEPTH), integers("i8", 1, 6, 1)
    attributes: dict[str, Any] = {
        "num_heads": HEADS,
        "rotary_embedding_dim": DEPTH // 2,
    }
    yield case("rotary_partial", operator, [x, first, half, half], **attributes)


def products() -> Iterator[Case]:
    a, b = floats("batch", 6, "tokens"), floats("batch", 4, 6)
    yield case("fused_matmul", "FusedMatMul", [a, b], transA=1, transB=1, alpha=0.5)
    a, b = floats("tokens", "batch", 2, 6), floats(4, "batch", 2, 6)
    yield case(
        "fused_matmul_batch",
        "FusedMatMul",
        [a, b],
        transBatchA=1,
        transBatchB=1,
        transB=1,
    )
    operands: list[Operand | None] = [floats("batch", 6), weights(5, 6), weights(5)]
    leaky: dict[str, Any] = {"activation": "LeakyRelu", "activation_alpha": 0.2}
    yield case("fused_gemm", "FusedGemm", operands, transB=1, **leaky)
    image, residual = floats("batch", 3, 6, 6), floats("batch", 4, 4, 4)
    operands = [image, weights(4, 3, 3, 3), weights(4), residual]
    for name, parameters in [("Clip", [-0.5, 0.7]), ("HardSigmoid", [0.3, 0.4])]:
        fused: dict[str, Any] = {"activation": name, "activation_params": parameters}
        yield case(f"fused_conv_{name.lower()}", "FusedConv", operands, **fused)


def blocks() -> Iterator[Case]:
    def matmul(name: str, bits: int, depth: int, *more: Operand | None) -> Case:
        count = -(-depth // 32)
        x = floats("batch", "tokens", depth)
        operands = [x, codes(10, count, 4 * bits), scales(10, count), *more]
        sizes: dict[str, Any] = {"K": depth, "N": 10, "bits": bits, "block_size": 32}
        return case(f"matmul_{bits}_bits{name}", "MatMulNBits", operands, **sizes)

    yield matmul("", 4, 64)
    yield matmul("_ragged", 4, 72, codes(10 * 2), None, weights(10))
    yield matmul("_float_zeros", 4, 64, weight(floats(10, 2, low=5, high=10)))
    yield matmul("", 8, 96, codes(10, 3))
    gather, rows = "GatherBlockQuantized", integers("i8", -9, 9, "batch", "tokens")
    operands: list[Operand | None] = [codes(9, 24), rows, scales(9, 3), codes(9, 2)]
    yield case("gather_4_bits", gather, operands, bits=4, block_size=16)
    yield case(
        "gather_8_bits",
        gather,
        [codes(9, 40), rows, scales(9, 2)],
        bits=8,
        block_size=32,
    )


def quantization() -> Iterator[Case]:
    x = integers("u1", 0, 256, "batch", "tokens", 8)
    # With larger signed weights, the CPU provider's sums saturate on some processors.
    signed = weight(integers("i1", -64, 64, WIDTH, 10))
    operands: list[Operand | None] = [HIDDEN, signed, scales(10), None, weights(10)]
    yield case("dynamic_matmul", "DynamicQuantizeMatMul", operands)
    operands = [x, codes(8, 10), scales(1), scales(10), codes(), codes(10), weights(10)]
    yield case("matmul_to_float", "MatMulIntegerToFloat", operands)
    yield case("quantize", "QuantizeLinear", [HIDDEN, scales(), codes()])
    yield case("dequantize", "DequantizeLinear", [x, scales(8), codes(8)], axis=2)
    zero, scale = constant("u1", 120), constant("f4", 0.0137)
    operands = [x, scales(), zero, codes(8), scales(), zero, scale, zero]
    yield case("quantized_add", "QLinearAdd", operands)
    yield case("quantized_mul", "QLinearMul", operands)
    operands = [x, scales(), zero, scales(), zero]
    yield case(
        "quantized_average", "QLinearGlobalAveragePool", operands, channels_last=1
    )


FAMILIES = [
    activations,
    attention,
    blocks,
    grouped_attention,
    multi_head_attention,
    norms,
    products,
    quantization,
    rotary,
]


def port(name: str, like: np.ndarray, shape: Shape | list[None]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(like.dtype), shape
    )


def write(own: Case, folder: Path) -> None:
    # Each case has its own seed, so that a new one changes no other.
    random = np.random.default_rng(zlib.crc32(own.name.encode()))
    operands = {
        f"x{index}": operand for index, operand in enumerate(own.operands) if operand
    }
    inputs = {
        name: operand for name, operand in operands.items() if not operand.is_weight
    }
    initializers = [
        numpy_helper.from_array(operand.draw(random, {}), name)
        for name, operand in operands.items()
        if operand.is_weight
    ]
    feeds = [
        {name: x.draw(random, sizes) for name, x in inputs.items()} for sizes in SIZES
    ]
    ports = [
        port(name, feeds[0][name], operand.shape) for name, operand in inputs.items()
    ]
    names = [name for each in own.nodes for name in each.output if name.startswith("y")]

    def model(nodes: list[onnx.NodeProto], outputs: list[onnx.ValueInfoProto]) -> bytes:
        graph = helper.make_graph(nodes, own.name, ports, outputs, initializers)
        whole = helper.make_model(graph, opset_imports=OPSETS, ir_version=10)
        return bytes(whole.SerializeToString())

    untyped = [helper.make_empty_tensor_value_info(name) for name in names]
    session = onnxruntime.InferenceSession(
        model(own.reference or own.nodes, untyped), providers=["CPUExecutionProvider"]
    )
    results = [session.run(names, feed) for feed in feeds]
    outputs = [
        port(name, y, [None] * y.ndim)
        for name, y in zip(names, results[0], strict=True)
    ]
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    (folder / "model.onnx").write_bytes(model(own.nodes, outputs))
    for number, (feed, result) in enumerate(zip(feeds, results, strict=True)):
        data_set = folder / f"test_data_set_{number}"
        data_set.mkdir()
        for kind, arrays in [("input", list(feed.values())), ("output", result)]:
            for index, array in enumerate(arrays):
                tensor = numpy_helper.from_array(array)
                (data_set / f"{kind}_{index}.pb").write_bytes(
                    tensor.SerializeToString()
                )


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Writes cases for ONNX Runtime's own operators."
    )
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for family in FAMILIES:
        for own in family():
            write(own, folder / f"test_microsoft_{own.name}")


if __name__ == "__main__":
    main()
