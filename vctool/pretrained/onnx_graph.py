"""Building a network as an ONNX graph for onnxruntime."""

from pathlib import Path
from typing import Any

import numpy as np

from vctool.arrays import Array

# Seven bits of range: with more, the 8-bit products of processors without VNNI overflow.
MAX_QUANTISED_WEIGHT = 63


def create_session(model: Path | bytes) -> Any:
    """Return a single-threaded onnxruntime session for an ONNX file, or for its content."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_mem_pattern = False
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


class Graph:
    """A graph over named `weights`. Each `add_` method returns the name of its output."""

    def __init__(self, weights: dict[str, Array], *, eight_bit: bool) -> None:
        self.weights = weights
        self.eight_bit = eight_bit
        self._lines: list[str] = []
        self._constants: dict[str, Array] = {}

    def add_node(self, operator: str, *inputs: str | Array) -> str:
        """Add `operator`, in ONNX's text form. Each input is a value's name or a constant."""
        names = []
        for value in inputs:
            names.append(value if isinstance(value, str) else f"constant{len(self._constants)}")
            if not isinstance(value, str):
                self._constants[names[-1]] = np.ascontiguousarray(value)
        self._lines.append(f"value{len(self._lines)} = {operator}({', '.join(names)})")
        return f"value{len(self._lines) - 1}"

    def add_dense(self, input_name: str, name: str) -> str:
        """Add the linear layer `name`. With `eight_bit`, its weights are quantised per output channel."""
        weight = self.weights[f"{name}.weight"]
        bias = self.weights.get(f"{name}.bias", np.zeros(len(weight), np.float32))
        if not self.eight_bit:
            return self.add_node("Add", self.add_node("MatMul", input_name, weight.T), bias)
        scales = np.abs(weight).max(axis=1) / np.float32(MAX_QUANTISED_WEIGHT) + np.float32(1e-12)
        quantised = (weight / scales[:, None]).round().astype(np.int8).T
        zero_points = np.zeros(len(scales), np.int8)
        return self.add_node("com.microsoft.DynamicQuantizeMatMul", input_name, quantised, scales, zero_points, bias)

    def add_layer(self, operator: str, input_name: str, name: str) -> str:
        """Add `operator` with the weight and bias of the layer `name`."""
        return self.add_node(operator, input_name, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def create_session(self, inputs: str, outputs: list[str]) -> Any:
        """Return a single-threaded session for the 3-D float `outputs`. `inputs` is in ONNX's text form."""
        import onnx.parser

        output_types = ", ".join(f"float[?,?,?] {name}" for name in outputs)
        body = "\n".join(self._lines)
        model = onnx.parser.parse_model(
            '<ir_version: 9, opset_import: ["": 20, "com.microsoft": 1]> '
            f"graph ({inputs}) => ({output_types}) {{{body}}}"
        )
        model.graph.initializer.extend(onnx.numpy_helper.from_array(*item[::-1]) for item in self._constants.items())
        return create_session(model.SerializeToString())
