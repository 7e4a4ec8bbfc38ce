//! The backend for `ort`, through `ort`'s own API, on the current device.

mod models;

use std::fmt::Debug;
use std::sync::LazyLock;

use ort::environment::Environment;
use ort::ep::{CPU, ExecutionProvider};
use ort::memory::{AllocationDevice, Allocator, AllocatorType, MemoryInfo, MemoryType};
use ort::session::builder::{
    GqaValueLayout, GraphOptimizationLevel, PrepackedWeights, SessionBuilder,
};
use ort::session::{OutputSelector, RunOptions, Session};
use ort::value::{DynValue, PrimitiveTensorElementType, Tensor, TensorRef};
use ort::{ErrorCode, inputs};
use xpu_onnx::{DataType, Options, bf16, f16};

/// Each test starts with this, since it sets the backend.
fn builder() -> SessionBuilder {
    static ENVIRONMENT: LazyLock<Environment> = LazyLock::new(|| {
        assert!(ort::set_api(xpu_onnx::ort::api()));
        ort::init().build().unwrap()
    });
    Session::builder(&ENVIRONMENT).unwrap()
}

fn sum_and_square() -> Session {
    (builder().commit_from_memory(&models::sum_and_square())).unwrap()
}

fn rows(elements: &[f32]) -> Tensor<f32> {
    Tensor::from_array(([elements.len() / 2, 2], elements.to_vec())).unwrap()
}

fn zeros(shape: [usize; 2]) -> Tensor<f32> {
    Tensor::new(&Allocator::default(), shape).unwrap()
}

fn floats(value: &DynValue) -> &[f32] {
    value.try_extract_tensor().unwrap().1
}

#[track_caller]
fn assert_refused<T, R>(result: Result<T, ort::Error<R>>, code: ErrorCode, words: &str) {
    let Err(error) = result else {
        panic!("expected an error with {words:?}");
    };
    assert!(error.message().contains(words), "{}", error.message());
    assert_eq!(error.code(), code, "{}", error.message());
}

#[track_caller]
fn assert_lacks<T, R>(result: Result<T, ort::Error<R>>, words: &str) {
    assert_refused(result, ErrorCode::NotImplemented, words);
}

#[test]
fn a_session_describes_its_model() {
    let session = sum_and_square();
    let ports = session.inputs().iter().chain(session.outputs());
    let ports: Vec<_> = (ports.map(|port| format!("{} {}", port.name(), port.dtype()))).collect();
    let expected = ["x", "sum", "square"].map(|name| format!("{name} Tensor<f32>(batch, 2)"));
    assert_eq!(ports, expected);
    let metadata = session.metadata().unwrap();
    assert_eq!(metadata.custom_keys().unwrap(), ["licence"]);
    assert_eq!(metadata.custom("licence").as_deref(), Some("MIT"));
    assert_eq!(metadata.custom("author"), None);
    assert!(ort::info().starts_with("xpu-onnx "));
}

#[test]
fn a_tuned_session_from_a_file_runs_owned_and_borrowed_tensors_of_any_batch() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("modèle.onnx");
    std::fs::write(&path, models::sum_and_square()).unwrap();
    let tuned = || -> ort::Result<Session> {
        builder()
            .with_execution_providers([CPU::default().build().error_on_failure()])?
            .with_optimization_level(GraphOptimizationLevel::Level3)?
            .with_intra_threads(4)?
            .with_intra_op_spinning(false)?
            .with_prepacked_weights(&PrepackedWeights::new())?
            .commit_from_file(&path)
    };
    let mut session = tuned().unwrap();
    assert!(CPU::is_available().unwrap());

    let sum = (session.run(inputs![rows(&[1.0, 2.0])]).unwrap()).remove("sum");
    let elements = [1f32, 2.0, 3.0, 4.0];
    let borrowed = TensorRef::from_array_view(([2, 2], &elements[..])).unwrap();
    let outputs = session.run(inputs!["x" => borrowed]).unwrap();
    assert_eq!(outputs["square"].shape()[..], [2, 2]);
    assert_eq!(floats(&outputs["square"]), [1.0, 4.0, 9.0, 16.0]);
    drop(outputs);

    let empty = session.run(inputs![zeros([0, 2])]).unwrap();
    assert_eq!(empty["sum"].shape()[..], [0, 2]);
    assert!(floats(&empty["sum"]).is_empty());
    drop(empty);
    drop(session);
    assert_eq!(floats(&sum.unwrap()), [11.0, 22.0]);
}

#[test]
fn every_element_type_goes_through_a_model() {
    fn transpose<T: PrimitiveTensorElementType + Copy + Debug + PartialEq + 'static>(a: T, b: T) {
        let code = ort::sys::ONNXTensorElementDataType::from(T::into_tensor_element_type());
        let model = models::unary("Transpose", code as i64);
        let mut session = builder().commit_from_memory(&model).unwrap();
        let declared = session.inputs()[0].dtype().tensor_type();
        assert_eq!(declared, Some(T::into_tensor_element_type()));
        let x = Tensor::from_array(([2, 3], vec![a, a, a, b, b, b])).unwrap();
        let outputs = session.run(inputs![x]).unwrap();
        let (shape, y) = outputs[0].try_extract_tensor::<T>().unwrap();
        assert_eq!((&shape[..], y), (&[3, 2][..], &[a, b, a, b, a, b][..]));
    }
    transpose(1.5f32, -2.0);
    transpose(f16::ONE, f16::MIN);
    transpose(bf16::ONE, bf16::MIN);
    transpose(1, i8::MIN);
    transpose(1, i32::MIN);
    transpose(1, i64::MIN);
    transpose(1, u8::MAX);
    transpose(1, u32::MAX);
    transpose(true, false);
}

#[test]
fn a_bool_output_holds_only_zeros_and_ones() {
    let mut session = (builder().commit_from_memory(&models::flags(&[0, 1, 7]))).unwrap();
    let outputs = session.run(Vec::<(&str, DynValue)>::new()).unwrap();
    let (_, flags) = outputs[0].try_extract_tensor::<bool>().unwrap();
    // SAFETY: they are three initialised bytes.
    let bytes = unsafe { flags.as_ptr().cast::<[u8; 3]>().read() };
    assert_eq!(bytes, [0, 1, 1]);
}

#[test]
fn a_run_gives_the_selected_outputs_in_the_tensors_given_for_them() {
    let mut session = sum_and_square();
    let square = zeros([1, 2]);
    let address = square.extract_tensor().1.as_ptr();
    let selector = OutputSelector::no_default().with("square");
    let options = (RunOptions::new().unwrap()).with_outputs(selector.preallocate("square", square));
    let outputs = (session.run_with_options(inputs![rows(&[3.0, 4.0])], &options)).unwrap();
    assert_eq!(outputs.len(), 1);
    assert_eq!(floats(&outputs["square"]), [9.0, 16.0]);
    assert_eq!(floats(&outputs["square"]).as_ptr(), address);
    drop(outputs);

    let result = session.run_with_options(inputs![zeros([3, 2])], &options);
    let words = "is f32[3, 2], but the tensor given for it is f32[1, 2]";
    assert_refused(result, ErrorCode::InvalidArgument, words);
    let options = (RunOptions::new().unwrap()).with_outputs(OutputSelector::default().with("cube"));
    let result = session.run_with_options(inputs![zeros([1, 2])], &options);
    assert_refused(result, ErrorCode::InvalidArgument, "no output \"cube\"");
}

#[test]
fn run_options_terminate_runs_and_remember_their_settings() {
    let mut session = sum_and_square();
    let mut options = RunOptions::new().unwrap().with_tag("first").unwrap();
    options.set("key", "value").unwrap();
    options.set_log_verbosity(3).unwrap();
    assert_eq!(options.tag().unwrap(), "first");
    assert_eq!(options.get("key").as_deref(), Some("value"));
    assert_eq!(options.log_verbosity().unwrap(), 3);

    options.terminate().unwrap();
    let result = session.run_with_options(inputs![zeros([1, 2])], &options);
    assert_refused(result, ErrorCode::GenericFailure, "terminated");
    options.unterminate().unwrap();
    let outputs = (session.run_with_options(inputs![zeros([1, 2])], &options)).unwrap();
    assert_eq!(floats(&outputs["sum"]), [10.0, 20.0]);
}

#[test]
fn a_binding_keeps_its_outputs_in_order_when_they_are_bound_again() {
    let mut session = sum_and_square();
    let mut binding = session.create_binding().unwrap();
    let host = MemoryInfo::default();
    binding.bind_input("x", &rows(&[1.0, 2.0])).unwrap();
    binding.bind_output("square", zeros([1, 2])).unwrap();
    binding.bind_output_to_device("sum", &host).unwrap();
    let mut outputs = session.run_binding(&binding).unwrap();
    assert_eq!(floats(&outputs["square"]), [1.0, 4.0]);
    let first_sum = outputs.remove("sum").unwrap();
    drop(outputs);

    (binding.bind_input("x", &rows(&[3.0, 4.0, 5.0, 6.0]))).unwrap();
    binding.bind_output_to_device("square", &host).unwrap();
    let outputs = session.run_binding(&binding).unwrap();
    assert_eq!(floats(&outputs["square"]), [9.0, 16.0, 25.0, 36.0]);
    assert_eq!(floats(&outputs["sum"]), [13.0, 24.0, 15.0, 26.0]);
    assert_eq!(floats(&first_sum), [11.0, 22.0]);
    drop(outputs);

    binding.clear_inputs();
    let result = session.run_binding(&binding);
    assert_refused(result, ErrorCode::InvalidArgument, "is missing");
}

#[test]
fn tensors_are_indexed_cloned_and_copied() {
    builder();
    let mut tensor = zeros([2, 2]);
    tensor[[1, 0]] = 5.0;
    let mut clone = tensor.clone();
    tensor[[0, 1]] = 6.0;
    assert_eq!(clone.extract_tensor().1, [0.0, 0.0, 5.0, 0.0]);
    tensor.copy_into(&mut clone).unwrap();
    assert_eq!(clone.extract_tensor().1, [0.0, 6.0, 5.0, 0.0]);
    let scalar = Tensor::from_array(((), vec![7i64])).unwrap();
    assert_eq!(scalar.clone().extract_tensor().1, [7]);
    let borrowed = TensorRef::from_array_view(([2], &[8u8, 9][..])).unwrap();
    assert_eq!(Tensor::clone(&borrowed).extract_tensor().1, [8, 9]);
}

#[test]
#[should_panic(expected = "[0, 2] is no index of f32[2, 2]")]
fn an_index_past_an_axis_is_refused() {
    builder();
    zeros([2, 2])[[0, 2]] = 1.0;
}

#[test]
fn a_dimension_override_fixes_the_dimension() {
    let fixed = builder().with_dimension_override("batch", 2).unwrap();
    let fixed = fixed
        .with_dimension_override("of another model", 5)
        .unwrap();
    let mut session = (fixed.clone().commit_from_memory(&models::sum_and_square())).unwrap();
    assert_eq!(session.inputs()[0].dtype().to_string(), "Tensor<f32>(2, 2)");
    assert!(session.run(inputs![zeros([2, 2])]).is_ok());
    let result = session.run(inputs![zeros([1, 2])]);
    assert_refused(result, ErrorCode::InvalidArgument, "must be 2");
    let result = fixed.with_dimension_override("batch", -1);
    assert_refused(result, ErrorCode::InvalidArgument, "cannot be -1");
}

#[test]
fn options_reach_only_the_sessions_committed_within_them() {
    let commit = || builder().commit_from_memory(&models::product()).unwrap();
    let corner = |mut session: Session| {
        let outputs = (session.run(inputs![rows(&[257.0, 0.0, 0.0, 0.0])])).unwrap();
        floats(&outputs[0])[0]
    };
    // `Bf16` rounds 257 to 256.
    let options = Options::new().float_type(DataType::Bf16);
    assert_eq!(
        corner(xpu_onnx::ort::with_options(options, commit)),
        256.0 * 256.0
    );
    assert_eq!(corner(commit()), 257.0 * 257.0);
}

#[test]
fn bad_models_and_tensors_are_refused_with_their_causes() {
    let result = builder().commit_from_memory(b"not a model");
    assert_refused(result, ErrorCode::InvalidGraph, "ONNX");
    let unknown = models::unary("Frob\0nicate", models::FLOAT);
    assert_lacks(builder().commit_from_memory(&unknown), "nicate");

    let mut session = sum_and_square();
    let integers = Tensor::from_array(([1, 2], vec![1i64, 2])).unwrap();
    let result = session.run(inputs![integers]);
    assert_refused(result, ErrorCode::InvalidArgument, "the model takes f32");
    let result = session.run(inputs!["z" => zeros([1, 2])]);
    assert_refused(result, ErrorCode::InvalidArgument, "no input \"z\"");
    for shape in [[-1, 2], [i64::MAX, 2]] {
        let result = Tensor::<f32>::new(&Allocator::default(), shape);
        assert_refused(result, ErrorCode::InvalidArgument, "cannot have shape");
    }
}

#[test]
fn what_is_not_implemented_says_so() {
    assert_lacks(
        builder().commit_from_memory(b"\x14\0\0\0ORTM"),
        ".ort format",
    );
    assert_lacks(builder().with_profiling("profile"), "profiler");
    assert_lacks(builder().with_optimized_model_path("out.onnx"), "saving");
    assert_lacks(
        builder().with_gqa_value_layout(GqaValueLayout::BNHS),
        "BNHS",
    );
    let bias = zeros([1, 2]).into_dyn();
    assert_lacks(builder().with_initializer("bias", bias), "initializers");
    assert_lacks(Tensor::from_array(([1], vec![1f64])), "double");
    assert_lacks(Tensor::from_string_array(([1], &["a"][..])), "string");
    let cuda = MemoryInfo::new(
        AllocationDevice::CUDA,
        0,
        AllocatorType::Device,
        MemoryType::Default,
    );
    assert_lacks(cuda, "Cuda");
}
