//! A line for each public item, which stands alone: it does not depend on the lines around it.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use public_api::PublicItem;
use public_api::tokens::Token;
use serde_json::{Value, json};

use crate::names::{PRIVATE, item, path};

/// Traits that no program can usefully ask for.
const NOT_PROMISED: [&str; 5] = [
    PRIVATE,
    "std::marker::Freeze",
    "std::marker::StructuralPartialEq",
    "std::marker::UnsafeUnpin",
    "std::ops::Drop",
];

pub(crate) fn of_items(docs: &Value) -> Result<Vec<String>> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, docs.to_string())?;
    let api = public_api::Builder::from_rustdoc_json(file.path())
        .omit_blanket_impls(true)
        .build()?;
    let by_id: HashMap<_, _> = api.items().map(|public| (public.id(), public)).collect();
    let mut lines = Vec::new();
    for public in api.items() {
        let parent = public.parent_id().map(|id| by_id[&id]);
        let Some(line) = line(docs, public, parent) else {
            continue;
        };
        // A function may become `const`, so the plain form is a promise of its own.
        lines.extend([line.replacen(" const fn ", " fn ", 1), line]);
    }
    let mut seen = HashSet::new();
    lines.retain(|line| seen.insert(line.clone()));
    Ok(lines)
}

fn line(docs: &Value, public: &PublicItem, parent: Option<&PublicItem>) -> Option<String> {
    let inner_of = |public: &PublicItem| &item(docs, &json!(public.id().0))["inner"];
    let inner = inner_of(public);
    if let Some(import) = inner.get("use") {
        return Some(format!(
            "{public} = {}",
            path(docs, &import["id"]).join("::")
        ));
    }
    if let Some(block) = inner.get("impl") {
        // A type may gain `Send`, so `impl !Send` promises nothing.
        let is_promise = !block["trait"].is_null()
            && block["is_negative"] == false
            && !NOT_PROMISED.contains(&&*path(docs, &block["trait"]["id"]).join("::"));
        return is_promise.then(|| with_plain_generics(public.tokens()));
    }
    let Some((header, block)) = parent.and_then(|it| Some((it, inner_of(it).get("impl")?))) else {
        return Some(with_plain_generics(public.tokens()));
    };
    let of_trait = !block["trait"].is_null();
    // The trait declares its functions and constants. Only associated types are the impl's choice.
    if of_trait && (inner.get("assoc_type").is_none() || line(docs, header, None).is_none()) {
        return None;
    }
    // The bounds of `impl<T: Pod> Buffer<T>` are part of each method's signature.
    let separator = Token::Symbol(" in ".to_owned());
    let context = [&separator].into_iter().chain(header.tokens());
    let needs_context = of_trait || block["generics"]["params"] != json!([]);
    let tokens = public.tokens().chain(context.filter(|_| needs_context));
    Some(with_plain_generics(tokens))
}

/// Names lifetimes `'a`, `'b`, ... and type parameters `A`, `B`, ... in their order of appearance.
fn with_plain_generics<'a>(tokens: impl Iterator<Item = &'a Token>) -> String {
    let (mut lifetimes, mut types) = (HashMap::new(), HashMap::new());
    let letter = |seen: &mut HashMap<&'a str, u8>, name, first: u8| {
        let next = first + seen.len() as u8;
        char::from(*seen.entry(name).or_insert(next))
    };
    let spell = |token: &'a Token| match token {
        Token::Lifetime(name) if name != "'static" && name != "'_" => {
            format!("'{}", letter(&mut lifetimes, name, b'a'))
        }
        Token::Generic(name) if name != "Self" => letter(&mut types, name, b'A').to_string(),
        other => other.text().to_owned(),
    };
    tokens.map(spell).collect()
}
