//! The objects of a fake device. Each checks on drop that no queued work needs it.

use std::alloc::{self, Layout};
use std::sync::{Arc, Mutex};

use super::machine::{Machine, Operation};
use crate::backend::command::{
    Address, Argument, Arguments, Handle, Offsets, Shape, Source, Space, Timestamps,
};
use crate::backend::interface::{self, Command, Parameter, Signature, downcast, release};
use crate::error::{Error, ErrorKind, Result};
use crate::kinds::{MemoryKind, Priority};
use crate::sync::{lock, unique_id};

type Shared = Arc<Mutex<Machine>>;

fn not_simulated<T>() -> Result<T> {
    Err(Error::unsupported(
        "the fake backend does not simulate this",
    ))
}

pub(super) struct Device(pub(super) Shared);

impl interface::Device for Device {
    fn allocate(&self, space: Space, bytes: usize) -> Result<Box<dyn interface::Memory>> {
        let mut machine = lock(&self.0);
        if machine
            .capacity
            .is_some_and(|capacity| machine.allocated + bytes > capacity)
        {
            return Err(Error::driver(
                ErrorKind::OutOfMemory,
                "fakeAllocate",
                "FAKE_OUT_OF_MEMORY",
            ));
        }
        machine.allocated += bytes;
        let layout = Layout::from_size_align(bytes, 128).unwrap();
        // SAFETY: the size is not zero.
        let address = Address::new(space, unsafe { alloc::alloc(layout) }.cast());
        Ok(Box::new(Memory {
            machine: self.0.clone(),
            address,
            layout,
        }))
    }

    unsafe fn kind_of(&self, _pointer: Handle) -> Result<MemoryKind> {
        Ok(MemoryKind::Device)
    }

    fn free_memory(&self) -> Option<u64> {
        None
    }

    fn max_fill_pattern(&self) -> usize {
        8
    }

    fn create_queue(&self, _priority: Priority) -> Result<Arc<dyn interface::Queue>> {
        let mut machine = lock(&self.0);
        machine.queues.push(Default::default());
        Ok(Arc::new(Queue {
            machine: self.0.clone(),
            index: machine.queues.len() - 1,
        }))
    }

    unsafe fn adopt_queue(&self, _queue: Handle) -> Result<Arc<dyn interface::Queue>> {
        not_simulated()
    }

    unsafe fn adopt_event(&self, _event: Handle) -> Result<Box<dyn interface::Event>> {
        not_simulated()
    }

    fn has_narrow_offsets(&self) -> bool {
        lock(&self.0).has_narrow_offsets
    }

    fn build(
        &self,
        source: Source<'_>,
        _options: &str,
        _offsets: Offsets,
    ) -> Result<Box<dyn interface::Program>> {
        match source {
            Source::Native(BINARY) => {}
            Source::Native(_) => {
                return Err(Error::driver(
                    ErrorKind::Build,
                    "fakeBuild",
                    "FAKE_INVALID_BINARY",
                ));
            }
            _ => lock(&self.0).programs_compiled += 1,
        }
        Ok(Box::new(Program(self.0.clone())))
    }
}

struct Memory {
    machine: Shared,
    address: Address,
    layout: Layout,
}

impl interface::Memory for Memory {
    fn address(&self) -> Address {
        self.address
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let mut machine = lock(&self.machine);
        machine.forbid_memory(self.address);
        machine.allocated -= self.layout.size();
        // SAFETY: this is the allocation, with its layout.
        unsafe { alloc::dealloc(self.address.base.0.cast(), self.layout) };
        release("memory", || match machine.failing_frees {
            true => Err(Error::driver(ErrorKind::Driver, "fakeFree", "FAKE_FAILURE")),
            false => Ok(()),
        });
    }
}

struct Queue {
    machine: Shared,
    index: usize,
}

impl Queue {
    fn push(&self, operation: Operation) {
        let mut machine = lock(&self.machine);
        machine.queues[self.index].push_back(operation);
    }
}

impl interface::Queue for Queue {
    fn handle(&self) -> Handle {
        Handle(std::ptr::from_ref(self).cast_mut().cast())
    }

    unsafe fn enqueue(
        &self,
        command: Command<'_>,
        timed: bool,
    ) -> Result<Option<Box<dyn interface::Event>>> {
        self.push(match command {
            Command::Transfer(transfer) => Operation::Transfer(transfer),
            Command::Launch(kernel) => downcast::<Kernel>(kernel)?.operation(),
        });
        // SAFETY: the caller's duty.
        timed.then(|| unsafe { self.signal() }).transpose()
    }

    fn copies_directly(&self, _: MemoryKind) -> bool {
        false
    }

    unsafe fn copy_blocking(&self, _: Address, _: Address, _: usize) -> Result<()> {
        not_simulated()
    }

    unsafe fn signal(&self) -> Result<Box<dyn interface::Event>> {
        let id = unique_id();
        let mut machine = lock(&self.machine);
        machine.unsignalled.insert(id);
        machine.events_created += 1;
        machine.live_events += 1;
        machine.queues[self.index].push_back(Operation::Signal(id));
        Ok(Box::new(Event {
            machine: self.machine.clone(),
            queue: self.index,
            id,
        }))
    }

    unsafe fn wait(&self, event: &dyn interface::Event) -> Result<()> {
        self.push(Operation::Wait(downcast::<Event>(event)?.id));
        Ok(())
    }

    unsafe fn record(
        &self,
        _commands: &[Command<'_>],
    ) -> Result<Option<Box<dyn interface::Graph>>> {
        Ok(None)
    }

    unsafe fn replay(
        &self,
        _graph: &dyn interface::Graph,
        _commands: &mut dyn Iterator<Item = Command<'_>>,
    ) -> Result<bool> {
        not_simulated()
    }

    fn finish(&self) -> Result<()> {
        lock(&self.machine).run(self.index, |machine| machine.queues[self.index].is_empty())
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let mut machine = lock(&self.machine);
        if !machine.queues[self.index].is_empty() {
            machine
                .violations
                .push("a queue was dropped with work".to_owned());
        }
    }
}

struct Event {
    machine: Shared,
    queue: usize,
    id: u64,
}

impl interface::Event for Event {
    fn handle(&self) -> Handle {
        Handle(std::ptr::from_ref(self).cast_mut().cast())
    }

    fn is_complete(&self) -> Result<bool> {
        let mut machine = lock(&self.machine);
        machine.check_waits()?;
        machine.queries += 1;
        if !machine.stalled {
            machine.step_any();
        }
        Ok(!machine.unsignalled.contains(&self.id))
    }

    fn wait(&self) -> Result<()> {
        let this = Some(self.handle().0.addr());
        let blocks = |machine: &Machine| machine.stalled || machine.endless == this;
        while blocks(&lock(&self.machine)) {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        lock(&self.machine).run(self.queue, |machine| {
            !machine.unsignalled.contains(&self.id)
        })
    }

    fn timestamps(&self) -> Result<Timestamps> {
        not_simulated()
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        let mut machine = lock(&self.machine);
        machine.live_events -= 1;
        // Only the front of each queue is searched, which keeps a million events quick.
        let waited_for =
            |operation: &Operation| matches!(operation, Operation::Wait(id) if *id == self.id);
        let awaited = machine
            .queues
            .iter()
            .any(|queue| queue.iter().take(64).any(waited_for));
        if machine.unsignalled.remove(&self.id) || awaited {
            machine
                .violations
                .push("an event in flight was dropped".to_owned());
        }
    }
}

const BINARY: &[u8] = b"the fake backend's binary";

struct Program(Shared);

impl interface::Program for Program {
    fn handle(&self) -> Handle {
        Handle(std::ptr::from_ref(self).cast_mut().cast())
    }

    fn kernel_names(&self) -> Result<Vec<String>> {
        Ok(vec!["mix_bytes".to_owned()])
    }

    fn kernel(&self, _name: &str) -> Result<Box<dyn interface::Kernel>> {
        Ok(Box::new(Kernel {
            machine: self.0.clone(),
            id: unique_id(),
            arguments: Arguments::default(),
        }))
    }

    fn binary(&self) -> Result<Vec<u8>> {
        Ok(BINARY.to_vec())
    }

    fn checks_arguments(&self) -> bool {
        true
    }

    fn build_log(&self) -> String {
        String::new()
    }
}

struct Kernel {
    machine: Shared,
    id: u64,
    arguments: Arguments,
}

impl Kernel {
    fn operation(&self) -> Operation {
        use Argument::{Memory, Value};
        let number = |bytes| bytemuck::pod_read_unaligned::<u64>(bytes) as usize;
        let [
            Memory(src),
            Value(src_offset),
            Memory(dst),
            Value(dst_offset),
            Value(len),
            Value(&[key]),
        ] = self.arguments.iter().collect::<Vec<_>>()[..]
        else {
            panic!("these are not the kernel's arguments: {:?}", self.arguments);
        };
        let (src, dst) = (src.add(number(src_offset)), dst.add(number(dst_offset)));
        Operation::Mix {
            kernel: self.id,
            src,
            dst,
            len: number(len),
            key,
        }
    }
}

impl interface::Kernel for Kernel {
    fn signature(&self) -> Result<Signature> {
        Ok(Signature {
            footprint: interface::Footprint::default(),
            parameters: vec![Parameter::Unknown; 6],
            max_group_size: 64,
            required_group: None,
        })
    }

    unsafe fn bind(&mut self, arguments: &Arguments, _shape: Shape) -> Result<()> {
        self.arguments = arguments.clone();
        Ok(())
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        let launches = |operation: &Operation| matches!(operation, Operation::Mix { kernel, .. } if *kernel == self.id);
        lock(&self.machine).forbid("a kernel", launches);
    }
}
