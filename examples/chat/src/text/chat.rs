//! A conversation, which keeps its KV cache from turn to turn.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::language::Language;
use super::template::Message;
use crate::engine::{Ending, Engine};

/// The engine's number for the conversation.
const SEQUENCE: usize = 0;

/// What one turn gave.
#[derive(Clone, Debug)]
pub struct Reply {
    /// The whole conversation before the answer.
    pub prompt_tokens: Vec<i32>,
    /// How many of those were in the cache already.
    pub reused: usize,
    /// The answer, with the token that ended it, if one did.
    pub tokens: Vec<i32>,
    /// Its text.
    pub text: String,
    /// Why it ends.
    pub ending: Ending,
    /// The time until its first token.
    pub prefill_time: Duration,
    /// The time from its first token to its last.
    pub decode_time: Duration,
}

/// A conversation with a model.
#[derive(Debug)]
pub struct Chat {
    engine: Engine,
    language: Language,
    is_raw: bool,
    messages: Vec<Message>,
    /// The tokens of the latest prompt and answer. The cache holds as many as the engine says.
    tokens: Vec<i32>,
}

impl Chat {
    /// If it `is_raw` there is no template: the model continues all the text so far.
    pub fn new(engine: Engine, language: Language, is_raw: bool) -> Self {
        Self {
            engine,
            language,
            is_raw,
            messages: Vec::new(),
            tokens: Vec::new(),
        }
    }

    /// Forgets the conversation.
    pub fn clear(&mut self) {
        self.messages.clear();
        self.tokens.clear();
    }

    /// Answers `prompt`, and gives `show` each piece of the text as it comes.
    ///
    /// # Errors
    /// If the conversation does not fit the context, or the template, the device or `show` fails.
    /// The conversation then goes on as if nothing had been said.
    pub fn reply(
        &mut self,
        prompt: &str,
        max_tokens: usize,
        mut show: impl FnMut(&str) -> Result<()>,
    ) -> Result<Reply> {
        let (mut messages, language) = (self.messages.clone(), &self.language);
        messages.push(message("user", prompt));
        let prompt_tokens = if self.is_raw {
            [
                &self.tokens[..],
                &language.encode(prompt, self.tokens.is_empty())?,
            ]
            .concat()
        } else {
            language.encode(&language.render(&messages)?, false)?
        };

        // A template may respell earlier turns, as Qwen3's drops their thinking, so the cache is
        // kept only as far as the tokens agree. The last always runs, for its logits.
        let cached = self.tokens.iter().take(self.engine.length(SEQUENCE));
        let agreeing = cached
            .zip(&prompt_tokens)
            .take_while(|(a, b)| a == b)
            .count();
        let reused = agreeing.min(prompt_tokens.len().saturating_sub(1));
        self.engine.set_length(SEQUENCE, reused)?;

        let mut text = Spelling::default();
        if self.is_raw {
            // Not only the last token, which may be just one byte of a character.
            text.previous.clone_from(&prompt_tokens);
        }
        let (mut tokens, start, mut times) = (Vec::new(), Instant::now(), Vec::new());
        let take = |token| {
            times.push(start.elapsed());
            tokens.push(token);
            let goes_on = !language.is_stop(token);
            if goes_on {
                show(text.push(language, token)?)?;
            }
            Ok(goes_on)
        };
        let new = &prompt_tokens[reused..];
        let ending = self.engine.generate(SEQUENCE, new, max_tokens, take);
        // The cache must not claim tokens of a turn that failed.
        let ending = ending.and_then(|ending| show(text.flush(language)?).map(|()| ending));
        if ending.is_err() {
            self.engine.set_length(SEQUENCE, reused)?;
        }
        let ending = ending?;

        messages.push(message("assistant", &text.whole));
        self.messages = messages;
        self.tokens = [&prompt_tokens[..], &tokens].concat();
        let [first, last] = [times.first(), times.last()].map(|t| t.copied().unwrap_or_default());
        Ok(Reply {
            prompt_tokens,
            reused,
            tokens,
            text: text.whole,
            ending,
            prefill_time: first,
            decode_time: last - first,
        })
    }
}

fn message(role: &'static str, content: &str) -> Message {
    let content = content.to_owned();
    Message { role, content }
}

/// Turns tokens into text as they come. The stream that `tokenizers` has for this fails on bytes
/// that never make a character, which a model is free to give.
#[derive(Default)]
struct Spelling {
    /// The tokens of the last piece. Without them, a tokenizer may drop the space before a word.
    previous: Vec<i32>,
    /// Tokens that end in the middle of a character, or have no text.
    pending: Vec<i32>,
    whole: String,
}

impl Spelling {
    /// The text that `token` completes, which may be none.
    fn push(&mut self, language: &Language, token: i32) -> Result<&str> {
        self.pending.push(token);
        let piece = self.piece(language)?;
        if piece.is_empty() || piece.ends_with(char::REPLACEMENT_CHARACTER) {
            return Ok("");
        }
        self.flush(language)
    }

    fn flush(&mut self, language: &Language) -> Result<&str> {
        let start = self.whole.len();
        self.whole += &self.piece(language)?;
        self.previous = std::mem::take(&mut self.pending);
        Ok(&self.whole[start..])
    }

    fn piece(&self, language: &Language) -> Result<String> {
        let both = language.decode(&[&self.previous[..], &self.pending].concat())?;
        match both.strip_prefix(&language.decode(&self.previous)?) {
            Some(piece) => Ok(piece.to_owned()),
            None => language.decode(&self.pending),
        }
    }
}
