//! Checks that the headers know every type and operation, under the code that the host passes.
//! No compiler would notice one that is missing: it would take a `switch`'s `default`.

use super::{MATHS, PACKED, TYPES, U16_CODE};
use crate::desc::data_type::DataType;
use crate::desc::ops::{BinaryOp, EltwiseOp};

/// Asserts that `header` has an enum of exactly these names and codes, and that each name has a
/// case in as many `switch`es as `switches` says.
fn assert_handled(header: &str, switches: impl Fn(&str) -> usize, mut codes: Vec<(u32, String)>) {
    codes.sort();
    let mut enums = header.split("enum {").skip(1).map(|rest| {
        let names = rest.split_once('}').unwrap().0.split(',').map(str::trim);
        (0..).zip(names.map(str::to_owned)).collect::<Vec<_>>()
    });
    assert!(enums.any(|found| found == codes), "no enum is {codes:?}");
    for (_, name) in codes {
        let labels = [format!("case {name}:"), format!("default: /* {name} */")];
        let cases = labels.iter().flat_map(|label| header.matches(label));
        assert_eq!(cases.count(), switches(&name), "the cases of {name}");
    }
}

/// `LeakyRelu { alpha: 0.0 }` gives `LEAKY_RELU`.
fn name_in_kernels(op: impl std::fmt::Debug) -> String {
    let mut name = String::new();
    for letter in format!("{op:?}").chars().take_while(|&c| c != ' ') {
        if letter.is_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(letter.to_ascii_uppercase());
    }
    name
}

#[test]
fn every_data_type_is_loaded_and_stored_as_a_scalar_and_a_vector() {
    let types = DataType::ALL.map(|t| (t.code(), t.to_string().to_uppercase()));
    // The 4-bit types are only loaded as scalars.
    let switches = |name: &str| if name.ends_with('4') { 1 } else { 4 };
    let codes = [&types[..], &[(U16_CODE, "U16".into())]].concat();
    assert_handled(&[TYPES, PACKED].concat(), switches, codes);
}

#[test]
fn size_of_names_every_type_that_is_not_two_bytes() {
    let size_of = TYPES.split_once("uint size_of(").unwrap().1;
    let size_of = size_of.split_once('}').unwrap().0;
    for data_type in DataType::ALL.into_iter().filter(|t| !t.is_packed()) {
        let test = format!("type == {} ", data_type.to_string().to_uppercase());
        assert_eq!(
            size_of.contains(&test),
            data_type.size_in_bytes() != 2,
            "{data_type}"
        );
    }
}

#[test]
fn every_operation_is_computed() {
    let eltwise = EltwiseOp::all(0.0, 0.0).map(|op| (op.code(), name_in_kernels(op)));
    assert_handled(MATHS, |_| 1, eltwise.into());
    let binary = BinaryOp::ALL.map(|op| (op.code(), name_in_kernels(op)));
    assert_handled(MATHS, |_| 1, binary.into());
}
