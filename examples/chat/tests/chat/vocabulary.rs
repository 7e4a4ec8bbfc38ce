//! Made-up vocabularies. Their tokens are the short runs of one sample text, wherever those begin
//! and end, so its tokens show how a tokenizer split it into words.

use serde_json::{Value, json};

use crate::gguf::Gguf;

pub(crate) const SAMPLE: &str = "<s>It's 12345 o'Clock, THEY'RE camelCase!!\n\n  a/b+/\n/ <think>naïve \
    \t日本 🦀 3.14       x\r\n</s> end  ";

/// SentencePiece, and each name of a byte-level pre-tokenizer.
pub(crate) const KINDS: [&str; 6] = ["spm", "llama-bpe", "qwen2", "tekken", "smollm", "gpt-2"];

/// Every vocabulary is filled up to this size.
pub(crate) const SIZE: usize = 544;

/// It has Python's methods, a namespace, a loop control, and blocks on lines of their own.
pub(crate) const TEMPLATE: &str = "{{ bos_token }}
{%- set seen = namespace(turns=0) %}
{% for message in messages %}
    {% if message.role == 'system' %}{% continue %}{% endif %}
    {% if message.content.startswith('!') %}{{ raise_exception('no shouting') }}{% endif %}
    {% set seen.turns = seen.turns + 1 %}
{{ message['role'] | upper }} {{ seen.turns }}: {{ message.content.split('</think>')[-1].strip() }}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt and tools is none and tools is not iterable %}
{%- generation %}ASSISTANT {{ seen.turns + 1 }}: {% endgeneration %}{% endif %}";

pub(crate) struct Vocabulary {
    kind: &'static str,
    /// Each token, with GGUF's number for its kind.
    tokens: Vec<(String, u32)>,
    merges: Vec<String>,
}

impl Vocabulary {
    pub(crate) fn new(kind: &'static str) -> Self {
        let special = [("<unk>", 2), ("<s>", 3), ("</s>", 3), ("<think>", 4)];
        let mut tokens = Vec::from(special.map(|(token, kind)| (token.to_owned(), kind)));
        let mut merges = Vec::new();
        let sample: Vec<char> = if kind == "spm" {
            tokens.extend((0..=255).map(|byte| (format!("<0x{byte:02X}>"), 6)));
            // The crab and the line ends are left to those bytes.
            let text = SAMPLE.replace(['🦀', '\r', '\n'], "").replace(' ', "▁");
            text.chars().collect()
        } else {
            tokens.extend((0..=255).map(|byte| (printable(byte).to_string(), 1)));
            SAMPLE.bytes().map(printable).collect()
        };
        for run in (1..=3).flat_map(|length| sample.windows(length)) {
            let token = String::from_iter(run);
            if !tokens.iter().any(|known| known.0 == token) {
                tokens.push((token, 1));
                let (last, rest) = run.split_last().unwrap();
                merges.push(format!("{} {last}", String::from_iter(rest)));
            }
        }
        // No merge makes this word, so only a tokenizer that looks words up finds it.
        tokens.push(("Ġend".into(), 1));
        assert!(tokens.len() <= SIZE);
        tokens.extend((tokens.len()..SIZE).map(|id| (format!("[PAD{id}]"), 5)));
        Self {
            kind,
            tokens,
            merges,
        }
    }

    pub(crate) fn add_to(&self, file: &mut Gguf) {
        let (tokens, kinds): (Vec<_>, Vec<_>) = self.tokens.iter().cloned().unzip();
        if self.kind == "spm" {
            // As in Llama 2, runs of spaces share the lowest score.
            let score = |(id, token): (usize, &String)| match token.trim_matches('▁') {
                "" => -1e9,
                _ => -((id * 211 % SIZE) as f32),
            };
            file.set("tokenizer.ggml.model", "llama");
            let scores: Vec<_> = tokens.iter().enumerate().map(score).collect();
            file.set("tokenizer.ggml.scores", scores);
        } else {
            file.set("tokenizer.ggml.model", "gpt2");
            file.set("tokenizer.ggml.pre", self.kind);
            file.set("tokenizer.ggml.merges", self.merges.clone());
        }
        file.set("tokenizer.ggml.tokens", tokens);
        file.set("tokenizer.ggml.token_type", kinds);
        file.set("tokenizer.ggml.bos_token_id", 1);
        file.set("tokenizer.ggml.eos_token_id", 2);
        file.set("tokenizer.chat_template", TEMPLATE);
    }

    /// The `tokenizer.json` of the kind `gpt-2`.
    pub(crate) fn to_json(&self) -> Value {
        let ids = self.tokens.iter().enumerate();
        let vocab: Value = ids.clone().map(|(id, (token, _))| (token, id)).collect();
        let added = ids.take(4).map(|(id, (token, kind))| {
            json!({
                "id": id, "content": token, "special": *kind != 4,
                "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
            })
        });
        let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false});
        json!({
            "added_tokens": added.collect::<Value>(), "pre_tokenizer": bytes, "decoder": bytes,
            "model": {"type": "BPE", "vocab": vocab, "merges": self.merges},
        })
    }
}

/// The character by which byte-level BPE spells a byte: itself if that prints, else one from 256 on.
fn printable(byte: u8) -> char {
    let prints = |byte: &u8| matches!(byte, 33..=126 | 161..=172 | 174..);
    let stand_in = 256 + (0..byte).filter(|byte| !prints(byte)).count() as u32;
    char::from_u32(if prints(&byte) { byte.into() } else { stand_in }).unwrap()
}
