//! The routes by which OpenCL C becomes a module. Level Zero's specification has none.

use std::sync::{Arc, OnceLock};

use xpu_sys::level_zero::{
    ZE_MODULE_FORMAT_IL_SPIRV, ZE_MODULE_FORMAT_NATIVE, ZE_MODULE_FORMAT_OCLC,
    ZE_RESULT_ERROR_MODULE_BUILD_FAILURE,
};

use super::context::Scope;
use super::module::Module;
use super::{ocloc, twin};
use crate::backend::command::{Offsets, Source};
use crate::backend::interface;
use crate::error::{Error, ErrorKind, Result};
use crate::kinds::DeviceType;
use crate::sync::TryOnce;

/// Fails as [`ErrorKind::Unsupported`] if it is not to be had, whatever the source.
type Route = fn(&Compiler, &Scope, &str, &str, Offsets) -> Result<Module>;

const ROUTES: [(&str, Route); 3] = [
    ("the driver", Compiler::by_driver),
    ("OpenCL", Compiler::by_twin),
    ("ocloc", |_, scope, source, options, offsets| {
        by_ocloc(scope, source, options, offsets)
    }),
];

#[derive(Default)]
pub(super) struct Compiler {
    driver_refusal: OnceLock<Error>,
    twin: TryOnce<Arc<dyn interface::Device>>,
}

impl Compiler {
    pub(super) fn compile(
        &self,
        scope: &Scope,
        source: &str,
        options: &str,
        offsets: Offsets,
    ) -> Result<Module> {
        let mut reasons = String::new();
        for (route, compile) in ROUTES {
            match compile(self, scope, source, options, offsets) {
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    reasons += &format!("\n  {route}: {error}");
                }
                outcome => {
                    tracing::debug!(route, "compiled OpenCL C for Level Zero");
                    return outcome;
                }
            }
        }
        Err(Error::unsupported(format!(
            "nothing here compiles OpenCL C for Level Zero. Install the front end of Intel's \
             compiler (libigdfcl2), which comes with its OpenCL driver (intel-opencl-icd) and its \
             offline compiler (intel-ocloc), or load SPIR-V.{reasons}"
        )))
    }

    fn by_driver(
        &self,
        scope: &Scope,
        source: &str,
        options: &str,
        offsets: Offsets,
    ) -> Result<Module> {
        if let Some(refusal) = self.driver_refusal.get() {
            return Err(refusal.clone());
        }
        let source = terminated(source);
        Module::create(scope, ZE_MODULE_FORMAT_OCLC, &source, options, offsets, &[]).map_err(
            |error| {
                if error.kind() == ErrorKind::Unsupported {
                    let refusal = || error.context("it does not take source");
                    self.driver_refusal.get_or_init(refusal).clone()
                } else if error.status() == ZE_RESULT_ERROR_MODULE_BUILD_FAILURE.name()
                    && error.build_log().is_none()
                {
                    // A compiler that has seen the source says what is wrong with it.
                    let error = error.context("it gave no log, as when its front end is missing");
                    error.with_kind(ErrorKind::Unsupported)
                } else {
                    error
                }
            },
        )
    }

    fn by_twin(
        &self,
        scope: &Scope,
        source: &str,
        options: &str,
        offsets: Offsets,
    ) -> Result<Module> {
        let twin = twin::find(&scope.hardware.identity)
            .ok_or_else(|| Error::unsupported("no device has this one's UUID"))?;
        let device = self
            .twin
            .get_or_try(|| twin.open(twin.create_context(&[twin.identity().handle])?))
            .map_err(|error| error.with_kind(ErrorKind::Unsupported))?;
        // OpenCL may count less memory than Level Zero does, and then not ask for this itself.
        let mut options = options.to_owned();
        let is_intels = twin.identity().device_type == DeviceType::Gpu
            && twin.properties().platform.starts_with("Intel(R)");
        if scope.hardware.must_ask_for(offsets) && is_intels {
            options += " -cl-intel-greater-than-4GB-buffer-required";
        }
        let program = device.build(Source::OpenClC(source), &options, offsets)?;
        match Module::create(
            scope,
            ZE_MODULE_FORMAT_NATIVE,
            &program.binary()?,
            "",
            offsets,
            &[],
        ) {
            Ok(module) => Ok(after_log(&program.build_log(), module)),
            // The two drivers are of different versions.
            Err(error) if error.kind() == ErrorKind::Build => Err(error
                .with_kind(ErrorKind::Unsupported)
                .context("its binary does not load")),
            Err(error) => Err(error),
        }
    }
}

fn by_ocloc(scope: &Scope, source: &str, options: &str, offsets: Offsets) -> Result<Module> {
    let output = ocloc::compile(&scope.hardware, &terminated(source), options)?;
    let module = Module::create(
        scope,
        ZE_MODULE_FORMAT_IL_SPIRV,
        &output.spirv,
        options,
        offsets,
        &[],
    )?;
    Ok(after_log(&output.log, module))
}

fn terminated(source: &str) -> Vec<u8> {
    [source.as_bytes(), b"\0"].concat()
}

fn after_log(log: &str, mut module: Module) -> Module {
    module.log.insert_str(0, log);
    module
}
