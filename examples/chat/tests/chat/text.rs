//! GGUF's tokenizers against llama.cpp's, and chat templates against `transformers`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::json;
use xpu_chat::{Checkpoint, Language, Message, Sampling};
use xpu_codegen::Device;
use xpu_tests::{Case, Result, cases};

use crate::gguf::Gguf;
use crate::reference::reference;
use crate::tiny::Model;
use crate::vocabulary::{KINDS, SAMPLE, TEMPLATE, Vocabulary};

pub(crate) fn model_with(vocabulary: &'static str) -> Gguf {
    let mut file = Model::named("mistral").gguf();
    file.metadata
        .retain(|name, _| !name.starts_with("tokenizer"));
    Vocabulary::new(vocabulary).add_to(&mut file);
    file
}

fn language(path: &Path) -> Result<Language> {
    Language::of(&Checkpoint::open(path)?)
}

fn each_tokenizer_splits_as_llama_cpp_does(_: &Device) -> Result<()> {
    let expected: BTreeMap<String, Vec<i32>> = reference("tokenizers")?;
    let file = tempfile::NamedTempFile::new()?;
    for kind in KINDS {
        model_with(kind).write(file.path())?;
        let language = language(file.path())?;
        assert_eq!(language.encode(SAMPLE, true)?, expected[kind], "{kind}");
        let plain = SAMPLE.replace(['<', '>'], "");
        assert_eq!(
            language.decode(&language.encode(&plain, true)?)?,
            plain,
            "{kind}"
        );
        assert!(language.is_stop(2) && !language.is_stop(1));
    }
    Ok(())
}

fn sentence_piece_does_without_scores_and_special_ids(_: &Device) -> Result<()> {
    let (file, mut gguf) = (tempfile::NamedTempFile::new()?, model_with("spm"));
    let tokens = [
        "<unk>", "<s>", "</s>", "▁▁", "bc", "ab", "▁a", "▁", "a", "b", "c",
    ];
    // Its merges would take minutes to find.
    let long = "a".repeat(1 << 20);
    gguf.set("tokenizer.ggml.tokens", [&tokens[..], &[&long]].concat());
    gguf.set(
        "tokenizer.ggml.token_type",
        [&[2, 3, 3][..], &[1; 9]].concat(),
    );
    gguf.set("tokenizer.ggml.scores", vec![-1000.0; 12]);
    gguf.metadata.retain(|name, _| !name.ends_with("token_id"));
    // The specification allows this, in a setting that nothing reads.
    gguf.set("general.nested", json!([[1, 2], [3]]));
    gguf.write(file.path())?;
    let language = language(file.path())?;
    // The earlier token merges first, but spaces last.
    for (text, expected) in [
        ("abc", ["<s>", "▁a", "bc"]),
        ("ab", ["<s>", "▁", "ab"]),
        (" a", ["<s>", "▁", "▁a"]),
    ] {
        let ids = language.encode(text, true)?;
        assert_eq!(
            Vec::from_iter(ids.iter().map(|&id| tokens[id as usize])),
            expected
        );
    }
    assert!(language.is_stop(2));
    Ok(())
}

fn a_template_is_found_wherever_it_is_kept(_: &Device) -> Result<()> {
    let turns = [
        ("system", "Be brief."),
        ("user", " Is 1 < 2 & \"true\"? "),
        ("assistant", "<think>Hm.</think>\nYes."),
        ("user", "Why?"),
    ];
    let messages = turns.map(|(role, content)| Message {
        role,
        content: content.into(),
    });
    let (expected, folder): (String, _) = (reference("template")?, tempfile::tempdir()?);
    let (folder, model) = (folder.path(), Model::named("llama"));

    model.gguf().write(&folder.join("model.gguf"))?;
    assert_eq!(
        language(&folder.join("model.gguf"))?.render(&messages)?,
        expected
    );
    model.write_folder(folder)?;
    assert_eq!(language(folder)?.render(&messages)?, expected);

    let mut settings = json!({"bos_token": {"content": "<s>"}, "eos_token": "</s>"});
    settings["chat_template"] = json!([
        {"name": "tool_use", "template": "other"}, {"name": "default", "template": TEMPLATE},
    ]);
    fs::write(folder.join("tokenizer_config.json"), settings.to_string())?;
    assert_eq!(language(folder)?.render(&messages)?, expected);

    // As Windows would save it.
    let own_file = format!("\u{feff}1\r\n{}", TEMPLATE.replace('\n', "\r\n"));
    fs::write(folder.join("chat_template.jinja"), own_file)?;
    assert_eq!(
        language(folder)?.render(&messages)?,
        format!("1\n{expected}")
    );
    Ok(())
}

fn the_models_advice_is_read(_: &Device) -> Result<()> {
    let folder = tempfile::tempdir()?;
    Model::named("qwen2").write_folder(folder.path())?;
    let advice = json!({
        "eos_token_id": [7, 9], "do_sample": true, "temperature": 0.6, "top_k": 20, "top_p": 0.8,
        "repetition_penalty": 1.05,
    });
    fs::write(
        folder.path().join("generation_config.json"),
        advice.to_string(),
    )?;
    let language = language(folder.path())?;
    let expected = Sampling {
        temperature: 0.6,
        top_k: 20,
        top_p: 0.8,
        seed: 0,
    };
    assert_eq!(
        (language.sampling, language.repetition_penalty),
        (expected, Some(1.05))
    );
    assert!((0..20).filter(|&id| language.is_stop(id)).eq([2, 7, 9]));
    Ok(())
}

pub(crate) fn cases() -> Vec<Case> {
    cases![
        each_tokenizer_splits_as_llama_cpp_does,
        sentence_piece_does_without_scores_and_special_ids,
        a_template_is_found_wherever_it_is_kept,
        the_models_advice_is_read,
    ]
}
