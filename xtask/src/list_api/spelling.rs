//! Gives one form to declarations that differ in the source, but not for a user.

use serde_json::{Value, json};

use crate::names::{each, is_hidden};

pub(crate) fn normalise(docs: &mut Value) {
    let Some(index) = docs["index"].as_object_mut() else {
        return;
    };
    index.retain(|_, item| !is_hidden(item));
    let mut self_types = Vec::new();
    for item in index.values_mut() {
        if let Some(kind) = item.pointer_mut("/inner/struct/kind") {
            hide_private_tuple(kind);
        }
        if let Some(block) = item["inner"].get_mut("impl") {
            name_lifetimes(block);
            let members = each(&block["items"]);
            self_types.extend(members.map(|id| (id.to_string(), block["for"].clone())));
        }
    }
    for (id, self_type) in self_types {
        if let Some(member) = index.get_mut(&id) {
            replace_self(&mut member["inner"], &self_type);
        }
    }
}

/// `struct A(B)` and `struct A { b: B }` are the same while their fields are private.
fn hide_private_tuple(kind: &mut Value) {
    if kind["tuple"].is_array() && each(&kind["tuple"]).all(Value::is_null) {
        *kind = json!({ "plain": { "fields": [], "has_stripped_fields": true } });
    }
}

/// `impl<'a> A<'a>` and `impl A<'_>` both become `impl A<'name>`.
fn name_lifetimes(block: &mut Value) {
    if let Some(parameters) = block["generics"]["params"].as_array_mut() {
        parameters.retain(|parameter| parameter["kind"]["lifetime"]["outlives"] != json!([]));
    }
    let arguments = block.pointer_mut("/for/resolved_path/args/angle_bracketed/args");
    let arguments = arguments
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten();
    for (position, argument) in arguments.enumerate() {
        if argument["lifetime"] == "'_" {
            argument["lifetime"] = json!(format!("'elided{position}"));
        }
    }
}

/// Writes `Self` out, except in the `self` parameter.
fn replace_self(value: &mut Value, self_type: &Value) {
    if value["generic"] == "Self" {
        *value = self_type.clone();
    } else if let Some(fields) = value.as_object_mut() {
        (fields.values_mut()).for_each(|field| replace_self(field, self_type));
    } else if value[0] != "self" {
        let elements = value.as_array_mut().into_iter().flatten();
        elements.for_each(|element| replace_self(element, self_type));
    }
}
