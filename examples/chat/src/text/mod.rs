//! From text to tokens and back: tokenizers, chat templates and conversations.

mod chat;
mod hub;
mod language;
mod template;
mod vocabulary;

pub use chat::{Chat, Reply};
pub use hub::{DEFAULT_MODEL, find_model};
pub use language::Language;
pub use template::Message;
