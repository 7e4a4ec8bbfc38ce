//! The operators, a file to a family. Each file's `OPERATORS` is its part of one table.

mod activations;
mod arithmetic;
mod attention;
mod convolution;
mod creation;
mod detection;
mod einsum;
mod folding;
mod indexing;
mod linear_attention;
mod losses;
mod microsoft;
mod norms;
mod operator;
mod pooling;
mod products;
mod quantization;
mod recurrent;
mod reductions;
mod sampling;
mod scan;
mod search;
mod sequences;
mod shapes;
mod signal;
mod slicing;
mod support;
mod windows;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use self::operator::{Import, Operator};
use crate::elements;
use crate::error::{Error, error, quoted};
use crate::program::{Attribute, Node};
use crate::trace::{Call, Traced, Value};

/// The newest version of the standard operators that is understood.
pub const MAX_OPSET: i64 = 29;

const FAMILIES: &[&[Operator]] = &[
    activations::OPERATORS,
    arithmetic::OPERATORS,
    attention::OPERATORS,
    convolution::OPERATORS,
    creation::OPERATORS,
    detection::OPERATORS,
    einsum::OPERATORS,
    indexing::OPERATORS,
    linear_attention::OPERATORS,
    losses::OPERATORS,
    microsoft::activations::OPERATORS,
    microsoft::attention::OPERATORS,
    microsoft::blocks::OPERATORS,
    microsoft::grouped_attention::OPERATORS,
    microsoft::norms::OPERATORS,
    microsoft::products::OPERATORS,
    microsoft::quantization::OPERATORS,
    microsoft::rotary::OPERATORS,
    norms::OPERATORS,
    pooling::OPERATORS,
    products::OPERATORS,
    quantization::OPERATORS,
    recurrent::OPERATORS,
    reductions::OPERATORS,
    sampling::OPERATORS,
    scan::OPERATORS,
    search::OPERATORS,
    sequences::OPERATORS,
    shapes::OPERATORS,
    signal::OPERATORS,
    slicing::OPERATORS,
];

static TABLE: LazyLock<BTreeMap<&str, &Operator>> = LazyLock::new(|| {
    let all = FAMILIES.iter().copied().flatten();
    all.map(|operator| (operator.name, operator)).collect()
});

/// Loading turns these into slots and jumps, so they need no row.
const BUILT_IN: [&str; 4] = ["Constant", "If", "Loop", "Scan"];

/// The attributes that name a type.
const TYPE_ATTRIBUTES: [&str; 6] = [
    "to",
    "dtype",
    "output_dtype",
    "output_datatype",
    "precision",
    "softmax_precision",
];

/// The names of the operators that models may use, in alphabetical order. One outside the standard
/// domain starts with its own, as `com.microsoft.FastGelu` does.
pub fn supported_operators() -> Vec<&'static str> {
    let rows = TABLE.keys().copied().filter(|name| !name.contains(':'));
    let mut names: Vec<&str> = rows.chain(BUILT_IN).collect();
    names.sort_unstable();
    names
}

/// Why the node cannot run, as far as its operator and attributes tell.
pub(crate) fn refusals(node: &Node) -> Vec<Error> {
    let refusal = |why: String| error!(Unsupported, "{node}: {why}");
    let (opset, operator) = (node.opset, TABLE.get(node.operator.as_str()));
    let reasons = match operator {
        None if node.operator == "Constant" => vec!["its kind of value is not supported".into()],
        None => vec!["the operator is not supported".into()],
        // The whole operator has been judged by its first part.
        Some(operator) if operator.name.contains(':') => Vec::new(),
        Some(_) if opset < 1 => vec!["the model imports no opset of its domain".into()],
        Some(_) if opset > MAX_OPSET => vec![format!("opset {opset} is newer than {MAX_OPSET}")],
        Some(operator) if opset < operator.since => {
            vec![format!("opset {opset} is older than {}", operator.since)]
        }
        Some(operator) => (node.attributes.iter())
            .filter_map(|(name, value)| attribute_refusal(operator, name, value))
            .collect(),
    };
    reasons.into_iter().map(refusal).collect()
}

fn attribute_refusal(operator: &Operator, name: &str, value: &Attribute) -> Option<String> {
    let mut known = (operator.attributes.split_whitespace())
        .map(|own| own.split_once('=').unwrap_or((own, "")));
    let Some((_, choices)) = known.find(|&(own, _)| own == name) else {
        return Some(format!("attribute {} is not supported", quoted(name)));
    };
    let given = match value {
        Attribute::Tensor(Err(refusal)) => return Some(format!("attribute {name}: {refusal}")),
        &Attribute::Int(code) if code != 0 && TYPE_ATTRIBUTES.contains(&name) => {
            let refusal = elements::data_type(code).err();
            return refusal.map(|refusal| format!("attribute {name}: {refusal}"));
        }
        _ if choices.is_empty() => return None,
        Attribute::Text(text) => text.clone(),
        Attribute::Int(number) => number.to_string(),
        _ => "a list or a float".into(),
    };
    let is_allowed = choices.split('|').any(|choice| choice == given);
    let choices = choices.replace('|', ", ");
    (!is_allowed).then(|| {
        format!(
            "attribute {name} is {}, but only {choices} is supported",
            quoted(&given)
        )
    })
}

/// Writes the node into the graph, or works it out on the host.
pub(crate) fn apply<'g>(call: &Call<'g>) -> Traced<Vec<Value<'g>>> {
    if let Some(value) = folding::fold(call)? {
        return Ok(vec![value]);
    }
    match TABLE.get(call.node.operator.as_str()).map(|own| own.import) {
        Some(Import::Tensor(import)) => Ok(vec![import(call)?.into()]),
        Some(Import::Value(import)) => Ok(vec![import(call)?]),
        Some(Import::Several(import)) => import(call),
        None => Err(error!(Unsupported, "the operator is not supported").into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_operator_has_two_rows() {
        assert_eq!(TABLE.len(), FAMILIES.iter().map(|own| own.len()).sum());
    }
}
