//! What a model's files say about text.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Error, Result, ensure};
use serde::Deserialize;
use tokenizers::Tokenizer;

use super::template::{Message, Template};
use super::vocabulary;
use crate::checkpoint::Checkpoint;
use crate::checkpoint::settings::{Settings, read_text};
use crate::sampling::Sampling;

/// In bytes: twice what fills a context of a million tokens. A longer text would take minutes to
/// split, only to be refused.
const LONGEST_TEXT: usize = 8 << 20;

/// For a model that recommends nothing.
const USUAL_SAMPLING: Sampling = Sampling {
    temperature: 0.7,
    ..Sampling::GREEDY
};

/// A GGUF file names one token that ends a text, where the original may have had several. These
/// are the others that the four families use.
const USUAL_STOPS: [&str; 5] = [
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|endoftext|>",
];

/// A model's tokenizer, its chat template, and its advice on generating.
#[derive(Debug)]
pub struct Language {
    tokenizer: Tokenizer,
    /// What starts a text, where the tokenizer does not add that itself.
    start: Option<u32>,
    template: Option<Template>,
    stops: BTreeSet<u32>,
    /// The settings that the model's files recommend, with a seed of 0.
    pub sampling: Sampling,
    /// A penalty on repetition that they recommend too. This program applies none.
    pub repetition_penalty: Option<f32>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a token's id, or a list of them")]
enum Ids {
    One(u32),
    Several(Vec<u32>),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a token's text")]
enum Token {
    Plain(String),
    Described { content: String },
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a template, or a list of named ones")]
enum Templates {
    One(String),
    Named(Vec<BTreeMap<String, String>>),
}

impl Language {
    /// Reads them from the checkpoint's folder, or from its GGUF file.
    ///
    /// # Errors
    /// If the tokenizer is missing, damaged or of a kind that is not supported.
    pub fn of(checkpoint: &Checkpoint) -> Result<Self> {
        match &checkpoint.metadata {
            Some(metadata) => Self::from_gguf(metadata),
            None => Self::from_folder(&checkpoint.path),
        }
    }

    fn from_gguf(metadata: &Settings) -> Result<Self> {
        let (tokenizer, start) = vocabulary::tokenizer(metadata).with_context(|| {
            format!("cannot use the tokenizer of {}", metadata.path().display())
        })?;
        let id = |name| vocabulary::special_id(metadata, name);
        let mut stops: BTreeSet<_> = USUAL_STOPS
            .iter()
            .flat_map(|t| tokenizer.token_to_id(t))
            .collect();
        for name in ["eos_token", "eot_token", "eom_token"] {
            stops.extend(id(name)?);
        }
        let mut tokens = BTreeMap::new();
        for name in ["bos_token", "eos_token"] {
            let text = id(name)?.and_then(|id| tokenizer.id_to_token(id));
            tokens.extend(text.map(|text| (name, text)));
        }
        let source = metadata.optional("tokenizer.chat_template")?;
        let names = ["temp", "top_k", "top_p"].map(|name| format!("general.sampling.{name}"));
        Ok(Self {
            tokenizer,
            start,
            template: source.map(|source| Template { source, tokens }),
            stops,
            sampling: sampling(metadata, names.each_ref().map(String::as_str))?,
            repetition_penalty: penalty(metadata, "general.sampling.penalty_repeat")?,
        })
    }

    fn from_folder(folder: &Path) -> Result<Self> {
        let path = folder.join("tokenizer.json");
        let tokenizer = Tokenizer::from_bytes(read_text(&path)?);
        let mut tokenizer = tokenizer.map_err(|error| model_files::damaged(&path, error))?;
        // What was set for training would silently cut a prompt short.
        tokenizer.with_padding(None);
        tokenizer.with_truncation(None).map_err(Error::msg)?;

        let settings = Settings::read_if_present(&folder.join("tokenizer_config.json"))?;
        let mut tokens = BTreeMap::new();
        for name in ["bos_token", "eos_token"] {
            if let Some(Token::Plain(content) | Token::Described { content }) =
                settings.optional(name)?
            {
                tokens.insert(name, content);
            }
        }
        let generation = Settings::read_if_present(&folder.join("generation_config.json"))?;
        let end = tokens.get("eos_token");
        let mut stops = BTreeSet::from_iter(end.and_then(|text| tokenizer.token_to_id(text)));
        for file in [&generation, &Settings::read(&folder.join("config.json"))?] {
            match file.optional("eos_token_id")? {
                Some(Ids::One(id)) => stops.extend([id]),
                Some(Ids::Several(ids)) => stops.extend(ids),
                None => {}
            }
        }
        let mut sampling = sampling(&generation, ["temperature", "top_k", "top_p"])?;
        if generation.optional("do_sample")? == Some(false) {
            sampling.temperature = 0.0;
        }
        Ok(Self {
            tokenizer,
            start: None,
            template: template(folder, &settings)?.map(|source| Template { source, tokens }),
            stops,
            sampling,
            repetition_penalty: penalty(&generation, "repetition_penalty")?,
        })
    }

    /// The tokens of `text`. If it `starts` a document, they begin as the model expects that to.
    ///
    /// # Errors
    /// If it is longer than 8 MiB, or the tokenizer fails.
    pub fn encode(&self, text: &str, starts: bool) -> Result<Vec<i32>> {
        ensure!(
            text.len() <= LONGEST_TEXT,
            "the text has {} bytes, which is too long for the context; the limit is {LONGEST_TEXT}",
            text.len()
        );
        let encoding = self
            .tokenizer
            .encode_fast(text, starts)
            .map_err(Error::msg)?;
        let ids = self
            .start
            .iter()
            .filter(|_| starts)
            .chain(encoding.get_ids());
        Ok(ids.map(|&id| id as i32).collect())
    }

    /// The text of `tokens`, without the special ones.
    ///
    /// # Errors
    /// If the tokenizer fails.
    pub fn decode(&self, tokens: &[i32]) -> Result<String> {
        let ids: Vec<u32> = tokens.iter().map(|&id| id as u32).collect();
        self.tokenizer.decode(&ids, true).map_err(Error::msg)
    }

    /// A conversation as the chat template spells it, up to the start of the model's answer.
    ///
    /// # Errors
    /// If the model has no template, or that fails.
    pub fn render(&self, messages: &[Message]) -> Result<String> {
        let template = self.template.as_ref();
        let template =
            template.context("the model has no chat template; --raw does without one")?;
        template.render(messages)
    }

    /// Whether this token ends an answer.
    pub fn is_stop(&self, token: i32) -> bool {
        self.stops.contains(&(token as u32))
    }
}

/// A file of its own comes before the entry in `tokenizer_config.json`.
fn template(folder: &Path, settings: &Settings) -> Result<Option<String>> {
    let path = folder.join("chat_template.jinja");
    if path.exists() {
        return read_text(&path).map(Some);
    }
    Ok(match settings.optional("chat_template")? {
        Some(Templates::One(source)) => Some(source),
        Some(Templates::Named(all)) => (all.into_iter())
            .find(|each| each.get("name").is_some_and(|name| name == "default"))
            .and_then(|mut default| default.remove("template")),
        None => None,
    })
}

fn sampling(settings: &Settings, [temperature, top_k, top_p]: [&str; 3]) -> Result<Sampling> {
    let usual = USUAL_SAMPLING;
    // Some files keep all tokens with -1.
    let top_k: Option<i64> = settings.optional(top_k)?;
    Ok(Sampling {
        temperature: settings.optional(temperature)?.unwrap_or(usual.temperature),
        top_k: top_k.map_or(usual.top_k, |count| count.try_into().unwrap_or(0)),
        top_p: settings.optional(top_p)?.unwrap_or(usual.top_p),
        ..usual
    })
}

fn penalty(settings: &Settings, name: &str) -> Result<Option<f32>> {
    Ok(settings.optional(name)?.filter(|&penalty| penalty != 1.0))
}
