//! Sessions: compiled models, and what they tell of their ports.

use std::ffi::{OsString, c_char, c_void};
use std::iter;
use std::path::Path;
use std::sync::Arc;

use ort::sys::{OrtApi, OrtMemoryInfo, OrtModelMetadata, OrtSession, OrtTypeInfo, os_char};

use super::allocator::Allocator;
use super::boundary::{FromC, Object, Out, Unused, array, entry, fill, non_null, release};
use super::copier;
use super::memory_info::{ELSEWHERE, HOST};
use super::metadata::Metadata;
use super::session_options::{SessionOptions, chosen_options};
use super::status::{Result, Status};
use super::type_info::{TensorInfo, TypeInfo};
use crate::{Compiled, Device, Dimension, Error, Model, Port};

pub(super) struct Session {
    /// `None` for the session that `ort` [copies](copier) tensors with, which needs no device.
    pub(super) compiled: Option<Compiled>,
    inputs: Ports,
    outputs: Ports,
    metadata: Metadata,
}

impl Object for Session {
    type Handle = OrtSession;
}

type Ports = Vec<(String, TensorInfo)>;
type Settings<'a> = Option<&'a SessionOptions>;
type OutSession = Out<*mut OrtSession>;

impl Session {
    fn new(model: &Model, settings: Settings<'_>) -> Result<Self> {
        let mut sizes = settings.map(SessionOptions::sizes).unwrap_or_default();
        // ONNX Runtime ignores the other names, so clients use one builder for several models.
        sizes.retain(|name, _| {
            let named = Dimension::Named(name.clone());
            (model.inputs().iter().filter_map(Port::shape)).any(|shape| shape.contains(&named))
        });
        let options = (sizes.iter()).fold(chosen_options(), |options, (name, &size)| {
            options.dim(name, size)
        });
        let describe = |ports: &[Port]| -> Result<Ports> {
            let describe =
                |port: &Port| Ok((port.name().into(), TensorInfo::of_port(port, &sizes)?));
            ports.iter().map(describe).collect()
        };
        let device = Device::current().map_err(Error::from)?;
        Ok(Self {
            inputs: describe(model.inputs())?,
            outputs: describe(model.outputs())?,
            metadata: Metadata(Arc::new(
                (model.metadata())
                    .map(|(key, value)| (key.into(), value.into()))
                    .collect(),
            )),
            compiled: Some(model.compile_with(&device, &options)?),
        })
    }

    fn from_file(ModelPath(path): ModelPath, settings: Settings<'_>) -> Result<Self> {
        let model = Model::load(&path).map_err(|error| {
            let is_ort = Path::new(&path).extension() == Some("ort".as_ref());
            if is_ort {
                no_ort_format()
            } else {
                error.into()
            }
        })?;
        Self::new(&model, settings)
    }

    fn from_memory(bytes: &[u8], settings: Settings<'_>) -> Result<Self> {
        if copier::is_copier(bytes) {
            return Ok(Self {
                compiled: None,
                inputs: vec![(copier::INPUT.into(), TensorInfo::ANY)],
                outputs: vec![(copier::OUTPUT.into(), TensorInfo::ANY)],
                metadata: Metadata::default(),
            });
        }
        // The caller may free its bytes, and a later run may still need a weight.
        let model = Model::from_bytes(bytes.to_vec()).map_err(|error| {
            let is_ort = bytes.get(4..8) == Some(b"ORTM");
            if is_ort {
                no_ort_format()
            } else {
                error.into()
            }
        })?;
        Self::new(&model, settings)
    }
}

fn no_ort_format() -> Status {
    Status::not_implemented("the .ort format; give it the .onnx file")
}

struct ModelPath(OsString);

impl FromC<*const os_char> for ModelPath {
    unsafe fn from_c(raw: *const os_char) -> Result<Self> {
        let start = non_null(raw)?;
        // SAFETY: a path ends in a NUL, and nothing after that is read.
        let units = unsafe {
            array(
                raw,
                (0..).take_while(|&at| start.add(at).read() != 0).count(),
            )
        }?;
        #[cfg(unix)]
        let path = std::os::unix::ffi::OsStringExt::from_vec(bytemuck::cast_slice(units).into());
        #[cfg(windows)]
        let path = std::os::windows::ffi::OsStringExt::from_wide(units);
        Ok(Self(path))
    }
}

fn port(ports: &Ports, index: usize) -> Result<&(String, TensorInfo)> {
    let count = ports.len();
    (ports.get(index))
        .ok_or_else(|| Status::invalid(format!("there is no port {index} among {count}")))
}

pub(super) fn install(api: &mut OrtApi) {
    install_constructors(api);
    api.ReleaseSession = release::<Session>;
    api.SessionGetModelMetadata =
        entry!(|session: &'call Session, out: Out<*mut OrtModelMetadata>| {
            out.set(session.metadata.clone().into_handle())
        });
    // An input that has an initializer counts as a constant.
    api.SessionGetOverridableInitializerCount =
        entry!(|_session: Unused, out: Out<usize>| out.set(0));

    macro_rules! install_ports {
        ($ports:ident: $count:ident, $name:ident, $type_info:ident, $memory_info:ident) => {
            api.$count =
                entry!(|session: &'call Session, out: Out<usize>| out.set(session.$ports.len()));
            api.$name = entry!(|session: &'call Session,
                                index: usize,
                                allocator: Allocator,
                                out: Out<*mut c_char>| {
                out.set(allocator.string(&port(&session.$ports, index)?.0)?)
            });
            api.$type_info = entry!(|session: &'call Session,
                                     index: usize,
                                     out: Out<*mut OrtTypeInfo>| {
                out.set(TypeInfo(port(&session.$ports, index)?.1.clone()).into_handle())
            });
            api.$memory_info = entry!(|session: &'call Session,
                                       out: *mut *const OrtMemoryInfo,
                                       len: usize| {
                let memory = session.compiled.as_ref().map_or(&ELSEWHERE, |_| &HOST);
                // SAFETY: the caller has room for `len` handles.
                unsafe { fill(out, len, iter::repeat(memory.as_handle())) }
            });
        };
    }
    install_ports!(inputs: SessionGetInputCount, SessionGetInputName, SessionGetInputTypeInfo,
        SessionGetMemoryInfoForInputs);
    install_ports!(outputs: SessionGetOutputCount, SessionGetOutputName, SessionGetOutputTypeInfo,
        SessionGetMemoryInfoForOutputs);
}

fn install_constructors(api: &mut OrtApi) {
    api.CreateSession = entry!(|_environment: Unused,
                                path: ModelPath,
                                settings: Settings<'call>,
                                out: OutSession| {
        out.set(Session::from_file(path, settings)?.into_handle())
    });
    api.CreateSessionWithPrepackedWeightsContainer =
        entry!(|_environment: Unused,
                path: ModelPath,
                settings: Settings<'call>,
                _weights: Unused,
                out: OutSession| {
            out.set(Session::from_file(path, settings)?.into_handle())
        });
    api.CreateSessionFromArray = entry!(|_environment: Unused,
                                         start: *const c_void,
                                         len: usize,
                                         settings: Settings<'call>,
                                         out: OutSession| {
        // SAFETY: the caller gives `len` bytes.
        let bytes = unsafe { array(start.cast(), len) }?;
        out.set(Session::from_memory(bytes, settings)?.into_handle())
    });
    api.CreateSessionFromArrayWithPrepackedWeightsContainer =
        entry!(|_environment: Unused,
                start: *const c_void,
                len: usize,
                settings: Settings<'call>,
                _weights: Unused,
                out: OutSession| {
            // SAFETY: the caller gives `len` bytes.
            let bytes = unsafe { array(start.cast(), len) }?;
            out.set(Session::from_memory(bytes, settings)?.into_handle())
        });
}
