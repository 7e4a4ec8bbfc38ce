//! A graph that is ready to run on one device.

use std::fmt;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, PoisonError};

use lru::LruCache;
use xpu_core::{Device, Stream, View};

use super::bound::Bound;
use super::destinations::Destinations;
use super::explanation::Explanation;
use super::names::PortNames;
use super::options::CompileOptions;
use super::ports::{Inputs, Outputs};
use super::program::LazyPrograms;
use super::resident::Resident;
use super::workspace::{IdleScratch, Workspace};
use crate::emit::{Addressing, Emitter};
use crate::error::{Error, Result};
use crate::graph::Graph;
use crate::graph::constant::Constant;
use crate::id::{Id, IdVec};
use crate::plan::plan;
use crate::plan::steps::{Place, Plan};
use crate::plan::teams::largest_group;
use crate::plan::values::SymbolValues;

/// How many sets of symbol values keep their grids and primitives.
const BOUND_CAPACITY: NonZeroUsize = NonZeroUsize::new(256).unwrap();

/// A graph's kernels and constants on one device. Cheap to clone, and safe to run from many
/// threads and on many streams at once.
///
/// ```
/// use xpu_codegen::{DataType, Device, Graph, Inputs};
///
/// let graph = Graph::new();
/// let x = graph.input("x", DataType::I32, [graph.symbol("n")]);
/// graph.output("largest", x.argmax(0));
///
/// let device = Device::current()?;
/// let (compiled, stream) = (graph.compile(&device)?, device.current_stream()?);
/// let x = stream.upload(&[4, 9, 2])?;
/// let mut outputs = compiled.run(&stream, &Inputs::new().symbol("n", 3).tensor("x", &x))?;
/// assert_eq!(stream.download(&outputs.take::<i64>("largest")?)?, [1]);
/// # Ok::<(), xpu_codegen::Error>(())
/// ```
#[derive(Clone)]
pub struct Compiled(Arc<CompiledParts>);

struct CompiledParts {
    /// Its addressing is the best that the fixed sizes and the weights allow.
    explanation: Explanation,
    names: Arc<PortNames>,
    programs: LazyPrograms,
    resident: Resident,
    bound: Mutex<LruCache<Vec<usize>, Arc<Bound>>>,
    idle_scratch: IdleScratch,
}

fn is_aligned(view: &View<'_, u8>) -> bool {
    view.is_empty() || view.alignment() >= Addressing::FAST_ALIGNMENT
}

impl Graph {
    /// Builds the graph's kernels for a device, uploads its constants and folds them.
    ///
    /// # Errors
    ///
    /// The graph is [invalid](Self::check) or has no output and no update, a weight is on another device, a
    /// [lazy constant](Self::lazy_constant) cannot be read, or the device fails.
    pub fn compile(&self, device: &Device) -> Result<Compiled> {
        self.compile_with(device, &CompileOptions::new())
    }

    /// [`compile`](Self::compile) with settings.
    ///
    /// # Errors
    ///
    /// As `compile`; the device cannot take the chosen emitter's output; or the
    /// [float type](CompileOptions::float_type) is not one.
    pub fn compile_with(&self, device: &Device, options: &CompileOptions) -> Result<Compiled> {
        let mut target = options.target(device)?;
        loop {
            let mut explanation = Explanation::of(plan(self, target)?);
            if !weights_are_aligned(&explanation.plan, device)? {
                explanation.addressing = Addressing::General;
            }
            let plan = &explanation.plan;
            let programs = LazyPrograms::new(device, options.emitter_for(device)?);
            let fits = programs.kernels(plan, explanation.addressing)?.fit(plan);
            let tried = largest_group(&target.architecture);
            if fits || tried == 1 {
                return Compiled::new(explanation, programs);
            }
            target.architecture.max_group_size = tried / 2;
        }
    }
}

fn weights_are_aligned(plan: &Plan, device: &Device) -> Result<bool> {
    let mut aligned = true;
    for constant in &plan.constants {
        let Constant::Device(weight) = constant else {
            continue;
        };
        let view = weight.bytes();
        if view.device() != device {
            return Err(Error::graph(format!(
                "cannot compile for {device}: a weight is on {}",
                view.device()
            )));
        }
        aligned &= is_aligned(&view);
    }
    Ok(aligned)
}

impl Compiled {
    fn new(mut explanation: Explanation, programs: LazyPrograms) -> Result<Self> {
        let stream = programs.device.current_stream()?;
        let kernels = programs.kernels(&explanation.plan, explanation.addressing)?;
        // SAFETY: the addressing was chosen for the plan's fixed sizes and its weights.
        let resident = unsafe { Resident::new(&explanation.plan, kernels, &stream) }?;
        // The host's copies need not outlive the graph.
        Arc::make_mut(&mut explanation.plan).constants = IdVec::new();
        let (bound, idle_scratch) = (
            Mutex::new(LruCache::new(BOUND_CAPACITY)),
            IdleScratch::default(),
        );
        let compiled = Self(Arc::new(CompiledParts {
            names: Arc::new(PortNames::of(&explanation.plan)),
            explanation,
            programs,
            resident,
            bound,
            idle_scratch,
        }));
        if compiled.0.explanation.plan.symbols.list.is_empty() {
            compiled.bind(&[], true)?;
        }
        Ok(compiled)
    }

    /// With `may_borrow`, an output may serve as scratch memory until it is written.
    fn bind(&self, named: &[usize], may_borrow: bool) -> Result<Arc<Bound>> {
        let cache = || self.0.bound.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(bound) = cache().get(named)
            && (may_borrow || bound.scratch.loan.is_none())
        {
            return Ok(bound.clone());
        }
        let plan = &self.0.explanation.plan;
        let bound = Arc::new(Bound::new(
            plan,
            &SymbolValues::new(plan, named)?,
            self.device(),
            may_borrow,
        )?);
        cache().put(named.into(), bound.clone());
        Ok(bound)
    }

    /// Queues one run on `stream`, and returns its outputs without waiting.
    ///
    /// It allocates only the outputs: scratch memory is kept for each stream, and grows when
    /// symbols do. A run can be recorded by [`Stream::capture`].
    ///
    /// The first run with an input that does not start on 16 bytes, or with a tensor of 2^31
    /// elements or more, builds a second, more general program.
    ///
    /// # Errors
    ///
    /// Before anything is queued: an input or symbol is missing, unknown, or of the wrong type,
    /// length or device; the symbols break a condition of the graph; or the device cannot give the
    /// general program its work-groups. At any point: memory runs out, or the device fails.
    pub fn run(&self, stream: &Stream, inputs: &Inputs<'_>) -> Result<Outputs> {
        self.run_into(stream, inputs, &mut Destinations::new())
    }

    /// A [`run`](Self::run) that updates the graph's [states](Graph::state), and writes outputs into
    /// the caller's buffers. It allocates and returns only the outputs that have no destination.
    ///
    /// # Errors
    ///
    /// As `run`, for the destinations too, or a state has none. Wrong arguments change no
    /// destination. If memory runs out or the device fails, their elements are unspecified: a
    /// library call takes its scratch memory when earlier updates are already queued.
    pub fn run_into(
        &self,
        stream: &Stream,
        inputs: &Inputs<'_>,
        destinations: &mut Destinations<'_>,
    ) -> Result<Outputs> {
        let CompiledParts {
            explanation,
            names,
            programs,
            resident,
            idle_scratch,
            ..
        } = &*self.0;
        let (plan, device) = (&explanation.plan, self.device());
        if stream.device() != device {
            return Err(Error::input(format!(
                "the stream is on {}, but the graph was compiled for {device}",
                stream.device()
            )));
        }
        // Scratch tensors must be aligned, so they cannot lie in a destination that is not.
        let are_aligned = destinations.views().all(|view| is_aligned(&view));
        let bound = self.bind(&inputs.symbol_values(names)?, are_aligned)?;
        let inputs = inputs.views(plan, names, &bound, device)?;
        let borrowed = destinations.borrow(plan, names, &bound, device)?;
        let is_fast = bound.addressing == Addressing::Fast
            && are_aligned
            && inputs.iter().flatten().all(is_aligned);
        let kernels = if is_fast {
            programs.kernels(plan, explanation.addressing)?
        } else {
            let general = programs.kernels(plan, Addressing::General)?;
            general.check_general_run(plan, device)?;
            general
        };
        // SAFETY: a plan writes each tensor before a step reads it, and every output is written
        // before it is returned. An error drops the workspace.
        let mut workspace = unsafe { Workspace::new(&bound, borrowed, stream, idle_scratch) }?;
        for (position, (step, bound_step)) in plan.steps.iter().zip(&bound.steps).enumerate() {
            workspace.lend(&bound, position, &step.writes(), |written, rest| {
                let read = |place| match place {
                    Place::Input(id) => inputs[id.position()].map_or_else(|| rest.state(id), Ok),
                    Place::Output(id) => rest.output(id),
                    Place::Scratch(id) => rest.arenas.view(id),
                    Place::Constant(_) | Place::Folded(_) => resident.view(place),
                };
                // SAFETY: the addressing was chosen above, the inputs have the lengths that `bound`
                // gives them, and the workspace was sized by it.
                unsafe { bound_step.execute(stream, kernels, read, written) }
            })?;
        }
        Ok(Outputs {
            plan: plan.clone(),
            names: names.clone(),
            bound,
            buffers: workspace.finish(stream, idle_scratch),
        })
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        &self.0.programs.device
    }

    /// The language that its kernels were generated in.
    pub fn emitter(&self) -> Emitter {
        self.0.programs.emitter
    }

    /// The kernels, what each fused, and the bytes that each moves. If the graph has no symbols, it
    /// also has the [driver's launches](Explanation::driver_launch_count).
    pub fn explain(&self) -> Explanation {
        self.prepare(&[])
            .unwrap_or_else(|_| self.0.explanation.clone())
    }

    /// Builds the library's kernels for a run whose symbols have these values, and does not run.
    /// Returns what [`explain`](Self::explain) does, with that run's
    /// [launches by the driver](Explanation::driver_launch_count).
    ///
    /// # Errors
    ///
    /// A symbol is missing or unknown, the values break a condition of the graph, or a build fails.
    pub fn prepare(&self, symbols: &[(&str, usize)]) -> Result<Explanation> {
        let inputs = (symbols.iter()).fold(Inputs::new(), |inputs, &(name, value)| {
            inputs.symbol(name, value)
        });
        let bound = self.bind(&inputs.symbol_values(&self.0.names)?, true)?;
        self.0.explanation.with_driver_launches(&bound)
    }

    /// The generated kernels and library calls of one run.
    pub fn launch_count(&self) -> usize {
        self.0.explanation.launch_count()
    }

    /// The distinct generated kernels, those that fold constants included.
    pub fn generated_kernel_count(&self) -> usize {
        self.0.explanation.generated_kernel_count()
    }

    /// How many programs of generated kernels it has built: one, unless it needed none, or a
    /// [run](Self::run) needed the general one too.
    pub fn program_count(&self) -> usize {
        self.0.programs.count()
    }
}

impl fmt::Debug for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Compiled");
        fields
            .field("device", self.device())
            .field("launches", &self.launch_count())
            .finish_non_exhaustive()
    }
}
