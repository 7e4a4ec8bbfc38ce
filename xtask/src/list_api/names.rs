//! Public paths. Rustdoc names an item by where it is defined, as in
//! `xpu_core::stream::handle::Stream`, but users know it only as `xpu_core::Stream`.

use std::collections::HashMap;

use serde_json::{Value, json};

/// Stands for an item that users cannot name, such as the supertrait that seals a trait.
pub(crate) const PRIVATE: &str = "{private}";

type Path = Vec<String>;

/// The elements of a JSON list. Anything else has none.
pub(crate) fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub(crate) fn item<'a>(docs: &'a Value, id: &Value) -> &'a Value {
    &docs["index"][id.to_string()]
}

pub(crate) fn name(item: &Value) -> &str {
    item["name"].as_str().unwrap_or_default()
}

/// `#[doc(hidden)]` marks what is public only for our own crates and tests, and is not promised.
pub(crate) fn is_hidden(item: &Value) -> bool {
    each(&item["attrs"]).any(|attribute| attribute["other"] == "#[doc(hidden)]")
}

pub(crate) fn path(docs: &Value, id: &Value) -> Path {
    segments(&docs["paths"][id.to_string()]["path"])
}

fn segments(path: &Value) -> Path {
    each(path)
        .filter_map(Value::as_str)
        .map(From::from)
        .collect()
}

/// Rewrites the table of paths in `docs`. `ours` holds each of our crates that it may mention.
pub(crate) fn make_public(docs: &mut Value, ours: &[Value]) {
    let mut public = HashMap::new();
    let mut our_names = Vec::new();
    for docs in ours {
        let root = item(docs, &docs["root"]);
        let prefix = [name(root).to_owned()];
        public.insert(prefix.to_vec(), prefix.to_vec());
        collect_exports(docs, root, &prefix, &mut public);
        our_names.push(name(root));
    }
    for (_, entry) in docs["paths"].as_object_mut().into_iter().flatten() {
        let defined = segments(&entry["path"]);
        let parts: Vec<&str> = defined.iter().map(String::as_str).collect();
        entry["path"] = match (public.get(&defined), &parts[..]) {
            (Some(path), _) => json!(path),
            (None, [first, ..]) if our_names.contains(first) => json!([PRIVATE]),
            // There is no JSON for other crates. The standard library exports from its top
            // modules (`core::ops::arith::Add` is `std::ops::Add`), and the rest from their roots.
            (None, ["core" | "alloc" | "std", module, .., last]) => json!(["std", module, last]),
            (None, [first, .., last]) => json!([first, last]),
            (None, _) => json!(parts),
        };
    }
}

/// Maps where each item that `module` exports is defined to the shortest path that reaches it.
fn collect_exports(
    docs: &Value,
    module: &Value,
    prefix: &[String],
    public: &mut HashMap<Path, Path>,
) {
    for id in each(&module["inner"]["module"]["items"]) {
        let member = item(docs, id);
        let import = member["inner"].get("use");
        let id = import.map_or(id, |import| &import["id"]);
        let target = item(docs, id);
        if target["crate_id"] != 0 || is_hidden(member) {
            continue;
        }
        if import.is_some_and(|import| import["is_glob"] == true) {
            collect_exports(docs, target, prefix, public);
            continue;
        }
        let exported = [prefix, &[name(import.unwrap_or(member)).to_owned()]].concat();
        collect_exports(docs, target, &exported, public);
        let best = public.entry(path(docs, id)).or_insert(exported.clone());
        if (exported.len(), &exported) < (best.len(), &*best) {
            *best = exported;
        }
    }
}
