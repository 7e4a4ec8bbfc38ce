//! Chat templates, which are Jinja programs that spell a conversation as the model was trained on it.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::{Context, Result};
use minijinja::{Environment, Error, ErrorKind, Value, context};
use serde::Serialize;

/// One turn of a conversation.
#[derive(Clone, Debug, Serialize)]
pub struct Message {
    /// `system`, `user` or `assistant`.
    pub role: &'static str,
    /// What was said.
    pub content: String,
}

#[derive(Debug)]
pub(super) struct Template {
    pub(super) source: String,
    /// `bos_token` and `eos_token`, where the model has them.
    pub(super) tokens: BTreeMap<&'static str, String>,
}

impl Template {
    /// The conversation, up to the start of the model's answer. The settings and functions are those
    /// that `transformers` gives a template.
    pub(super) fn render(&self, messages: &[Message]) -> Result<String> {
        let mut jinja = Environment::new();
        // A template comes with the model, and its loops may never end. This many instructions
        // leave room for one that looks through all the messages for each of them.
        let turns = messages.len() as u64 + 100;
        jinja.set_fuel(Some(turns.saturating_mul(turns).saturating_mul(100)));
        jinja.set_trim_blocks(true);
        jinja.set_lstrip_blocks(true);
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.add_function("raise_exception", |message: String| -> Result<(), Error> {
            Err(Error::new(ErrorKind::InvalidOperation, message))
        });
        jinja.add_function("strftime_now", |format: &str| -> Result<String, Error> {
            let mut text = String::new();
            write!(text, "{}", chrono::Local::now().format(format))?;
            Ok(text)
        });
        let variables = context! {
            messages,
            add_generation_prompt => true,
            tools => (),
            documents => (),
            ..Value::from_serialize(&self.tokens)
        };
        // MiniJinja would call `none` iterable, and templates ask that of `tools`.
        jinja.add_test("iterable", |value: &Value| {
            !value.is_none() && value.try_iter().is_ok()
        });
        let text = jinja.render_str(&self.plain_source(), variables);
        text.context("the model's chat template failed; --raw does without it")
    }

    /// With the line endings that Jinja reads, and without the `generation` tag, by which
    /// `transformers` only marks the answers for training.
    fn plain_source(&self) -> String {
        let mut source = self.source.replace("\r\n", "\n").replace('\r', "\n");
        for open in ["{% ", "{%- "] {
            for (tag, plain) in [("generation ", "if true "), ("endgeneration ", "endif ")] {
                source = source.replace(&format!("{open}{tag}"), &format!("{open}{plain}"));
            }
        }
        source
    }
}
