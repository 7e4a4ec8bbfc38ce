"""Writes the node tests of the `onnx` package as folders that `xpu-onnx test` reads.

    cases.py FOLDER

It leaves out those with a training, a random or an optional operator, and those with a port that
is not a plain tensor of one of TYPES.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

TYPES = {
    TensorProto.FLOAT,
    TensorProto.FLOAT16,
    TensorProto.BFLOAT16,
    TensorProto.INT32,
    TensorProto.INT64,
    TensorProto.INT8,
    TensorProto.UINT8,
    TensorProto.BOOL,
}


def is_wanted(name: str, model: onnx.ModelProto) -> bool:
    ports = [*model.graph.input, *model.graph.output]
    return (
        all(port.type.tensor_type.elem_type in TYPES for port in ports)
        and "training" not in name
        and not name.startswith("test_optional")
        and not any(
            "training" in node.domain
            or node.op_type.startswith(("Random", "Bernoulli", "Multinomial"))
            for node in model.graph.node
        )
    )


def main() -> None:
    # Some cases overflow or divide by zero on purpose.
    warnings.simplefilter("ignore")
    for case in load_model_tests(kind="node"):
        if case.model is None or not is_wanted(case.name, case.model):
            continue
        folder = Path(sys.argv[1], case.name)
        for number, data_set in enumerate(case.data_sets or []):
            files = folder / f"test_data_set_{number}"
            files.mkdir(parents=True, exist_ok=True)
            for role, values in zip(["input", "output"], data_set, strict=True):
                for position, value in enumerate(values):
                    if not isinstance(value, TensorProto):
                        value = numpy_helper.from_array(np.asarray(value))
                    onnx.save_tensor(value, files / f"{role}_{position}.pb")
        onnx.save(case.model, folder / "model.onnx")


if __name__ == "__main__":
    main()
