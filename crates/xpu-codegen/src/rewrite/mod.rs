//! Between recording and lowering: replaces patterns of operations with forms that run faster, and
//! may narrow the graph's floats.
//!
//! Each rule is one pass over the graph, and looks at a bounded number of nodes from each. So the
//! work is linear, and only the size of a pattern limits recursion.

mod activation;
mod attention;
mod axis_orders;
mod branches;
mod channels;
mod convolution;
mod copying;
mod demands;
mod editor;
mod gelu;
mod layout;
mod norm;
mod positions;
mod precision;
mod preferences;
mod product;
mod scores;
mod siblings;
mod silu;
mod softmax;
mod spelling;
mod weight_order;

use editor::Editor;

use crate::dtype::DataType;
use crate::graph::node::Recording;

/// What may be rewritten.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    /// Whether to apply the [`RULES`].
    pub patterns: bool,
    /// The type that `f32` products are computed in.
    pub float_type: DataType,
    /// Whether attention on 16-bit tensors may be given an `f32` mask.
    pub wide_masks: bool,
    /// Whether to choose the layouts that suit `xpu-onednn`, if patterns are rewritten too.
    pub layouts: bool,
}

impl Settings {
    pub(crate) const DEFAULT: Self = Self {
        patterns: true,
        float_type: DataType::F32,
        wide_masks: true,
        layouts: true,
    };
}

/// What suits the device's matrix products.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Machine {
    /// A product of up to this many rows may get a generated kernel, and is left to fusion.
    pub small_rows: usize,
    /// Whether weights that are stored as `[n, k]` are faster than as `[k, n]`.
    pub prefers_transposed_weights: bool,
    /// How many neighbouring elements of an `f32` factor the library reads at once.
    pub f32_chunk: usize,
}

/// In order. Attention takes the scale off the queries, which lets their product join its siblings,
/// and a GELU must be one operation before it can move.
const RULES: [fn(&mut Editor); 11] = [
    |graph| graph.replace_each(positions::fold),
    |graph| graph.replace_each(softmax::fuse),
    |graph| graph.replace_each(attention::fuse),
    |graph| graph.replace_each(norm::fuse),
    |graph| graph.replace_each(gelu::fuse),
    |graph| graph.replace_each(silu::fuse),
    |graph| graph.replace_each(activation::move_before_reshape),
    |graph| graph.replace_each(channels::fold),
    siblings::join,
    branches::join,
    weight_order::transpose,
];

/// A recording that computes the same.
pub(crate) fn rewrite(recording: &Recording, settings: Settings, machine: Machine) -> Recording {
    let mut graph = Editor::new(recording, settings, machine);
    if settings.patterns {
        for rule in RULES {
            graph.tidy();
            rule(&mut graph);
        }
    }
    if settings.float_type != DataType::F32 {
        graph.tidy();
        precision::narrow(&mut graph);
    }
    // These come last, since a chunk's length depends on the type.
    if settings.patterns && settings.layouts {
        for rule in [weight_order::align, layout::choose] {
            graph.tidy();
            rule(&mut graph);
        }
    }
    graph.finish()
}
