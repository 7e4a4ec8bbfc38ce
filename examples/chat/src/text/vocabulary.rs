//! Makes a tokenizer of the vocabulary in a GGUF file.

use std::cmp::Reverse;

use anyhow::{Context, Error, Result, ensure};
use serde_json::{Value, json};
use tokenizers::models::bpe::{BPE, Merges, Vocab};
use tokenizers::{AddedToken, DecoderWrapper, NormalizerWrapper, PreTokenizerWrapper, Tokenizer};

use crate::checkpoint::settings::Settings;

/// GGUF's numbers for kinds of token. Text is searched for the last three before it is split.
const NORMAL: i32 = 1;
const UNKNOWN: i32 = 2;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;

/// In bytes. Finding a token's merges takes the square of its length, and real ones have under 100.
const LONGEST_MERGED: usize = 1024;

/// The id of a token such as `bos_token`. SentencePiece has two that a file need not name.
pub(super) fn special_id(metadata: &Settings, name: &str) -> Result<Option<u32>> {
    let usual = match (metadata.get("tokenizer.ggml.model")?, name) {
        ("llama", "bos_token") => Some(1),
        ("llama", "eos_token") => Some(2),
        _ => None,
    };
    let given = metadata.optional(&format!("tokenizer.ggml.{name}_id"))?;
    Ok(given.or(usual))
}

/// The tokenizer, and the token that goes before a text, if any.
pub(super) fn tokenizer(metadata: &Settings) -> Result<(Tokenizer, Option<u32>)> {
    let tokens: Vec<&str> = metadata.get("tokenizer.ggml.tokens")?;
    let kinds = metadata.optional("tokenizer.ggml.token_type")?;
    let kinds: Vec<i32> = kinds.unwrap_or_else(|| vec![NORMAL; tokens.len()]);
    ensure!(
        kinds.len() == tokens.len(),
        "it has {} tokens, but {} in tokenizer.ggml.token_type",
        tokens.len(),
        kinds.len()
    );
    let vocab: Vocab = (tokens.iter().map(|token| token.to_string()).zip(0..)).collect();
    let (mut tokenizer, usually_has_start) = match metadata.get("tokenizer.ggml.model")? {
        "gpt2" => byte_level(metadata, vocab)?,
        "llama" => (sentence_piece(metadata, vocab, &tokens, &kinds)?, true),
        _ => return Err(metadata.unsupported("tokenizer.ggml.model", "gpt2 and llama")),
    };

    let whole = tokens.iter().zip(kinds).filter_map(|(&token, kind)| {
        let added = || AddedToken::from(token, kind != USER_DEFINED).normalized(false);
        matches!(kind, UNKNOWN | CONTROL | USER_DEFINED).then(added)
    });
    let (special, ordinary): (Vec<_>, Vec<_>) = whole.partition(|token| token.special);
    tokenizer.add_special_tokens(&special);
    tokenizer.add_tokens(&ordinary);

    let has_start = metadata.optional("tokenizer.ggml.add_bos_token")?;
    let start = special_id(metadata, "bos_token")?;
    Ok((
        tokenizer,
        start.filter(|_| has_start.unwrap_or(usually_has_start)),
    ))
}

/// Byte-level BPE. The file only names the way in which text is first split into words, so these
/// are the patterns of the tokenizers that go by those names.
fn byte_level(metadata: &Settings, vocab: Vocab) -> Result<(Tokenizer, bool)> {
    const CONTRACTION: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)";
    const LEAD: &str = r"[^\r\n\p{L}\p{N}]?";
    const UPPER: &str = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]";
    const LOWER: &str = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]";
    const SIGNS: &str = r" ?[^\s\p{L}\p{N}]+";
    const SPACE: &str = r"\s*[\r\n]+|\s+(?!\S)|\s+";
    let bytes = |splits_as_gpt2: bool| {
        json!({
            "type": "ByteLevel", "use_regex": splits_as_gpt2,
            "add_prefix_space": false, "trim_offsets": false,
        })
    };
    let split = |pattern: String| {
        let pattern = json!({"Regex": pattern});
        let split =
            json!({"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": false});
        vec![split, bytes(false)]
    };
    let words = |number| format!(r"{CONTRACTION}|{LEAD}\p{{L}}+|{number}|{SIGNS}[\r\n]*|{SPACE}");

    let name = metadata.optional("tokenizer.ggml.pre")?.unwrap_or_default();
    let is_llama3 = matches!(name, "llama-bpe" | "llama3" | "llama-v3");
    let is_qwen = matches!(name, "qwen2" | "deepseek-r1-qwen");
    let steps = match name {
        _ if is_llama3 => split(words(r"\p{N}{1,3}")),
        _ if is_qwen => split(words(r"\p{N}")),
        "tekken" => split(format!(
            r"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|\p{{N}}|{SIGNS}[\r\n/]*|{SPACE}"
        )),
        "smollm" => vec![
            json!({"type": "Digits", "individual_digits": true}),
            bytes(true),
        ],
        "gpt-2" => vec![bytes(true)],
        _ => {
            let supported = "llama-bpe, qwen2, deepseek-r1-qwen, tekken, smollm and gpt-2";
            return Err(metadata.unsupported("tokenizer.ggml.pre", supported));
        }
    };
    // These two look a word up before they merge anything, and start every text with a token.
    let is_from_tiktoken = is_llama3 || name == "tekken";

    let merges: Vec<&str> = metadata.get("tokenizer.ggml.merges")?;
    let pairs = merges.iter().map(|merge| {
        let (left, right) = merge.split_once(' ')?;
        Some((left.to_owned(), right.to_owned()))
    });
    let pairs: Merges = pairs
        .collect::<Option<_>>()
        .context("a merge is not two tokens")?;
    let model = BPE::builder().vocab_and_merges(vocab, pairs);
    let model = model.ignore_merges(is_from_tiktoken).build();
    let tokenizer = assemble(
        model.map_err(Error::msg)?,
        Vec::from_iter(is_qwen.then(|| json!({"type": "NFC"}))),
        steps,
        vec![bytes(false)],
    )?;
    Ok((tokenizer, is_from_tiktoken))
}

/// SentencePiece's BPE, as Llama 2 and Mistral have it. It lists no merges: it joins whichever
/// neighbours make the token with the highest score.
fn sentence_piece(
    metadata: &Settings,
    vocab: Vocab,
    tokens: &[&str],
    kinds: &[i32],
) -> Result<Tokenizer> {
    let mut merges = Vec::new();
    for (token, score) in scored_tokens(metadata, tokens, kinds)? {
        let halves = token
            .char_indices()
            .skip(1)
            .map(|(at, _)| token.split_at(at));
        let known = halves.filter(|(a, b)| vocab.contains_key(*a) && vocab.contains_key(*b));
        merges.extend(known.map(|(left, right)| (score, left, right)));
    }
    // Runs of spaces all have one score. SentencePiece then works from the left, so the run that
    // has begun grows before another starts.
    merges.sort_by_key(|(_, left, right)| Reverse((left.len(), right.len())));
    merges.sort_by(|a, b| b.0.total_cmp(&a.0));
    let merges = (merges.iter()).map(|&(_, left, right)| (left.to_owned(), right.to_owned()));

    let mut model = BPE::builder().vocab_and_merges(vocab, merges.collect());
    if let Some((token, _)) = tokens.iter().zip(kinds).find(|(_, kind)| **kind == UNKNOWN) {
        model = model.unk_token(token.to_string());
    }
    let replace = |old, new| json!({"type": "Replace", "pattern": {"String": old}, "content": new});
    let mut normalizers = vec![replace(" ", "▁")];
    let mut decoders = vec![
        replace("▁", " "),
        json!({"type": "ByteFallback"}),
        json!({"type": "Fuse"}),
    ];
    if (metadata.optional("tokenizer.ggml.add_space_prefix")?).unwrap_or(true) {
        normalizers.push(json!({"type": "Prepend", "prepend": "▁"}));
        decoders.push(json!({"type": "Strip", "content": " ", "start": 1, "stop": 0}));
    }
    let model = model.byte_fallback(true).build().map_err(Error::msg)?;
    assemble(model, normalizers, Vec::new(), decoders)
}

/// The tokens that merges can make, each with its score.
fn scored_tokens<'a>(
    metadata: &Settings,
    tokens: &[&'a str],
    kinds: &[i32],
) -> Result<Vec<(&'a str, f32)>> {
    let scores: Vec<f32> = metadata.get("tokenizer.ggml.scores")?;
    ensure!(scores.len() == tokens.len(), "not every token has a score");
    let mut scored: Vec<_> = (tokens.iter().copied().zip(scores).zip(kinds))
        .filter(|&((token, _), &kind)| kind == NORMAL && token.len() <= LONGEST_MERGED)
        .map(|(scored, _)| scored)
        .collect();
    // A file that was converted from a `tokenizer.json` has one placeholder for all scores.
    // SentencePiece numbers its tokens from the best down, but runs of spaces come last.
    if scored.windows(2).all(|pair| pair[0].1 == pair[1].1) {
        for (position, (token, score)) in scored.iter_mut().enumerate() {
            let is_spaces = token.chars().all(|own| own == '▁');
            *score = if is_spaces {
                f32::MIN
            } else {
                -(position as f32)
            };
        }
    }
    Ok(scored)
}

/// The steps are spelt as in a `tokenizer.json`.
fn assemble(
    model: BPE,
    normalizers: Vec<Value>,
    pre_tokenizers: Vec<Value>,
    decoders: Vec<Value>,
) -> Result<Tokenizer> {
    let sequence = |name: &str, steps| json!({"type": "Sequence", name: steps}).to_string();
    let normalizer: NormalizerWrapper =
        serde_json::from_str(&sequence("normalizers", normalizers))?;
    let pre_tokenizer: PreTokenizerWrapper =
        serde_json::from_str(&sequence("pretokenizers", pre_tokenizers))?;
    let decoder: DecoderWrapper = serde_json::from_str(&sequence("decoders", decoders))?;
    let mut tokenizer = Tokenizer::new(model);
    tokenizer
        .with_normalizer(Some(normalizer))
        .with_pre_tokenizer(Some(pre_tokenizer))
        .with_decoder(Some(decoder));
    Ok(tokenizer)
}
