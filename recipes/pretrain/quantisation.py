"""8-bit matrix products in an ONNX graph.

Each frame's activations have their own scale, so a stream's output does not depend on how it is divided into blocks.
onnxruntime's DynamicQuantizeMatMul has one scale for a whole block, and its MatMulNBits is slower than float32.
"""

import numpy as np
import onnx
from onnx.helper import make_node, make_opsetid
from onnx.numpy_helper import from_array, to_array

from vctool.pretrained.onnx_graph import MAX_QUANTISED_WEIGHT

MIN_QUANTISED_SIZE = 30_000  # weights; smaller matrices, among them the fixed mel matrices, stay in float32
CONSTANTS = {"last_axis": np.array([-1]), "activation_scale": np.float32(1 / 127), "activation_zero": np.uint8(128)}


def build_quantised_product(source: str, weight: str, result: str) -> list[onnx.NodeProto]:
    """Return the nodes that compute `result` from the float `source` and the 8-bit initializer `weight`."""
    product_inputs = [f"{result}.codes", weight, "activation_scale", f"{weight}.scales", "activation_zero"]
    return [
        make_node("Abs", [source], [f"{result}.magnitudes"]),
        make_node("ReduceMax", [f"{result}.magnitudes", "last_axis"], [f"{result}.peaks"]),
        make_node("Div", [source, f"{result}.peaks"], [f"{result}.scaled"]),
        make_node("QuantizeLinear", [f"{result}.scaled", "activation_scale", "activation_zero"], [f"{result}.codes"]),
        make_node("MatMulIntegerToFloat", product_inputs, [f"{result}.product"], domain="com.microsoft"),
        make_node("Mul", [f"{result}.product", f"{result}.peaks"], [result]),
    ]


def read_weights(model: onnx.ModelProto) -> dict[str, np.ndarray]:
    """Return the initializers by name, with the 8-bit matrices in float32."""
    arrays = {initializer.name: to_array(initializer) for initializer in model.graph.initializer}
    return {name: array * arrays.get(f"{name}.scales", 1) for name, array in arrays.items()}


def quantise_weights(model: onnx.ModelProto) -> None:
    """Replace each product with a large constant matrix by an 8-bit one, with a scale for each output."""
    initializers = {initializer.name: initializer for initializer in model.graph.initializer}
    nodes = []
    for node in model.graph.node:
        initializer = initializers.get(node.input[1]) if node.op_type == "MatMul" else None
        if initializer is None or np.prod(initializer.dims) < MIN_QUANTISED_SIZE:
            nodes.append(node)
            continue
        weight = to_array(initializer)
        scales = np.abs(weight).max(0) / np.float32(MAX_QUANTISED_WEIGHT) + np.float32(1e-12)
        initializer.CopyFrom(from_array(np.round(weight / scales).astype(np.int8), initializer.name))
        model.graph.initializer.append(from_array(scales, f"{initializer.name}.scales"))
        nodes.extend(build_quantised_product(*node.input, *node.output))
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    model.graph.initializer.extend(from_array(np.asarray(value), name) for name, value in CONSTANTS.items())
    model.opset_import.append(make_opsetid("com.microsoft", 1))
