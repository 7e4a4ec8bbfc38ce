//! An in-order OpenCL queue.

use std::ptr::{null, null_mut};
use std::sync::Arc;

use xpu_sys::opencl::{self as sys, command_queue as cl};

use super::context::Scope;
use super::event::Event;
use super::graph::Graph;
use super::info;
use super::kernel::Kernel;
use super::objects::QueueObject;
use super::status::Outcome;
use super::transfer::{Mover, Target};
use crate::backend::command::{Address, Handle};
use crate::backend::interface::{self, Command, downcast};
use crate::error::{Error, Result};
use crate::kinds::{MemoryKind, Priority};

pub(super) struct Queue {
    object: QueueObject,
    mover: Arc<Mover>,
    scope: Scope,
}

impl Queue {
    pub(super) fn new(scope: Scope, mover: Arc<Mover>, priority: Priority) -> Result<Self> {
        let (context, device, flags) = (
            scope.context(),
            scope.device(),
            cl::CL_QUEUE_PROFILING_ENABLE,
        );
        let queue = if scope.hardware.extensions.contains("cl_khr_priority_hints") {
            let hint = match priority {
                Priority::Low => sys::CL_QUEUE_PRIORITY_LOW_KHR,
                Priority::Normal => sys::CL_QUEUE_PRIORITY_MED_KHR,
                Priority::High => sys::CL_QUEUE_PRIORITY_HIGH_KHR,
            };
            let list = [
                cl::CL_QUEUE_PROPERTIES.into(),
                flags,
                sys::CL_QUEUE_PRIORITY_KHR,
                hint,
                0,
            ];
            // SAFETY: the device is in the context, and the list ends in zero.
            unsafe { cl::create_command_queue_with_properties(context, device, list.as_ptr()) }
        } else {
            // SAFETY: the device is in the context.
            unsafe { cl::create_command_queue(context, device, flags) }
        };
        Ok(Self {
            object: QueueObject(Handle(queue.of("clCreateCommandQueue")?)),
            mover,
            scope,
        })
    }

    /// # Safety
    /// `queue` is a valid `cl_command_queue`.
    pub(super) unsafe fn adopt(scope: Scope, mover: Arc<Mover>, queue: Handle) -> Result<Self> {
        let ask = |name| {
            info::value::<u64>(cl::get_command_queue_data(queue.0, name))
                .of("clGetCommandQueueInfo")
        };
        if ask(cl::CL_QUEUE_DEVICE)? != scope.device().addr() as u64 {
            return Err(Error::invalid("the queue belongs to another device"));
        }
        if ask(cl::CL_QUEUE_CONTEXT)? != scope.context().addr() as u64 {
            return Err(Error::invalid(
                "the queue belongs to another context; adopt that with Device::with_raw_context",
            ));
        }
        if ask(cl::CL_QUEUE_PROPERTIES)? & cl::CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE != 0 {
            return Err(Error::invalid(
                "the queue is out of order, and streams are in order",
            ));
        }
        // SAFETY: the caller's duty.
        unsafe { cl::retain_command_queue(queue.0) }.of("clRetainCommandQueue")?;
        Ok(Self {
            object: QueueObject(queue),
            mover,
            scope,
        })
    }
}

impl interface::Queue for Queue {
    fn handle(&self) -> Handle {
        self.object.0
    }

    unsafe fn enqueue(
        &self,
        command: Command<'_>,
        timed: bool,
    ) -> Result<Option<Box<dyn interface::Event>>> {
        let mut created = null_mut();
        let event = if timed { &raw mut created } else { null_mut() };
        let queue = self.handle().0;
        let _steady = self.scope.hardware.workarounds.using_buffers();
        // SAFETY: the caller's duty.
        unsafe {
            match command {
                Command::Transfer(transfer) => {
                    self.mover.enqueue(Target { queue, event }, transfer)
                }
                Command::Launch(kernel) => downcast::<Kernel>(kernel)?.enqueue(queue, event),
            }
        }?;
        Ok(timed.then(|| Box::new(Event::new(created)) as _))
    }

    /// Across a bus, drivers stage pageable memory more slowly than we do.
    fn copies_directly(&self, kind: MemoryKind) -> bool {
        self.scope.hardware.identity.integrated == Some(true) || kind.is_host_accessible()
    }

    unsafe fn copy_blocking(&self, src: Address, dst: Address, bytes: usize) -> Result<()> {
        let to = Target {
            queue: self.handle().0,
            event: null_mut(),
        };
        let _steady = self.scope.hardware.workarounds.using_buffers();
        // SAFETY: the caller's duty; the driver is done with the host's memory on return.
        unsafe { self.mover.copy(to, true, src, dst, bytes) }
    }

    unsafe fn signal(&self) -> Result<Box<dyn interface::Event>> {
        let (api, queue) = (self.scope.hardware.api, self.handle().0);
        let mut event = null_mut();
        // SAFETY: the queue is valid, and `event` is writable.
        unsafe { api.clEnqueueMarkerWithWaitList(queue, 0, null(), &mut event) }
            .of("clEnqueueMarkerWithWaitList")?;
        let event = Event::new(event);
        // SAFETY: the queue is valid.
        unsafe { api.clFlush(queue) }.of("clFlush")?;
        Ok(Box::new(event))
    }

    unsafe fn wait(&self, event: &dyn interface::Event) -> Result<()> {
        let (api, event) = (self.scope.hardware.api, event.handle().0);
        // SAFETY: the event is of this context.
        unsafe { api.clEnqueueBarrierWithWaitList(self.handle().0, 1, &event, null_mut()) }
            .of("clEnqueueBarrierWithWaitList")
    }

    unsafe fn record(&self, commands: &[Command<'_>]) -> Result<Option<Box<dyn interface::Graph>>> {
        // SAFETY: the caller's duty.
        let graph = unsafe { Graph::record(&self.scope, self.handle(), commands) }?;
        Ok(graph.map(|graph| Box::new(graph) as _))
    }

    unsafe fn replay(
        &self,
        graph: &dyn interface::Graph,
        _commands: &mut dyn Iterator<Item = Command<'_>>,
    ) -> Result<bool> {
        // SAFETY: the caller's duty.
        unsafe { downcast::<Graph>(graph)?.enqueue() }.map(|()| true)
    }

    fn finish(&self) -> Result<()> {
        // SAFETY: the queue is valid, and OpenCL's queues are thread-safe.
        unsafe { self.scope.hardware.api.clFinish(self.handle().0) }.of("clFinish")
    }
}
