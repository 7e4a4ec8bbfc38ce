//! Describes a problem in the fields of oneDNN's verbose lines, and in short for profiles.

use super::problem::{Description, Problem};
use crate::runtime::args::Arg;

/// `gpu,KIND,IMPLEMENTATION,PROPAGATION,DESCRIPTORS,ATTRIBUTES,AUXILIARY,PROBLEM`
pub(super) fn fields<P: Problem>(problem: &P, implementation: &str) -> String {
    let operands = problem.operands();
    let descs = operands
        .all()
        .filter_map(|(arg, desc)| Some(format!("{}:{}", label(arg)?, desc.verbose())));
    let descs = Vec::from_iter(descs).join(" ");
    let Description {
        attributes,
        auxiliary,
        problem,
    } = problem.describe();
    let (kind, propagation) = (P::KIND, P::PROPAGATION);
    format!("gpu,{kind},{implementation},{propagation},{descs},{attributes},{auxiliary},{problem}")
}

/// `KIND TYPES PROBLEM`, such as `matmul bf16:f32 1x4096:4096x1024`. Each type is listed once.
pub(super) fn summary<P: Problem>(problem: &P) -> String {
    let mut types = Vec::new();
    for (_, desc) in problem.operands().all() {
        let name = desc.data_type().to_string();
        if !types.contains(&name) {
            types.push(name);
        }
    }
    format!(
        "{} {} {}",
        P::KIND,
        types.join(":"),
        problem.describe().problem
    )
}

/// What precedes an operand's descriptor, or `None` if oneDNN lists it among the attributes.
fn label(arg: Arg) -> Option<String> {
    match arg {
        Arg::Weights => Some("wei".to_owned()),
        Arg::Bias => Some("bia".to_owned()),
        Arg::PostOp(_)
        | Arg::SrcScales
        | Arg::DstScales
        | Arg::SrcZeroPoints
        | Arg::WeightsScales
        | Arg::WeightsZeroPoints => None,
        Arg::Src(_)
        | Arg::Scale
        | Arg::Shift
        | Arg::Condition
        | Arg::Query
        | Arg::Key
        | Arg::Value
        | Arg::Mask
        | Arg::Lengths
        | Arg::PageTable
        | Arg::RecurrentWeights
        | Arg::RecurrentBias
        | Arg::Peepholes
        | Arg::InitialHidden
        | Arg::InitialCell
        | Arg::FinalHidden
        | Arg::FinalCell
        | Arg::Restarts
        | Arg::Dst => Some(arg.to_string()),
    }
}
