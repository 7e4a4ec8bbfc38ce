//! Runs ONNX models.
