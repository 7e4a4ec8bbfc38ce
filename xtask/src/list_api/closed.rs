//! Lines for where an addition breaks users: a `match` names every variant, a struct literal every
//! field, and an `impl` every required item. One line lists them all, so one more changes it.

use serde_json::{Value, json};

use crate::names::{PRIVATE, each, is_hidden, item, name, path};

pub(crate) fn lines(docs: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    for (_, owner) in docs["index"].as_object().into_iter().flatten() {
        let owner_path = path(docs, &owner["id"]).join("::");
        if owner["crate_id"] != 0 || owner_path == PRIVATE {
            continue;
        }
        lines.extend(exhaustive(docs, &owner_path, owner));
        for id in each(&owner["inner"]["enum"]["variants"]) {
            let variant = item(docs, id);
            let variant_path = format!("{owner_path}::{}", name(variant));
            lines.extend(exhaustive(docs, &variant_path, variant).filter(|_| !is_hidden(variant)));
        }
        if let Some(definition) = owner["inner"].get("trait") {
            lines.extend(required(docs, &owner_path, definition));
            if definition["is_dyn_compatible"] == true {
                lines.push(format!("dyn {owner_path}"));
            }
        }
    }
    lines.sort();
    lines
}

/// The variants or fields of a type that users may take apart or build whole.
fn exhaustive(docs: &Value, path: &str, owner: &Value) -> Option<String> {
    let inner = &owner["inner"];
    let named_fields = (inner["struct"]["kind"].get("plain"))
        .or(inner["variant"]["kind"].get("struct"))
        .filter(|fields| fields["has_stripped_fields"] == false);
    if each(&owner["attrs"]).any(|attribute| *attribute == json!("non_exhaustive")) {
        return None;
    }
    if inner["struct"]["kind"] == "unit" {
        return Some(format!("exhaustive {path};"));
    }
    let members = (inner["enum"].get("variants")).or(named_fields.map(|of| &of["fields"]))?;
    let mut names: Vec<_> = each(members).map(|id| name(item(docs, id))).collect();
    // Under `#[repr(C)]` the order is the layout.
    if !each(&owner["attrs"]).any(|attribute| attribute.get("repr").is_some()) {
        names.sort_unstable();
    }
    Some(format!("exhaustive {path} {{ {} }}", names.join(", ")))
}

/// The items without a default, unless the trait is sealed and so has no users' `impl`s.
fn required(docs: &Value, owner_path: &str, definition: &Value) -> Option<String> {
    let seals = |bound: &Value| path(docs, &bound["trait_bound"]["trait"]["id"]) == [PRIVATE];
    if each(&definition["bounds"]).any(seals) {
        return None;
    }
    let has_default = |member: &Value| {
        let inner = &member["inner"];
        inner["function"]["has_body"] == true
            || !inner["assoc_const"]["value"].is_null()
            || !inner["assoc_type"]["type"].is_null()
    };
    let members = each(&definition["items"]).map(|id| item(docs, id));
    let mut names: Vec<_> = members.filter(|it| !has_default(it)).map(name).collect();
    names.sort_unstable();
    Some(format!("required {owner_path} {{ {} }}", names.join(", ")))
}
