//! The launches of a model, worked out without running it.

use std::fmt;
use std::sync::Arc;

use xpu_codegen::Explanation;

use super::inputs::guessed;
use super::tracer::Tracer;
use super::walk::{Progress, walk};
use crate::error::Result;
use crate::options::Options;
use crate::program::Program;

/// The graphs that a model becomes, from [`Model::plan`](crate::Model::plan),
/// [`Compiled::plan`](crate::Compiled::plan) or [`Compiled::prepare`](crate::Compiled::prepare).
/// `Display` lists their launches.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(super) graphs: Vec<Explanation>,
    pub(super) progress: Progress,
}

impl Plan {
    pub(crate) fn of(
        program: &Program,
        options: &Options,
        sizes: &[(&str, usize)],
    ) -> Result<Self> {
        let mut graphs = Vec::new();
        let Some(mut frame) = guessed(program, options, sizes)? else {
            let progress = Progress::Stopped(None);
            return Ok(Self { graphs, progress });
        };
        let progress = walk(program, &mut frame, Default::default, |at, held| {
            let tracer = Tracer {
                program,
                held,
                device: None,
            };
            let trace = tracer.trace(at, &[])?;
            if let Some(graph) = trace.graph {
                graphs.push(graph.explain_with(&options.for_graphs())?);
            }
            Ok((Arc::new(trace.segment), trace.symbols))
        })?;
        Ok(Self { graphs, progress })
    }

    /// The graphs, in the model's order. There are several if the host must read a size or a
    /// condition back, and for loops.
    pub fn graphs(&self) -> &[Explanation] {
        &self.graphs
    }

    /// The generated kernels and library calls of all the graphs, with a loop's counted once.
    pub fn launch_count(&self) -> usize {
        self.graphs.iter().map(Explanation::launch_count).sum()
    }

    /// False if the rest depends on what only a run knows, such as axes that are an input.
    pub fn is_complete(&self) -> bool {
        matches!(self.progress, Progress::Complete)
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, graph) in self.graphs.iter().enumerate() {
            if self.graphs.len() > 1 {
                writeln!(f, "graph {position}:")?;
            }
            fmt::Display::fmt(graph, f)?;
            writeln!(f)?;
        }
        if let Progress::Stopped(Some(doubt)) = &self.progress {
            writeln!(
                f,
                "with guesses for what only a run knows, it fails: {doubt}"
            )?;
        }
        if !self.is_complete() {
            writeln!(
                f,
                "the rest depends on the inputs, and is planned by the first run"
            )?;
        }
        Ok(())
    }
}
