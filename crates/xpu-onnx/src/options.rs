//! The settings of a compilation.

use xpu_codegen::{CompileOptions, DataType};

/// The settings of [`Model::compile_with`](crate::Model::compile_with).
///
/// ```
/// use xpu_onnx::{DataType, Options};
///
/// let options = Options::new().float_type(DataType::F16).dim("batch", 1);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    pub(crate) dims: Vec<(String, usize)>,
    pub(crate) seed: Option<u64>,
    pub(crate) is_lazy: bool,
    float_type: Option<DataType>,
    codegen: CompileOptions,
}

impl Options {
    /// The model's own types, and any size for each named dimension.
    pub fn new() -> Self {
        Self::default()
    }

    /// Fixes a named dimension, whose kernels can then be faster. A run with another size is refused.
    pub fn dim(mut self, name: &str, size: usize) -> Self {
        self.dims.retain(|(own, _)| own != name);
        self.dims.push((name.into(), size));
        self
    }

    /// Computes what the model has in `F32` in `F16` or `Bf16`, as
    /// [`CompileOptions::float_type`] does. Inputs and outputs keep their types.
    pub fn float_type(mut self, dtype: DataType) -> Self {
        self.float_type = Some(dtype);
        self
    }

    /// Makes random operators repeatable: the same runs, in the same order, draw the same numbers.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// Leaves all building to the first run, which knows the sizes that compiling can only guess.
    pub fn lazy(mut self, lazy: bool) -> Self {
        self.is_lazy = lazy;
        self
    }

    /// The settings that each of the model's graphs is compiled with. A type given to
    /// [`float_type`](Self::float_type), before or after this call, wins over theirs.
    pub fn codegen(mut self, options: CompileOptions) -> Self {
        self.codegen = options;
        self
    }

    pub(crate) fn for_graphs(&self) -> CompileOptions {
        let options = self.codegen.clone();
        self.float_type
            .into_iter()
            .fold(options, CompileOptions::float_type)
    }
}
