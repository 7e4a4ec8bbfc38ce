//! Conversations with a tiny model.

use std::slice;

use xpu_chat::{Chat, Checkpoint, Ending, Engine, Language, Options, Reply};
use xpu_codegen::{DataType, Device};
use xpu_tests::{Case, Result, cases};

use crate::text::model_with;
use crate::tiny::{self, Model};

fn start(device: &Device, context: usize, is_raw: bool) -> Result<(Chat, Engine, Language)> {
    let folder = tempfile::tempdir()?;
    Model::named("llama").write_folder(folder.path())?;
    let checkpoint = Checkpoint::open(folder.path())?;
    let options = Options {
        context,
        ..tiny::options(DataType::F32)
    };
    let engine = || Engine::load(&checkpoint, slice::from_ref(device), &options, |_, _| {});
    let language = || Language::of(&checkpoint);
    let chat = Chat::new(engine()?, language()?, is_raw);
    Ok((chat, engine()?, language()?))
}

fn reply(chat: &mut Chat, prompt: &str, max_tokens: usize) -> Result<Reply> {
    let mut shown = String::new();
    let reply = chat.reply(prompt, max_tokens, |piece| {
        shown += piece;
        Ok(())
    })?;
    assert_eq!(shown, reply.text);
    Ok(reply)
}

fn the_cache_is_kept_between_turns(device: &Device) -> Result<()> {
    for is_raw in [false, true] {
        let (mut chat, mut fresh, language) = start(device, 1024, is_raw)?;
        let mut known = 0;
        for prompt in ["It's a crab", "And then?", "The end"] {
            let reply = reply(&mut chat, prompt, 12)?;
            // Only the space that ends the template's prompt may join the answer in a new token.
            assert!(reply.reused + 1 >= known, "{known}: {reply:?}");
            assert_eq!(reply.text, language.decode(&reply.tokens)?);
            fresh.set_length(0, 0)?;
            let count = reply.tokens.len();
            assert_eq!(
                reply.tokens,
                tiny::continuation(&mut fresh, &reply.prompt_tokens, count)?
            );
            known = reply.prompt_tokens.len() + if is_raw { count } else { 0 };
        }
        chat.clear();
        assert_eq!(reply(&mut chat, "Anew", 1)?.reused, 0);
    }
    Ok(())
}

fn a_full_context_ends_an_answer_and_refuses_a_prompt(device: &Device) -> Result<()> {
    // It is 64 pages, like the others, but ends inside the last.
    let (mut chat, ..) = start(device, 1020, true)?;
    let error = reply(&mut chat, &"q".repeat(1021), 5)
        .unwrap_err()
        .to_string();
    assert!(
        error.starts_with("the context is full: 1021 tokens do not fit in 1020"),
        "{error}"
    );
    let cut = reply(&mut chat, &"q".repeat(1017), 100)?;
    assert_eq!((cut.ending, cut.tokens.len()), (Ending::ContextFull, 4));
    assert!(reply(&mut chat, "q", 1).is_err());
    chat.clear();
    assert_eq!(reply(&mut chat, "q", 3)?.ending, Ending::MaxTokens);
    Ok(())
}

/// SentencePiece spells the crab as four bytes, and decodes a run of bytes as a whole.
fn raw_text_goes_on_after_a_character_of_several_tokens(device: &Device) -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    model_with("spm").write(file.path())?;
    let (checkpoint, options) = (Checkpoint::open(file.path())?, tiny::options(DataType::F32));
    let engine = Engine::load(&checkpoint, slice::from_ref(device), &options, |_, _| {})?;
    let mut chat = Chat::new(engine, Language::of(&checkpoint)?, true);
    let mut checked = 0;
    for number in 0..40 {
        chat.clear();
        let reply = reply(&mut chat, &format!("{number} 🦀"), 1)?;
        // The bytes follow four special tokens.
        if let Ok(byte @ ..128) = u8::try_from(reply.tokens[0] - 4) {
            assert_eq!(reply.text, char::from(byte).to_string());
            checked += 1;
        }
    }
    assert!(checked > 0, "the model never went on with an ASCII byte");
    Ok(())
}

pub(crate) fn cases() -> Vec<Case> {
    cases![
        the_cache_is_kept_between_turns.costly().large(),
        a_full_context_ends_an_answer_and_refuses_a_prompt.large(),
        raw_text_goes_on_after_a_character_of_several_tokens.large(),
    ]
}
