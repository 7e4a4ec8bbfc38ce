//! A primitive once it is planned: checks the arguments of each execution, and runs the plan.

use std::sync::OnceLock;
use std::time::Instant;

use super::plan::{Plan, alignment_of};
use super::problem::Operands;
use crate::desc::MemoryDesc;
use crate::error::{Error, Result, ensure};
use crate::hardware::Architecture;
use crate::runtime::args::{Arg, Args};
use crate::runtime::engine::Engine;
use crate::runtime::memory::Memory;
use crate::runtime::stream::Stream;
use crate::runtime::verbose::{self, Topics};

/// Enough for vectors, and nothing.
const LESSER_ALIGNMENTS: [usize; 2] = [Architecture::ANY_GPU.gpu_vector_bytes, 1];

/// The implementation that accepted a problem, and its plan.
pub(super) struct Chosen {
    pub name: &'static str,
    pub plan: Plan,
}

/// A resolved problem as a trait object, so that [`Compiled`] need not be generic.
pub(super) trait ErasedProblem: Send + Sync {
    /// Plans with the first implementation that accepts the problem.
    fn choose(&self, engine: &Engine, args_aligned_to: usize) -> Result<Chosen>;
    /// The middle of a verbose line about `implementation`.
    fn verbose_fields(&self, implementation: &str) -> String;
}

pub(super) struct Compiled {
    pub kind: &'static str,
    pub engine: Engine,
    pub operands: Operands,
    /// Whether `Args::in_place` is allowed.
    pub in_place: bool,
    pub chosen: Chosen,
    /// A plan for each of `LESSER_ALIGNMENTS`, made only if an execution passes memory that is less
    /// aligned than the plans before it assume.
    pub less_aligned: [OnceLock<Chosen>; 2],
    pub problem: Box<dyn ErasedProblem>,
}

impl Compiled {
    pub(super) fn execute(&self, stream: &Stream, args: &Args<'_>) -> Result<()> {
        self.check(stream, args)?;
        let chosen = self.chosen_for(|arg| alignment_of(args, arg))?;
        let runtime = stream.after_dependencies()?;
        // To time this primitive alone, first wait for the work that is already queued.
        let started = verbose::enabled(Topics::EXEC)
            .then(|| runtime.synchronize().map(|()| Instant::now()))
            .transpose()?;
        // SAFETY: `check` matched every operand's descriptor and engine, a `Memory` always fits
        // its descriptor, and the plan fits the memories.
        unsafe { chosen.plan.run(runtime, args)? };
        if let Some(started) = started {
            runtime.synchronize()?;
            self.print("exec", chosen.name, started);
        }
        Ok(())
    }

    /// The plan for memories that start at multiples of so many bytes.
    #[inline]
    pub(super) fn chosen_for(&self, alignment_of: impl Fn(Arg) -> usize) -> Result<&Chosen> {
        if self.chosen.plan.fits(&alignment_of) {
            return Ok(&self.chosen);
        }
        self.less_aligned(&alignment_of)
    }

    #[cold]
    fn less_aligned(&self, alignment_of: &dyn Fn(Arg) -> usize) -> Result<&Chosen> {
        let mut chosen = &self.chosen;
        for (slot, bytes) in self.less_aligned.iter().zip(LESSER_ALIGNMENTS) {
            if chosen.plan.fits(alignment_of) || !chosen.plan.assumes_more_than(bytes) {
                continue;
            }
            chosen = match slot.get() {
                Some(planned) => planned,
                None => {
                    let planned = self.problem.choose(&self.engine, bytes)?;
                    slot.get_or_init(|| planned)
                }
            };
        }
        Ok(chosen)
    }

    fn check(&self, stream: &Stream, args: &Args<'_>) -> Result<()> {
        let (ours, theirs) = (&self.engine, stream.engine());
        ensure!(
            ours == theirs,
            "it was built for {ours}, but the stream is on {theirs}"
        );
        ensure!(self.in_place || !args.in_place, "it cannot run in place");
        let dst = self.check_operand(args, Arg::Dst, &self.operands.dst)?;
        ensure!(dst.is_writable(), "dst is borrowed read-only");
        for (arg, desc) in &self.operands.inputs {
            self.check_operand(args, *arg, desc)?;
        }
        for (arg, memory) in args.extra_outputs() {
            let mut outputs = self.operands.extra_outputs.iter();
            let Some((_, desc)) = outputs.find(|(role, _)| *role == arg) else {
                ensure!(memory.is_none(), "it has no {arg} output");
                continue;
            };
            let memory = self.check_operand(args, arg, desc)?;
            ensure!(memory.is_writable(), "{arg} is borrowed read-only");
        }
        let passed = args.inputs.len() + usize::from(args.in_place);
        if passed == self.operands.inputs.len() {
            return Ok(());
        }
        let expected = |arg: &Arg| self.operands.inputs.iter().any(|(role, _)| role == arg);
        Err(Error::invalid(
            match args.inputs.iter().find(|(arg, _)| !expected(arg)) {
                Some((arg, _)) => format!("it takes no {arg} input"),
                None => "an input was passed twice".to_owned(),
            },
        ))
    }

    fn check_operand<'a>(
        &self,
        args: &Args<'a>,
        arg: Arg,
        desc: &MemoryDesc,
    ) -> Result<&'a Memory<'a>> {
        let memory = args
            .get(arg)
            .ok_or_else(|| Error::invalid(format!("{arg} is missing")))?;
        ensure!(
            memory.device() == self.engine.device(),
            "{arg} is on {}, not on {}: copy it there first",
            memory.engine(),
            self.engine
        );
        ensure!(
            memory.desc() == desc,
            "{arg} is {}, but it was built for {desc}",
            memory.desc()
        );
        Ok(memory)
    }

    /// Prints the verbose line of an `operation`, such as `exec`, that began at `started`.
    pub(super) fn print(&self, operation: &str, implementation: &str, started: Instant) {
        let milliseconds = started.elapsed().as_secs_f64() * 1e3;
        let fields = self.problem.verbose_fields(implementation);
        verbose::print(format_args!("{operation},{fields},{milliseconds:.6}"));
    }
}
