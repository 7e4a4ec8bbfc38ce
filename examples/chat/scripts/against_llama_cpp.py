"""Compares the chat example with llama.cpp, on files that `llama-quantize` makes of SmolLM2.

`cargo xtask check chat [perplexity|rates]` installs what this needs, and runs it.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
from gguf.utility import SafetensorsLocal

DOCS = Path(__file__).resolve().parents[3] / "docs"
TEXTS = ["runtime.md", "codegen.md", "primitives.md"]
WINDOW, WINDOWS = 512, 16
PROMPT, GENERATED, REPEATS = 512, 128, 5
# llama.cpp would take one thread for each physical core, and a CPU driver takes every processor.
THREADS = len(os.sched_getaffinity(0))


def run(*command: object) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{result.stderr}")
    return result


def write_f16(model: Path, path: Path) -> None:
    """Converts SmolLM2, whose weights are bf16."""
    config = json.loads((model / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    tokenizer = json.loads((model / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    kinds = {True: gguf.TokenType.CONTROL, False: gguf.TokenType.NORMAL}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds[token in special] for token in tokens])
    gguf.SpecialVocab(model, load_merges=True).add_to_gguf(writer, quiet=True)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    half = config["hidden_size"] // config["num_attention_heads"] // 2
    for name, tensor in SafetensorsLocal(model / "model.safetensors").tensors.items():
        bits = tensor.mmap_bytes().view(np.uint16).astype(np.uint32) << 16
        values = bits.view(np.float32).reshape(tensor.shape)
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # GGUF's Llama rotates neighbours, and not a head's two halves.
            halves = values.reshape(-1, 2, half, values.shape[1])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        stored = values.astype(np.float16) if values.ndim == 2 else values
        writer.add_tensor(names.get_name(name, (".weight",)), stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantized(measure: Path, folder: Path, kind: str) -> Path:
    """The file of this type, made on first use."""
    path, partial = folder / f"SmolLM2-135M-Instruct-{kind}.gguf", folder / "partial"
    if not path.exists():
        if kind == "F16":
            write_f16(Path(run(measure, "download").stdout.strip()), partial)
        else:
            run("llama-quantize", quantized(measure, folder, "F16"), partial, kind)
        partial.rename(path)
    return path


def their_perplexity(file: Path, text: Path) -> float:
    sizes = ["-c", WINDOW, "--chunks", WINDOWS, "-t", THREADS]
    # Now and then the program ends without printing its last lines.
    for _ in range(4):
        log = run("llama-perplexity", "-m", file, "-f", text, "--no-escape", *sizes)
        if found := re.search(r"PPL = ([\d.]+)", log.stdout + log.stderr):
            return float(found[1])
    sys.exit(f"llama-perplexity gave no result:\n{log.stderr}")


def compare_perplexity(measure: Path, folder: Path) -> bool:
    text = folder / "text.txt"
    text.write_text("".join((DOCS / name).read_text() for name in TEXTS).strip())
    close = True
    for kind in ["Q8_0", "Q4_0", "Q4_K_M"]:
        file = quantized(measure, folder, kind)
        theirs = their_perplexity(file, text)
        report = run(measure, "perplexity", file, text, WINDOW, WINDOWS).stdout
        ours = json.loads(report)
        excess = ours["perplexity"] / theirs - 1
        close &= abs(excess) <= 0.01
        print(
            f"{kind}: perplexity {ours['perplexity']:.3f} on {ours['device']},",
            f"llama.cpp {theirs:.3f}: {excess:+.2%}",
            flush=True,
        )
    return close


def compare_rates(measure: Path, folder: Path) -> None:
    """Prints each side's best run, which for llama.cpp is with or without flash attention."""
    file = quantized(measure, folder, "Q4_0")
    sizes = ["-p", PROMPT, "-n", GENERATED, "-r", REPEATS, "-t", THREADS]
    log = run("llama-bench", "-m", file, "-fa", "0,1", "-o", "json", *sizes)
    rows = json.loads(log.stdout)
    ours = json.loads(run(measure, "rates", file, PROMPT, GENERATED, REPEATS).stdout)
    print(f"Q4_0 on {ours['device']}; llama.cpp has {THREADS} threads and")
    print(*re.findall(r"libggml-cpu\S*", log.stderr))
    for phase, count in [("prefill", "n_prompt"), ("decode", "n_gen")]:
        theirs = max(rate for row in rows if row[count] for rate in row["samples_ts"])
        ratio = ours[phase] / theirs
        print(
            f"{phase}: {ours[phase]:.0f} tokens/s, llama.cpp {theirs:.0f}: {ratio:.2f}x"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", type=Path, help="the program xpu-chat-measure")
    parser.add_argument("folder", type=Path, help="where the GGUF files are kept")
    parser.add_argument("only", nargs="?", choices=["perplexity", "rates"])
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    if arguments.only != "perplexity":
        compare_rates(arguments.measure, arguments.folder)
    if arguments.only != "rates" and not compare_perplexity(
        arguments.measure, arguments.folder
    ):
        sys.exit("a perplexity is more than 1% from llama.cpp's")


if __name__ == "__main__":
    main()
