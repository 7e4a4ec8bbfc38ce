"""Writes real networks as ONNX files, each with two data sets and ONNX Runtime's outputs for them.

    export.py FOLDER [NAME..] [--random] [--benchmark] [--exporter torchscript|dynamo] [--opset N]

FOLDER/NAME has ONNX's test layout, which `xpu-onnx test` reads. Without a name, it writes every
network. It needs `pip install torch transformers timm onnx onnxscript onnxruntime`.

With `--benchmark`, the only data set is `benchmark_data`, of the size that `xpu-bench` times. An
exported network's outputs are then PyTorch's, so ONNX Runtime is needed for downloads alone.
"""

import argparse
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import transformers
from huggingface_hub import hf_hub_download

Arrays = dict[str, np.ndarray]
# For each tensor, the names of its dynamic axes.
Axes = dict[str, dict[int, str]]
# Runs a data set, and gives the inputs and the outputs in the file's order.
Reference = Callable[[Arrays], tuple[Arrays, Arrays]]

BATCH = {0: "batch"}
SEQUENCES = {0: "batch", 1: "tokens"}
IMAGES = {0: "batch", 2: "height", 3: "width"}


@dataclass
class Network:
    """A PyTorch model, and what its ONNX file takes and gives."""

    model: Any
    # Maps the inputs, in the order of a data set, to the outputs.
    forward: Callable[..., tuple[torch.Tensor, ...]]
    inputs: Axes
    outputs: Axes
    # The first one is traced. An exporter would fix an axis that has size 1 there.
    data_sets: list[Arrays]


class Traced(torch.nn.Module):
    """A network with tensors alone as its arguments and results."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.model = network.model
        self.compute = network.forward

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.compute(*tensors)


def normal(*shape: int) -> np.ndarray:
    return torch.randn(shape).numpy()


def integers(end: int, *shape: int) -> np.ndarray:
    return torch.randint(1, end, shape).numpy()


def sentences(batch: int, tokens: int) -> Arrays:
    """BERT's inputs. Each sentence has two more tokens of padding than the one before."""
    lengths = tokens - 2 * np.arange(batch)[:, None]
    return {
        "input_ids": integers(30000, batch, tokens),
        "attention_mask": (np.arange(tokens) < lengths).astype(np.int64),
        "token_type_ids": integers(3, batch, tokens) - 1,
    }


def load(kind: Any, repository: str, random: bool, **settings: Any) -> Any:
    """With `random`, `settings` are where the network differs from its class's defaults."""
    if random:
        model = kind(kind.config_class(**settings)).eval()
        # Biases start at 0 and scales at 1, where leaving one out would go unnoticed.
        for parameter in model.parameters():
            if parameter.dim() == 1:
                parameter.data += 0.02 * torch.randn_like(parameter)
        return model
    return kind.from_pretrained(repository).eval()


def classifier(
    model: Any, axes: dict[int, str], shapes: list[tuple[int, ...]]
) -> Network:
    return Network(
        model,
        lambda pixels: (model(pixels).logits,),
        {"pixel_values": axes},
        {"logits": BATCH},
        [{"pixel_values": normal(*shape)} for shape in shapes],
    )


def resnet50(random: bool) -> Network:
    kind = transformers.ResNetForImageClassification
    model = load(kind, "microsoft/resnet-50", random, num_labels=1000)
    return classifier(model, IMAGES, [(2, 3, 96, 128), (1, 3, 150, 110)])


def vit(random: bool) -> Network:
    kind = transformers.ViTForImageClassification
    model = load(kind, "google/vit-base-patch16-224", random, num_labels=1000)
    return classifier(model, BATCH, [(batch, 3, 224, 224) for batch in [2, 1]])


def encoder(model: Any, outputs: Axes) -> Network:
    def forward(
        ids: torch.Tensor, mask: torch.Tensor, types: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        result = model(input_ids=ids, attention_mask=mask, token_type_ids=types)
        return tuple(result[name] for name in outputs)

    data_sets = [sentences(2, 9), sentences(3, 20)]
    return Network(
        model, forward, dict.fromkeys(data_sets[0], SEQUENCES), outputs, data_sets
    )


def bert(random: bool) -> Network:
    model = load(transformers.BertModel, "google-bert/bert-base-uncased", random)
    return encoder(model, {"last_hidden_state": SEQUENCES, "pooler_output": BATCH})


def minilm_exported(random: bool) -> Network:
    model = load(
        transformers.BertModel,
        "sentence-transformers/all-MiniLM-L6-v2",
        random,
        hidden_size=384,
        num_hidden_layers=6,
        intermediate_size=1536,
    )
    return encoder(model, {"last_hidden_state": SEQUENCES})


def gpt2(random: bool) -> Network:
    model = load(transformers.GPT2LMHeadModel, "openai-community/gpt2", random)
    config = model.config
    parts = [
        f"{layer}.{part}"
        for layer in range(config.n_layer)
        for part in ["key", "value"]
    ]

    def forward(
        ids: torch.Tensor,
        mask: torch.Tensor,
        positions: torch.Tensor,
        *past: torch.Tensor,
    ) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer in range(config.n_layer):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = model(
            input_ids=ids,
            attention_mask=mask,
            position_ids=positions,
            past_key_values=cache,
            use_cache=True,
        )
        present = [
            tensor for layer in cache.layers for tensor in (layer.keys, layer.values)
        ]
        return (result.logits, *present)

    def step(batch: int, past: int, tokens: int) -> Arrays:
        cached = (batch, config.n_head, past, config.n_embd // config.n_head)
        return {
            "input_ids": integers(config.vocab_size, batch, tokens),
            "attention_mask": np.ones((batch, past + tokens), np.int64),
            "position_ids": np.tile(np.arange(past, past + tokens), (batch, 1)),
            **{f"past_key_values.{part}": normal(*cached) for part in parts},
        }

    return Network(
        model,
        forward,
        {
            "input_ids": SEQUENCES,
            "attention_mask": {0: "batch", 1: "total"},
            "position_ids": SEQUENCES,
            **{f"past_key_values.{part}": {0: "batch", 2: "past"} for part in parts},
        },
        {
            "logits": SEQUENCES,
            **{f"present.{part}": {0: "batch", 2: "total"} for part in parts},
        },
        [step(2, 3, 5), step(1, 11, 1)],
    )


def whisper(random: bool) -> Any:
    return load(
        transformers.WhisperForConditionalGeneration, "openai/whisper-tiny", random
    )


def whisper_encoder(random: bool) -> Network:
    model = whisper(random).get_encoder()
    features = (model.config.num_mel_bins, 2 * model.config.max_source_positions)
    return Network(
        model,
        lambda features: (model(features).last_hidden_state,),
        {"input_features": BATCH},
        {"last_hidden_state": BATCH},
        [{"input_features": normal(batch, *features)} for batch in [2, 1]],
    )


def whisper_decoder(random: bool) -> Network:
    model = whisper(random)

    def forward(ids: torch.Tensor, encoded: torch.Tensor) -> tuple[torch.Tensor, ...]:
        # Without a mask, transformers calls `diff`, which TorchScript's exporter lacks.
        result = model.get_decoder()(
            input_ids=ids,
            attention_mask=torch.ones_like(ids),
            encoder_hidden_states=encoded,
            use_cache=False,
        )
        return (model.proj_out(result.last_hidden_state),)

    def step(batch: int, tokens: int, frames: int) -> Arrays:
        return {
            "input_ids": integers(model.config.vocab_size, batch, tokens),
            "encoder_hidden_states": normal(batch, frames, model.config.d_model),
        }

    return Network(
        model,
        forward,
        {"input_ids": SEQUENCES, "encoder_hidden_states": {0: "batch", 1: "frames"}},
        {"logits": SEQUENCES},
        [step(2, 5, 40), step(1, 9, 100)],
    )


def detr(random: bool) -> Network:
    # Before version 5, transformers downloads the backbone's weights unless it is told not to.
    is_old = int(transformers.__version__.split(".")[0]) < 5
    settings = {"use_pretrained_backbone": False} if is_old else {}
    kind = transformers.DetrForObjectDetection
    model = load(kind, "facebook/detr-resnet-50", random, num_labels=91, **settings)

    def forward(pixels: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = model(pixels)
        return result.logits, result.pred_boxes

    return Network(
        model,
        forward,
        {"pixel_values": IMAGES},
        {"logits": BATCH, "pred_boxes": BATCH},
        [
            {"pixel_values": normal(*shape)}
            for shape in [(2, 3, 96, 128), (1, 3, 200, 150)]
        ],
    )


def minilm_data() -> list[Arrays]:
    return [sentences(2, 9), sentences(3, 20)]


def piper_data() -> list[Arrays]:
    """The first and the last scale are those of the noise. Without noise, runs can be compared."""
    return [
        {
            "input": integers(130, 1, phonemes),
            "input_lengths": np.array([phonemes], np.int64),
            "scales": np.array([0, 1, 0], np.float32),
        }
        for phonemes in [9, 20]
    ]


def kokoro_data() -> list[Arrays]:
    """Token 0 starts and ends a sentence."""
    return [
        {
            "input_ids": np.pad(integers(150, 1, phonemes), [(0, 0), (1, 1)]),
            "style": 0.1 * normal(1, 256),
            "speed": np.ones(1, np.float32),
        }
        for phonemes in [5, 12]
    ]


EXPORTED: dict[str, Callable[[bool], Network]] = {
    "resnet50": resnet50,
    "vit": vit,
    "bert": bert,
    "minilm-exported": minilm_exported,
    "gpt2": gpt2,
    "whisper-encoder": whisper_encoder,
    "whisper-decoder": whisper_decoder,
    "detr": detr,
}
# Each one's repository, file and data sets.
DOWNLOADED: dict[str, tuple[str, str, Callable[[], list[Arrays]]]] = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", minilm_data),
    "minilm-quantized": (
        "Xenova/all-MiniLM-L6-v2",
        "onnx/model_quantized.onnx",
        minilm_data,
    ),
    "piper": (
        "rhasspy/piper-voices",
        "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
        piper_data,
    ),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx", kokoro_data),
}
# The benchmark repeats these three examples to fill a batch.
BENCHMARK_DATA: dict[str, Callable[[], Arrays]] = {
    **dict.fromkeys(
        ["resnet50", "vit"], lambda: {"pixel_values": normal(3, 3, 224, 224)}
    ),
    **dict.fromkeys(["bert", "minilm", "minilm-exported"], lambda: sentences(3, 128)),
}


def export(network: Network, path: Path, exporter: str, opset: int | None) -> None:
    example = network.data_sets[0]
    settings: dict[str, Any]
    if exporter == "dynamo":
        # `Traced.forward` has one argument, which is the tuple of all tensors.
        settings = {
            "dynamo": True,
            "dynamic_shapes": (tuple(network.inputs[name] for name in example),),
        }
    else:
        settings = {"dynamo": False, "dynamic_axes": network.inputs | network.outputs}
    with torch.no_grad():
        torch.onnx.export(
            Traced(network).eval(),
            tuple(torch.from_numpy(array) for array in example.values()),
            str(path),
            input_names=list(example),
            output_names=list(network.outputs),
            opset_version=opset,
            **settings,
        )


def runtime(path: Path) -> Reference:
    import onnxruntime

    session = onnxruntime.InferenceSession(
        str(path), providers=["CPUExecutionProvider"]
    )

    def run(data_set: Arrays) -> tuple[Arrays, Arrays]:
        inputs = {port.name: data_set[port.name] for port in session.get_inputs()}
        names = [port.name for port in session.get_outputs()]
        return inputs, dict(zip(names, session.run(None, inputs)))

    return run


def pytorch(network: Network) -> Reference:
    def run(data_set: Arrays) -> tuple[Arrays, Arrays]:
        with torch.no_grad():
            results = network.forward(*map(torch.from_numpy, data_set.values()))
        return data_set, dict(zip(network.outputs, (own.numpy() for own in results)))

    return run


def write_data_set(folder: Path, inputs: Arrays, outputs: Arrays) -> None:
    folder.mkdir(exist_ok=True)
    for prefix, arrays in [("input", inputs), ("output", outputs)]:
        for position, (name, array) in enumerate(arrays.items()):
            tensor = onnx.numpy_helper.from_array(array, name)
            onnx.save_tensor(tensor, str(folder / f"{prefix}_{position}.pb"))


def give_kokoro_its_phases(path: Path, data_sets: list[Arrays]) -> list[Arrays]:
    """Kokoro feeds its vocoder the phases of a spectrum, even where that is only rounding errors. So
    no two runtimes agree on its samples. This makes the spectrum an output, and ONNX Runtime's
    magnitudes and phases an input. It returns the data sets with those."""
    polar = "/decoder/decoder/generator/Concat_3_output_0"
    model = onnx.load(path)
    model.graph.output.append(onnx.ValueInfoProto(name=polar))
    onnx.save(model, path)
    run = runtime(path)
    data_sets = [own | {"polar": run(own)[1][polar]} for own in data_sets]
    for node in model.graph.node:
        node.input[:] = ["polar" if name == polar else name for name in node.input]
        if node.op_type == "STFT":
            model.graph.output[-1].name = node.output[0]
    given = onnx.helper.make_tensor_value_info(
        "polar", onnx.TensorProto.FLOAT, [1, 22, "frames"]
    )
    model.graph.input.append(given)
    onnx.save(model, path)
    return data_sets


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    parser.add_argument(
        "names", metavar="NAME", nargs="*", help=", ".join([*EXPORTED, *DOWNLOADED])
    )
    parser.add_argument(
        "--random", action="store_true", help="seeded random weights, and no download"
    )
    parser.add_argument(
        "--exporter", choices=["torchscript", "dynamo"], default="torchscript"
    )
    parser.add_argument(
        "--opset", metavar="N", type=int, help="the default is the exporter's"
    )
    parser.add_argument(
        "--benchmark", action="store_true", help="the data set of xpu-bench alone"
    )
    arguments = parser.parse_intermixed_args()
    known = [*EXPORTED] if arguments.random else [*EXPORTED, *DOWNLOADED]
    if arguments.benchmark:
        known = [name for name in known if name in BENCHMARK_DATA]
    for name in arguments.names:
        if name not in known:
            parser.error(f"cannot write {name}; the choices are {', '.join(known)}")
    arguments.names = arguments.names or known
    return arguments


def main() -> None:
    arguments = parse_arguments()
    for name in arguments.names:
        torch.manual_seed(0)
        path = arguments.folder / name / "model.onnx"
        path.parent.mkdir(parents=True, exist_ok=True)
        network = None
        if name in EXPORTED:
            network = EXPORTED[name](arguments.random)
            export(network, path, arguments.exporter, arguments.opset)
            data_sets = network.data_sets
        else:
            repository, file, make_data_sets = DOWNLOADED[name]
            shutil.copyfile(hf_hub_download(repository, file), path)
            data_sets = make_data_sets()
            if name == "kokoro":
                data_sets = give_kokoro_its_phases(path, data_sets)
        folders = {f"test_data_set_{at}": own for at, own in enumerate(data_sets)}
        if arguments.benchmark:
            folders = {"benchmark_data": BENCHMARK_DATA[name]()}
        run = pytorch(network) if network and arguments.benchmark else runtime(path)
        for folder, data_set in folders.items():
            write_data_set(path.parent / folder, *run(data_set))
        print(f"wrote {path.parent}", flush=True)


if __name__ == "__main__":
    main()
