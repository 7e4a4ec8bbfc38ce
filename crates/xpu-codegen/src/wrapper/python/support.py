"""What every Python wrapper is built on. A wrapper has its own text down to the marker."""

import functools
import pathlib
import tempfile
from typing import Any

import torch
from torch._C import _StaticXpuLauncher as _launcher

_STEM = "graph.0"
_DEVICE = torch.device("xpu:0")


def _kernel_binary(spirv: bytes, index: int) -> bytes:
    return spirv


# Marker.
def _read(suffix: str) -> bytes:
    return pathlib.Path(__file__).with_name(f"{_STEM}.{suffix}").read_bytes()


def _constants(header: bytes, length: int) -> bytes:
    contents = _read("torch.constants")
    if not contents.startswith(header) or len(contents) != length:
        raise RuntimeError(f"{_STEM}.torch.constants does not belong to this wrapper")
    return contents


def _require(size: int, message: str) -> None:
    if size < 0:
        raise ValueError(message)


def _axis(tensor: torch.Tensor, name: str, rank: int, axis: int) -> int:
    if tensor.dim() != rank:
        raise ValueError(f"input {name!r} has {tensor.dim()} axes, not {rank}")
    return tensor.size(axis)


def _input(
    tensor: torch.Tensor, name: str, dtype: torch.dtype, shape: list[int]
) -> torch.Tensor:
    found = tensor.device, tensor.dtype, list(tensor.shape)
    if found != (_DEVICE, dtype, shape):
        raise ValueError(f"input {name!r} is {found}, not {_DEVICE, dtype, shape}")
    tensor = tensor.detach().contiguous()
    return tensor.clone() if tensor.data_ptr() % 16 else tensor


def _output(dtype: torch.dtype, shape: list[int]) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device=_DEVICE)


def _allocate(size: int) -> torch.Tensor:
    """Bytes that can be viewed as any type."""
    return _output(torch.uint8, [size // 8 * 8 + 8])


def _stack(rows: list[list[int]]) -> list[torch.Tensor]:
    """Scratch tensors in one buffer. A row is a tensor, its bytes, and those that it rests on."""
    starts, ends = [0] * len(rows), [0] * len(rows)
    for tensor, size, *rests_on in rows:
        starts[tensor] = max((ends[below] for below in rests_on), default=0)
        ends[tensor] = starts[tensor] + (max(size, 1) + 127) // 128 * 128
    arena = _allocate(max(ends))
    return [arena[start:end] for start, end in zip(starts, ends)]


def _upload(constants: bytes, start: int, end: int) -> torch.Tensor:
    buffer = _allocate(end - start)
    padded = bytearray(constants[start:end].ljust(buffer.numel(), b"\0"))
    return buffer.copy_(torch.frombuffer(padded, dtype=torch.uint8))


@functools.cache
def _load(kernel: str) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "kernel")
        path.write_bytes(_kernel_binary(_read(f"{kernel}.spv"), _DEVICE.index))
        return _launcher._load_kernel(str(path), kernel, 0, _DEVICE.index)[0]


def _launch(
    stream: int,
    kernel: str,
    items: int,
    items_per_group: int,
    warps: int,
    buffers: list[torch.Tensor],
    symbols: list[int],
) -> None:
    groups = -(-items // items_per_group)
    # The launcher counts work-items in 32 bits.
    _require(2**32 - 1 - groups * warps * 32, f"{kernel} needs too many work-items")
    if groups > 0:
        # Each pointer is followed by a byte offset.
        types = "OK" * len(buffers) + "l" * len(symbols)
        arguments = (*(part for buffer in buffers for part in (buffer, 0)), *symbols)
        function = _load(kernel)
        _launcher._launch_kernel(
            function, groups, 1, 1, warps, 0, types, arguments, stream
        )


def _view(
    buffer: torch.Tensor,
    dtype: torch.dtype,
    sizes: list[int],
    strides: list[int],
    offset: int,
) -> torch.Tensor:
    if 0 in sizes:
        return _output(dtype, sizes)
    typed = buffer.view(dtype)
    return typed.as_strided(sizes, strides, typed.storage_offset() + offset)


def _matmul(result: torch.Tensor, left: torch.Tensor, right: torch.Tensor) -> None:
    torch.matmul(left, right, out=result)


def _conv(
    result: torch.Tensor,
    image: torch.Tensor,
    filters: torch.Tensor,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
) -> None:
    if image.numel() == 0 or filters.numel() == 0:
        result.zero_()
        return
    none = [0] * len(stride)
    result.copy_(
        torch.convolution(
            image, filters, None, stride, padding, dilation, False, none, groups
        )
    )


def _attention(
    result: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    scale: float | None,
    causal: bool,
    bottom_right: bool,
) -> None:
    if result.numel() == 0 or key.numel() == 0:
        result.zero_()
        return
    queries, keys = query.size(2), key.size(2)
    lead = keys - queries if bottom_right else 0
    # PyTorch takes a mask or causality, not both, and its diagonal starts at the top left.
    if causal and (mask is not None or lead != 0):
        future = query.new_full((queries, keys), -torch.inf).triu(lead + 1)
        mask, causal = future if mask is None else mask + future, False
    grouped = query.size(1) != key.size(1)
    result.copy_(
        torch.nn.functional.scaled_dot_product_attention(
            query, key, value, mask, 0.0, causal, scale=scale, enable_gqa=grouped
        )
    )
