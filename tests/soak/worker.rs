//! One thread's work: random steps on buffers that pass between threads, beside a host model.

use std::fmt;
use std::ops::AddAssign;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Instant;

use anyhow::ensure;
use fastrand::Rng;
use xpu_core::{
    Buffer, Device, Error, ErrorKind, Grid, Kernel, MemoryKind, Priority, Program, Result, Stream,
};

use crate::faults::is_injected;

const LEN: usize = 256;
/// Few, since each new address costs memory in Intel's CPU runtime.
const STARTS: [usize; 3] = [0, 1, LEN / 2];
const SOURCE: &str = "
    kernel void stir(global uint *x, global const uint *table, uint len) {
        size_t i = get_global_id(0);
        if (i < len) x[i] = x[i] * 3 + table[i];
    }";

#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub(crate) checked: u64,
    pub(crate) failed: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.checked += other.checked;
        self.failed += other.failed;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} results right, {} errors", self.checked, self.failed)
    }
}

/// A buffer, and what it must hold.
struct Parcel {
    buffer: Buffer<u32>,
    model: Vec<u32>,
}

pub(crate) struct Shared {
    device: Device,
    faulty: bool,
    program: Program,
    stir: Kernel,
    /// Parcels with work in flight, for any thread to go on with.
    shelf: Mutex<[Option<Parcel>; 16]>,
    /// What all streams read at once.
    table: Mutex<Option<Arc<Parcel>>>,
}

impl Shared {
    pub(crate) fn new(device: &Device, faulty: bool) -> Result<Self> {
        let program = device.compile(SOURCE)?;
        Ok(Self {
            device: device.clone(),
            faulty,
            stir: program.kernel("stir")?,
            program,
            shelf: Mutex::default(),
            table: Mutex::default(),
        })
    }

    pub(crate) fn clear(&self) {
        *self.shelf.lock().unwrap() = Default::default();
        *self.table.lock().unwrap() = None;
    }

    /// Whether the limit or an injected fault is the cause.
    fn explains(&self, error: &Error) -> bool {
        match error.status() {
            Some(status) => self.faulty && is_injected(status),
            None => error.kind() == ErrorKind::OutOfMemory,
        }
    }
}

pub(crate) struct Worker<'a> {
    shared: &'a Shared,
    stream: Stream,
    random: Rng,
    tally: Tally,
}

impl<'a> Worker<'a> {
    pub(crate) fn new(shared: &'a Shared, seed: u64) -> anyhow::Result<Self> {
        Ok(Self {
            shared,
            stream: shared.device.dedicated_stream(Priority::Normal)?,
            random: Rng::with_seed(seed),
            tally: Tally::default(),
        })
    }

    pub(crate) fn run_until(&mut self, end: Instant) -> anyhow::Result<Tally> {
        while Instant::now() < end {
            if let Err(error) = self.job() {
                ensure!(self.shared.explains(&error), "{error}");
                self.tally.failed += 1;
                if error.kind() == ErrorKind::Poisoned {
                    self.renew_stream();
                }
            }
        }
        Ok(std::mem::take(&mut self.tally))
    }

    /// If this fails too, the next job finds the stream poisoned again.
    fn renew_stream(&mut self) {
        if self.stream.barrier().is_err()
            && let Ok(stream) = self.shared.device.dedicated_stream(Priority::Normal)
        {
            self.stream = stream;
        }
    }

    /// A failure drops the parcel, with whatever work it has in flight.
    fn job(&mut self) -> Result<()> {
        let place = self.random.usize(..16);
        let found = self.shared.shelf.lock().unwrap()[place].take();
        let mut parcel = found.map_or_else(|| self.parcel(), Ok)?;
        for _ in 0..self.random.usize(1..8) {
            self.change(&mut parcel)?;
        }
        if self.random.bool() {
            self.check(&parcel)?;
        }
        match self.random.usize(..64) {
            0 => self.press()?,
            1..4 => drop(self.shared.table.lock().unwrap().replace(Arc::new(parcel))),
            4..16 => {}
            _ => drop(self.shared.shelf.lock().unwrap()[place].replace(parcel)),
        }
        Ok(())
    }

    fn kind(&mut self) -> MemoryKind {
        let kinds = self.shared.device.memory_kinds();
        kinds[self.random.usize(..kinds.len())]
    }

    fn data(&mut self) -> Vec<u32> {
        let start = self.random.u32(..1 << 31);
        (start..).take(LEN).collect()
    }

    fn parcel(&mut self) -> Result<Parcel> {
        let (kind, model) = (self.kind(), self.data());
        let buffer = self.stream.upload_in(kind, &model)?;
        Ok(Parcel { buffer, model })
    }

    /// Asks for so much that the caches must go.
    fn press(&mut self) -> Result<()> {
        let bytes = self.random.usize(1..=32) << 20;
        // SAFETY: nothing reads it.
        let mut ballast = unsafe { self.stream.uninit::<u8>(bytes) }?;
        self.stream.fill(&mut ballast.slice_mut(..9)?, 1)
    }

    fn change(&mut self, parcel: &mut Parcel) -> Result<()> {
        let (shared, stream) = (self.shared, self.stream.clone());
        let table = shared.table.lock().unwrap().clone();
        let table = table.map_or_else(|| self.parcel().map(Arc::new), Ok)?;
        let (start, value) = (
            STARTS[self.random.usize(..STARTS.len())],
            self.random.u32(..),
        );
        match self.random.usize(..32) {
            0 => {
                let visitor = shared.device.dedicated_stream(Priority::High)?;
                stir(&visitor, &shared.stir, parcel, &table)?;
                stir(&stream, &shared.stir, parcel, &table)?;
            }
            1 => stir(&stream, &shared.program.kernel("stir")?, parcel, &table)?,
            2 => {
                let (graph, ()) = stream.capture(|| stir(&stream, &shared.stir, parcel, &table))?;
                for _ in 0..2 {
                    graph.replay()?;
                    stir_model(parcel, &table);
                }
            }
            3 => {
                let mut mapping = stream.map_mut(&mut parcel.buffer)?;
                (mapping[start], parcel.model[start]) = (value, value);
                mapping.unmap()?;
            }
            4..6 => {
                let mut pinned = shared.device.pinned(LEN)?;
                parcel.model = self.data();
                pinned.copy_from_slice(&parcel.model);
                drop(stream.upload_async(pinned, &mut parcel.buffer)?);
            }
            6..9 => {
                stream.fill(&mut parcel.buffer.slice_mut(start..)?, value)?;
                parcel.model[start..].fill(value);
            }
            9..12 => {
                stream.copy_within(&mut parcel.buffer, start.., 0)?;
                parcel.model.copy_within(start.., 0);
            }
            12..16 => {
                let mut moved = stream.zeros_in(self.kind(), LEN)?;
                stream.copy(&parcel.buffer, &mut moved)?;
                parcel.buffer = moved;
            }
            _ => stir(&stream, &shared.stir, parcel, &table)?,
        }
        Ok(())
    }

    fn check(&mut self, Parcel { buffer, model }: &Parcel) -> Result<()> {
        let found = match self.random.usize(..4) {
            0 => self.stream.map(buffer)?.to_vec(),
            1 => {
                let pinned = self.shared.device.pinned(LEN)?;
                block_on(self.stream.download_async(buffer, pinned)?)?.to_vec()
            }
            _ => self.stream.download(buffer)?,
        };
        assert_eq!(found, *model, "{buffer:?} is wrong");
        self.tally.checked += 1;
        Ok(())
    }
}

fn stir(stream: &Stream, kernel: &Kernel, parcel: &mut Parcel, table: &Parcel) -> Result<()> {
    stir_model(parcel, table);
    let args = (&mut parcel.buffer, &table.buffer, LEN as u32);
    // SAFETY: these are the kernel's parameters, and both buffers have `LEN` elements.
    unsafe { stream.launch(kernel, Grid::linear(LEN), args) }
}

fn stir_model(parcel: &mut Parcel, table: &Parcel) {
    for (x, entry) in parcel.model.iter_mut().zip(&table.model) {
        *x = x.wrapping_mul(3).wrapping_add(*entry);
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Polls only when woken, so that a lost wake-up hangs.
fn block_on<F: Future>(future: F) -> F::Output {
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}
