//! Optional inputs that operators of several families have.

use xpu_codegen::Tensor;

use crate::error::ensure;
use crate::trace::{Call, Traced};

/// Refuses a node that has an input after the first `understood`, since that would change the result.
pub(super) fn only_first(n: &Call<'_>, understood: usize) -> Traced<()> {
    for position in understood..n.inputs.len() {
        ensure!(
            !n.has(position),
            Unsupported,
            "input {position} is not supported"
        );
    }
    Ok(())
}

/// Adds an input that broadcasts to `x`, if the node has it.
pub(super) fn plus<'g>(n: &Call<'g>, x: Tensor<'g>, position: usize) -> Traced<Tensor<'g>> {
    let Some(addend) = n.optional(position)? else {
        return Ok(x);
    };
    n.graph.check()?;
    ensure!(
        addend.rank() <= x.rank(),
        "input {position} has too many axes"
    );
    Ok(x + n.align(addend.cast(x.data_type()), &x.shape())?)
}
