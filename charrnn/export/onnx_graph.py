"""A model as an ONNX graph of the standard LSTM, GRU and RNN operators."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from charrnn.arrays import Floats
from charrnn.errors import CharRNNError
from charrnn.files import write_bytes
from charrnn.store.model_file import SavedModel

_OPSET, _IR_VERSION = 17, 8  # old enough for every runtime in use
_MOST_PARAMETERS = 500_000_000  # one ONNX file holds 2 GB

# Where each of ONNX's gates is in Keras's order: i, o, f, g from i, f, g, o.
_GATE_ORDER = {"lstm": [0, 3, 1, 2], "gru": [0, 1, 2], "rnn": [0]}


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(
        self, operator: str, *inputs: Any, outputs: int | list[str] = 1, **attributes: Any
    ) -> list[str]:
        """Inputs are names, or arrays that become constants."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        if isinstance(outputs, int):
            outputs = [f"{operator}{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs

    def _constant(self, value: Any) -> str:
        array = np.array(value, np.int64) if isinstance(value, list) else value
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name


def write_onnx(path: Path, model: SavedModel) -> None:
    sizes, weights, graph = model.architecture, model.weights, _Graph()
    if sizes.model not in _GATE_ORDER:
        raise CharRNNError("ONNX has no operator for the nas cell. Use --format html, or an lstm.")
    if sizes.parameters > _MOST_PARAMETERS:
        raise CharRNNError(f"An ONNX file holds at most {_MOST_PARAMETERS:,} parameters.")

    # ONNX's recurrent operators are time-major, and take each part of the state as [1, B, H].
    (x,) = graph.add("Gather", weights["embedding"], *graph.add("Transpose", "ids", perm=[1, 0]))
    (flat_state,) = graph.add(
        "Reshape", "state", [sizes.num_layers * sizes.state_parts, -1, sizes.rnn_size]
    )
    parts = graph.add("Split", flat_state, axis=0, outputs=sizes.num_layers * sizes.state_parts)
    next_parts = []
    for depth in range(sizes.num_layers):
        outputs, *last = graph.add(
            sizes.model.upper(),
            x,
            *_layer_weights(model, depth),
            "",  # all rows have the full length
            *parts[depth * sizes.state_parts : (depth + 1) * sizes.state_parts],
            outputs=1 + sizes.state_parts,
            hidden_size=sizes.rnn_size,
            **({"linear_before_reset": 1} if sizes.model == "gru" else {}),  # Keras's reset_after
        )
        (outputs,) = graph.add("Squeeze", outputs, [1])  # the axis of directions
        x = graph.add("Add", x, outputs)[0] if sizes.skips(depth) else outputs
        next_parts += last
    (x,) = graph.add("MatMul", *graph.add("Transpose", x, perm=[1, 0, 2]), weights["head.kernel"])
    graph.add("Add", x, weights["head.bias"], outputs=["logits"])
    (joined,) = graph.add("Concat", *next_parts, axis=0)
    graph.add("Reshape", joined, list(sizes.state_shape(-1)), outputs=["next_state"])
    write_bytes(path, _as_model(graph, model).SerializeToString())


def _layer_weights(model: SavedModel, depth: int) -> list[Floats]:
    """W and R, [1, G, H], and the input's and the state's biases joined, [1, 2G]."""
    order = _GATE_ORDER[model.architecture.model]

    def reordered(name: str) -> Floats:
        gates = np.split(model.weights[f"layer{depth}.{name}"], len(order), axis=-1)
        return np.concatenate([gates[index] for index in order], axis=-1)

    bias = reordered("bias")
    both = bias if bias.ndim == 2 else np.stack([bias, np.zeros_like(bias)])
    return [reordered("kernel").T[None], reordered("recurrent_kernel").T[None], both.reshape(1, -1)]


def _as_model(graph: _Graph, model: SavedModel) -> onnx.ModelProto:
    sizes, tensor = model.architecture, helper.make_tensor_value_info
    state: list[int | str] = [sizes.num_layers, sizes.state_parts, "batch", sizes.rnn_size]
    inputs = [
        tensor("ids", TensorProto.INT64, ["batch", "length"]),
        tensor("state", TensorProto.FLOAT, state),
    ]
    outputs = [
        tensor("logits", TensorProto.FLOAT, ["batch", "length", sizes.vocab_size]),
        tensor("next_state", TensorProto.FLOAT, state),
    ]
    result = helper.make_model(
        helper.make_graph(graph.nodes, "charrnn", inputs, outputs, graph.constants),
        producer_name="charrnn",
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", _OPSET)],
    )
    facts = {"vocabulary": model.vocabulary.names, "cleaning": dataclasses.asdict(model.cleaning)}
    helper.set_model_props(result, {key: json.dumps(value) for key, value in facts.items()})
    return result
