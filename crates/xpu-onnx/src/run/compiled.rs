//! A model that is ready to run on one device.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use xpu_codegen::{Device, Stream};

use super::inputs::{Inputs, guessed};
use super::outputs::Outputs;
use super::plan::Plan;
use super::segment::{Position, Segment};
use super::tracer::Tracer;
use super::walk::{Progress, walk};
use crate::assumptions::SymbolValues;
use crate::error::{Result, ensure};
use crate::held::Frame;
use crate::options::Options;
use crate::program::Program;
use crate::trace::{Traced, Weights};

/// How many segments are kept for one position. The oldest makes way.
const MAX_VARIANTS: usize = 16;
/// The same, where a sequence is used. A loop that fills or reads one needs a segment for each pass.
const MAX_SEQUENCE_VARIANTS: usize = 512;

/// A model's kernels and weights on one device. Cheap to clone, and safe to run from many threads
/// and on many streams at once. See [the crate](crate) for an example.
#[derive(Clone)]
pub struct Compiled(Arc<Parts>);

struct Parts {
    program: Arc<Program>,
    options: Options,
    device: Device,
    weights: Weights,
    segments: RwLock<BTreeMap<Position, Arc<[Arc<Segment>]>>>,
    /// Held while a segment is built, so that threads which need the same one build it once.
    building: Mutex<()>,
    builds: AtomicUsize,
    has_reached_the_end: AtomicBool,
    seed: i64,
    draws: AtomicI64,
}

impl Compiled {
    pub(crate) fn new(program: Arc<Program>, device: &Device, options: &Options) -> Result<Self> {
        let frame = guessed(&program, options, &[])?;
        let parts = Parts {
            program,
            options: options.clone(),
            device: device.clone(),
            weights: Weights::default(),
            segments: RwLock::default(),
            building: Mutex::default(),
            builds: AtomicUsize::new(0),
            has_reached_the_end: AtomicBool::new(false),
            seed: (options.seed).unwrap_or_else(|| RandomState::new().hash_one(())) as i64,
            draws: AtomicI64::new(0),
        };
        if let Some(mut frame) = frame.filter(|_| !options.is_lazy) {
            parts.walk(&mut frame, &device.current_stream()?)?;
            parts.draws.store(0, Ordering::Relaxed);
        }
        Ok(Self(Arc::new(parts)))
    }

    /// Runs the model on the device's current stream. See [`run_on`](Self::run_on).
    ///
    /// # Errors
    ///
    /// As `run_on`.
    pub fn run(&self, inputs: &Inputs<'_>) -> Result<Outputs> {
        self.run_on(&self.0.device.current_stream()?, inputs)
    }

    /// Queues one run on `stream`. It waits for the device only where the model needs a size or a
    /// condition that depends on data.
    ///
    /// New sizes build nothing, unless they take another path through the model's shape arithmetic,
    /// as a length does that a slice clamps for the first time.
    ///
    /// # Errors
    ///
    /// An input is missing, unknown, or of the wrong type, shape or device; the sizes do not fit a
    /// node; the model's file has changed; memory runs out, or the device fails.
    pub fn run_on(&self, stream: &Stream, inputs: &Inputs<'_>) -> Result<Outputs> {
        let Parts {
            program, device, ..
        } = &*self.0;
        ensure!(
            stream.device() == device,
            InvalidInput,
            "the stream is on {}, but the model was compiled for {device}",
            stream.device()
        );
        let mut frame = inputs.frame(program, &self.0.options, stream)?;
        self.0.walk(&mut frame, stream)?;
        let held = program
            .output_slots
            .iter()
            .map(|&slot| frame.tensor(slot.into()).cloned());
        let held: Vec<_> = held.collect::<Result<_>>()?;
        drop(frame);
        let tensors = held.into_iter().map(|own| own.into_owned(stream).map(Some));
        Ok(Outputs {
            program: program.clone(),
            stream: stream.clone(),
            tensors: tensors.collect::<Result<_>>()?,
        })
    }

    /// Builds what a run with these sizes of the named dimensions needs, the library's kernels too,
    /// and does not run. A size that is not given, or that depends on data, is guessed.
    ///
    /// Returns the graphs of such a run. They are not [complete](Plan::is_complete) if the rest
    /// depends on what only a run knows, or does not fit the sizes.
    ///
    /// # Errors
    ///
    /// No input has such a dimension, or the options fix it; otherwise as compiling.
    pub fn prepare(&self, sizes: &[(&str, usize)]) -> Result<Plan> {
        let parts = &*self.0;
        let Some(mut frame) = guessed(&parts.program, &parts.options, sizes)? else {
            let (graphs, progress) = (Vec::new(), Progress::Stopped(None));
            return Ok(Plan { graphs, progress });
        };
        let stream = parts.device.current_stream()?;
        let mut graphs = Vec::new();
        let progress = walk(&parts.program, &mut frame, Default::default, |at, frame| {
            let (segment, symbols) = parts.find(at, frame, &stream)?;
            if let Some(compiled) = &segment.compiled {
                let values = symbols.iter().map(|(name, &value)| (&**name, value));
                graphs.push(compiled.prepare(&values.collect::<Vec<_>>())?);
            }
            Ok((segment, symbols))
        })?;
        Ok(Plan { graphs, progress })
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// The graphs that it has now. Where a part of the model has several, this has the newest.
    pub fn plan(&self) -> Plan {
        let segments = self
            .0
            .segments
            .read()
            .unwrap_or_else(PoisonError::into_inner);
        let newest = segments
            .values()
            .filter_map(|all| all.first()?.compiled.as_ref());
        Plan {
            graphs: newest.map(xpu_codegen::Compiled::explain).collect(),
            progress: match self.0.has_reached_the_end.load(Ordering::Relaxed) {
                true => Progress::Complete,
                false => Progress::Stopped(None),
            },
        }
    }

    /// How many graphs it has compiled so far. A run that leaves this as it was generated no kernel.
    pub fn build_count(&self) -> usize {
        self.0.builds.load(Ordering::Relaxed)
    }
}

impl Parts {
    fn walk(&self, frame: &mut Frame<'_>, stream: &Stream) -> Result<()> {
        let seeds = || {
            let count = self.draws.fetch_add(1, Ordering::Relaxed);
            [self.seed, count]
        };
        let progress = walk(&self.program, frame, seeds, |at, frame| {
            self.find(at, frame, stream)
        })?;
        match progress {
            Progress::Complete => self.has_reached_the_end.store(true, Ordering::Relaxed),
            Progress::Stopped(doubt) => tracing::debug!(?doubt, "the first run compiles the rest"),
        }
        Ok(())
    }

    /// Newest first.
    fn variants(&self, at: Position) -> Arc<[Arc<Segment>]> {
        let segments = self.segments.read().unwrap_or_else(PoisonError::into_inner);
        segments.get(&at).cloned().unwrap_or_default()
    }

    fn existing(
        &self,
        at: Position,
        frame: &Frame<'_>,
    ) -> Result<Option<(Arc<Segment>, SymbolValues)>> {
        for segment in &*self.variants(at) {
            if let Some(symbols) = segment.assumptions.check(frame)? {
                return Ok(Some((segment.clone(), symbols)));
            }
        }
        Ok(None)
    }

    fn find(
        &self,
        at: Position,
        frame: &Frame<'_>,
        stream: &Stream,
    ) -> Traced<(Arc<Segment>, SymbolValues)> {
        if let Some(found) = self.existing(at, frame)? {
            return Ok(found);
        }
        let _building = self.building.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(found) = self.existing(at, frame)? {
            return Ok(found);
        }
        let earlier = self.variants(at);
        let bindings: Vec<_> = earlier
            .iter()
            .take(MAX_VARIANTS)
            .flat_map(|own| &own.assumptions.bindings)
            .collect();
        let tracer = Tracer {
            program: &self.program,
            held: frame,
            device: Some((&self.weights, stream)),
        };
        let mut trace = tracer.trace(at, &bindings)?;
        if let Some(graph) = trace.graph {
            tracing::debug!(
                "compiling from instruction {} with {:?}",
                at.instruction,
                trace.symbols
            );
            let compiled = graph.compile_with(&self.device, &self.options.for_graphs())?;
            trace.segment.compiled = Some(compiled);
            self.builds.fetch_add(1, Ordering::Relaxed);
        }
        let segment = Arc::new(trace.segment);
        let room = match segment.assumptions.sequences[..] {
            [] => MAX_VARIANTS,
            _ => MAX_SEQUENCE_VARIANTS,
        };
        let kept = [&segment].into_iter().chain(&*earlier).take(room);
        let mut segments = self
            .segments
            .write()
            .unwrap_or_else(PoisonError::into_inner);
        segments.insert(at, kept.cloned().collect());
        Ok((segment, trace.symbols))
    }
}

impl fmt::Debug for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Compiled");
        fields
            .field("device", self.device())
            .finish_non_exhaustive()
    }
}
