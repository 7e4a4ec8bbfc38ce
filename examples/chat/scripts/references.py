"""Makes `tests/chat/reference.json`, with `transformers`, `gguf` and llama.cpp.

It needs `torch`, `transformers`, `accelerate` and `gguf`, and `llama-tokenize` on the path, which
`cargo xtask check chat` installs in `target/tools/llama-cpp-forky/bin`.

    cargo test -p xpu-chat --test chat -- --write-models "$PWD/target/tiny"
    python examples/chat/scripts/references.py target/tiny
"""

import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import gguf
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STORY = "Write a long story about a lighthouse keeper and her cat."
CONVERSATION = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": ' Is 1 < 2 & "true"? '},
    {"role": "assistant", "content": "<think>Hm.</think>\nYes."},
    {"role": "user", "content": "Why?"},
]


def load(path: object, **options: str) -> Any:
    model, report = AutoModelForCausalLM.from_pretrained(
        path,
        dtype=torch.float32,
        attn_implementation="eager",
        output_loading_info=True,
        **options,
    )
    assert not any(report.values()), report
    return model


def greedy(
    model: Any, prompt: list[int], count: int, margin: float
) -> tuple[list[int], list[torch.Tensor]]:
    """The tokens, and the logits for each. Rounding must not decide any: each wins by `margin`."""
    tokens: list[int] = []
    steps, new, cache = [], prompt, None
    for _ in range(count):
        output = model(torch.tensor([new]), cache=cache, use_cache=True)
        logits, cache = output.logits[0, -1], output.past_key_values
        best, second = logits.topk(2).values
        assert best - second > margin, f"token {len(tokens)} wins by {best - second}"
        new = [int(logits.argmax())]
        tokens += new
        steps.append(logits)
    return tokens, steps


def rounded(values: Any) -> list[float]:
    return [float(f"{value:.7g}") for value in values.tolist()]


def tiny(model: Any, margin: float) -> dict[str, object]:
    prompt = [index * 37 % 500 for index in range(1, 22)]
    tokens, steps = greedy(model, prompt, 16, margin)
    logits = [rounded(steps[index][::29]) for index in [0, 1, -1]]
    return {"prompt": prompt, "tokens": tokens, "logits": logits}


def blocks(path: Path) -> dict[str, object]:
    """A sample of each quantised type, from matrices whose rows the file does not reorder."""
    names = {
        "attn_v": "self_attn.v_proj",
        "attn_output": "self_attn.o_proj",
        "ffn_gate": "mlp.gate_proj",
        "ffn_up": "mlp.up_proj",
        "ffn_down": "mlp.down_proj",
    }
    renamed = {
        "token_embd.weight": "model.embed_tokens.weight",
        "output.weight": "lm_head.weight",
    } | {
        f"blk.{layer}.{theirs}.weight": f"model.layers.{layer}.{ours}.weight"
        for layer in range(2)
        for theirs, ours in names.items()
    }
    samples: dict[str, object] = {}
    for tensor in gguf.GGUFReader(path).tensors:
        if tensor.name in renamed:
            rows = gguf.dequantize(tensor.data, tensor.tensor_type)[:3]
            sample = {"name": renamed[tensor.name], "values": rounded(rows.flat[::7])}
            samples[tensor.tensor_type.name] = sample
    return samples


def tokenizers(folder: Path) -> dict[str, object]:
    ids = {}
    for path in sorted(folder.glob("vocabulary-*.gguf")):
        options = ["-f", str(folder / "sample.txt"), "--ids", "--no-escape"]
        command = ["llama-tokenize", "-m", str(path), *options]
        output = subprocess.run(command, capture_output=True, check=True).stdout
        ids[path.stem.removeprefix("vocabulary-")] = json.loads(output)
    return ids


def smol() -> list[object]:
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    messages = [{"role": "user", "content": STORY}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
    tokens, _ = greedy(load(SMOL), prompt["input_ids"], 200, 1e-3)
    assert tokenizer.eos_token_id not in tokens
    answer = {"tokens": tokens, "text": tokenizer.decode(tokens)}
    return [STORY, {"prompt_tokens": prompt["input_ids"]} | answer]


def main() -> None:
    folder = Path(sys.argv[1])
    torch.set_grad_enabled(False)
    packages = ["torch", "transformers", "gguf"]
    entries: dict[str, object] = {"versions": {p: version(p) for p in packages}}
    for name in ["llama", "mistral", "qwen2", "qwen3"]:
        entries[name] = tiny(load(folder / name), 2e-3)
    entries["mixed"] = tiny(load(folder, gguf_file="mixed.gguf"), 1e-2)
    entries["blocks"] = blocks(folder / "mixed.gguf")
    entries["tokenizers"] = tokenizers(folder)
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder / "llama")
    entries["template"] = tokenizer.apply_chat_template(
        CONVERSATION, add_generation_prompt=True, tokenize=False
    )
    entries["smol"] = smol()
    lines = [f'"{name}": {json.dumps(entry)}' for name, entry in entries.items()]
    path = Path(__file__).resolve().parents[1] / "tests/chat/reference.json"
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
