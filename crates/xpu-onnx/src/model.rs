//! A model as its file has it.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use prost::bytes::Bytes;
use xpu_codegen::Device;

use crate::error::{Error, Result, error};
use crate::file::{self, Contents};
use crate::ops;
use crate::options::Options;
use crate::port::Port;
use crate::program::Program;
use crate::run::{Compiled, Plan};

/// The most unsupported things that one error lists.
const MAX_LISTED: usize = 100;

/// An ONNX model that has been read and checked, and is on no device yet. Cheap to clone.
#[derive(Clone)]
pub struct Model {
    program: Arc<Program>,
    metadata: Arc<[(String, String)]>,
}

impl Model {
    /// Reads a model, and finds its external data in the same folder.
    ///
    /// Weights stay in their files, which are kept open and read when a device needs them. The files
    /// may be renamed, replaced or deleted meanwhile, but one that is written to is refused.
    ///
    /// # Errors
    ///
    /// A file cannot be read, is damaged, or is past a limit, such as 200,000 nodes or graphs nested 32
    /// deep. What is merely [unsupported](Self::unsupported) is an error of compiling.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        file::read_path(path.as_ref()).map(Self::new)
    }

    /// Reads a model that has no external data. It keeps `bytes`, and does not copy the weights.
    ///
    /// # Errors
    ///
    /// As [`load`](Self::load).
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + 'static) -> Result<Self> {
        file::read_bytes(&Bytes::from_owner(bytes)).map(Self::new)
    }

    fn new(contents: Contents) -> Self {
        Self {
            program: Arc::new(contents.program),
            metadata: contents.metadata.into(),
        }
    }

    /// What a run must be given. An input that has an initializer counts as a constant.
    pub fn inputs(&self) -> &[Port] {
        &self.program.inputs
    }

    /// What a run gives.
    pub fn outputs(&self) -> &[Port] {
        &self.program.outputs
    }

    /// The keys and values of the file's `metadata_props`.
    pub fn metadata(&self) -> impl Iterator<Item = (&str, &str)> {
        (self.metadata.iter()).map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// Each operator that the outputs depend on, in alphabetical order, with its number of nodes.
    pub fn operators(&self) -> impl Iterator<Item = (&str, usize)> {
        (self.program.operators.iter()).map(|(name, &count)| (name.as_str(), count))
    }

    /// Every operator, type and attribute that stops it from compiling, each with its node.
    pub fn unsupported(&self) -> Vec<Error> {
        let of_nodes = self.program.nodes().flat_map(ops::refusals);
        self.program
            .refusals
            .iter()
            .cloned()
            .chain(of_nodes)
            .collect()
    }

    fn check_support(&self) -> Result<()> {
        let all = self.unsupported();
        let mut lines: Vec<String> = all.iter().take(MAX_LISTED).map(Error::to_string).collect();
        match all.len() {
            0 => return Ok(()),
            1 => return Err(error!(Unsupported, "{}", lines[0])),
            2..=MAX_LISTED => {}
            count => lines.push(format!("and {} more", count - MAX_LISTED)),
        }
        let (count, lines) = (all.len(), lines.join("\n  "));
        Err(error!(
            Unsupported,
            "{count} things in the model are not supported:\n  {lines}"
        ))
    }

    /// Uploads the weights and builds the kernels, for any size of each named dimension.
    ///
    /// # Errors
    ///
    /// Something is [unsupported](Self::unsupported), a node does not fit its inputs, a weight cannot
    /// be read, or the device fails.
    pub fn compile(&self, device: &Device) -> Result<Compiled> {
        self.compile_with(device, &Options::new())
    }

    /// [`compile`](Self::compile) with settings.
    ///
    /// # Errors
    ///
    /// As `compile`, or no input has a dimension that the options fix.
    pub fn compile_with(&self, device: &Device, options: &Options) -> Result<Compiled> {
        self.check_support()?;
        Compiled::new(self.program.clone(), device, options)
    }

    /// The launches that it would make on a GPU. This needs no device, and reads no large weight.
    ///
    /// # Errors
    ///
    /// As [`compile_with`](Self::compile_with).
    pub fn plan(&self, options: &Options) -> Result<Plan> {
        self.plan_at(options, &[])
    }

    /// As [`plan`](Self::plan), for the path that a run with these sizes of the named dimensions
    /// takes through the model. They stay open: [`Options::dim`] fixes one.
    ///
    /// # Errors
    ///
    /// As `plan`; no input has such a dimension, or the options fix it.
    pub fn plan_at(&self, options: &Options, sizes: &[(&str, usize)]) -> Result<Plan> {
        self.check_support()?;
        Plan::of(&self.program, options, sizes)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .finish_non_exhaustive()
    }
}
