"""A model as an ONNX graph.

A standard cell becomes ONNX's LSTM, GRU or RNN operator, and any other cell becomes a Scan.
In the shapes, T is the sequence length, B is the batch size and H is the hidden size.
"""

import dataclasses
import json
from functools import partial

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from charrnn.arrays import Floats
from charrnn.errors import CharRNNError
from charrnn.store.model_file import SavedModel

_OPSET, _IR_VERSION = 17, 8  # These are old enough for every runtime in use.
_MAX_PARAMETERS = 500_000_000  # An ONNX file can hold 2 GB.

# The index in Keras of each ONNX gate. For an LSTM, ONNX has i, o, f, g and Keras has i, f, g, o.
_GATE_ORDER = {"lstm": [0, 3, 1, 2], "gru": [0, 1, 2], "rnn": [0]}
_CELL_OPERATORS = ("Add", "Sub", "Mul", "Div", "Sigmoid", "Tanh", "Relu")

Input = str | np.ndarray | list[int]  # A string names a tensor, and the others are constants.


class _GraphBuilder:
    def __init__(self, prefix: str = "") -> None:
        self.prefix = prefix
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, operator: str, *inputs: Input, **attributes: object) -> str:
        """Add a node with one output, and return the name of that output."""
        return self.add_node(operator, *inputs, outputs=1, **attributes)[0]

    def add_node(
        self, operator: str, *inputs: Input, outputs: int | list[str], **attributes: object
    ) -> list[str]:
        """Add a node. `outputs` gives either the number of its outputs or their names."""
        if isinstance(outputs, int):
            outputs = [f"{self.prefix}{operator}{len(self.nodes)}_{i}" for i in range(outputs)]
        node = helper.make_node(operator, [self._name(value) for value in inputs], outputs)
        node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        self.nodes.append(node)
        return outputs

    def _name(self, value: Input) -> str:
        if isinstance(value, str):
            return value
        array = np.array(value, np.int64) if isinstance(value, list) else value
        name = f"{self.prefix}constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name


def to_onnx(model: SavedModel) -> bytes:
    sizes, weights, graph = model.architecture, model.weights, _GraphBuilder()
    if sizes.parameters > _MAX_PARAMETERS:
        raise CharRNNError(f"An ONNX file holds at most {_MAX_PARAMETERS:,} parameters.")

    # ONNX's recurrent operators take the input as [T, B, H], and each state tensor as [1, B, H].
    x = graph.add("Gather", weights["embedding"], graph.add("Transpose", "ids", perm=[1, 0]))
    per_layer = sizes.cell.state_parts
    num_states = sizes.num_layers * per_layer
    flat_state = graph.add("Reshape", "state", [num_states, -1, sizes.rnn_size])
    states = graph.add_node("Split", flat_state, outputs=num_states, axis=0)
    add_layer = _add_standard_layer if sizes.cell.standard in _GATE_ORDER else _add_scan_layer
    next_states = []
    for layer in range(sizes.num_layers):
        state = states[layer * per_layer : (layer + 1) * per_layer]
        outputs, *final_state = add_layer(graph, model, layer, x, state)
        outputs = graph.add("Squeeze", outputs, [1])  # [T, 1, B, H] becomes [T, B, H].
        x = graph.add("Add", x, outputs) if sizes.skips(layer) else outputs
        next_states += final_state
    x = graph.add("MatMul", graph.add("Transpose", x, perm=[1, 0, 2]), weights["head.kernel"])
    graph.add_node("Add", x, weights["head.bias"], outputs=["logits"])
    next_state = graph.add("Concat", *next_states, axis=0)
    graph.add_node("Reshape", next_state, list(sizes.state_shape(-1)), outputs=["next_state"])
    return _make_model(graph, model).SerializeToString()


def _add_standard_layer(
    graph: _GraphBuilder, model: SavedModel, layer: int, x: str, state: list[str]
) -> list[str]:
    kind = model.architecture.cell.standard or ""

    def reorder_gates(name: str) -> Floats:
        gates = np.split(model.weights[f"layer{layer}.{name}"], len(_GATE_ORDER[kind]), axis=-1)
        return np.concatenate([gates[index] for index in _GATE_ORDER[kind]], axis=-1)

    bias = reorder_gates("bias")
    both_biases = bias if bias.ndim == 2 else np.stack([bias, np.zeros_like(bias)])
    attributes = {"hidden_size": model.architecture.rnn_size}
    if kind == "gru":
        attributes["linear_before_reset"] = 1  # Keras calls this reset_after.
    return graph.add_node(
        kind.upper(),
        x,
        reorder_gates("kernel").T[None],
        reorder_gates("recurrent_kernel").T[None],
        both_biases.reshape(1, -1),
        "",  # There is no sequence_lens, because all sequences have the full length.
        *state,
        outputs=1 + len(state),
        **attributes,
    )


def _add_scan_layer(
    graph: _GraphBuilder, model: SavedModel, layer: int, x: str, state: list[str]
) -> list[str]:
    cell, prefix = model.architecture.cell, f"layer{layer}."
    biases = list(model.weights[prefix + "bias"].reshape(cell.biases, -1)) if cell.biases else []

    def linear(builder: _GraphBuilder, inputs: str, kernel: str, bias: int) -> str:
        result = builder.add("MatMul", inputs, model.weights[prefix + kernel])
        return builder.add("Add", result, biases[bias]) if bias < len(biases) else result

    def declare(names: list[str]) -> list[onnx.ValueInfoProto]:
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]

    # The body is one time step. It maps the state and Wx to the next state and the output.
    step = _GraphBuilder(prefix)
    inputs = [f"{prefix}input{i}" for i in range(len(state) + 1)]
    split_gates = partial(step.add_node, "Split", outputs=cell.gates, axis=-1)
    r = linear(step, inputs[0], "recurrent_kernel", bias=1) if cell.reads("r") else None
    x_gates = split_gates(step.add("Unsqueeze", inputs[-1], [0]))
    r_gates = split_gates(r) if r else []
    functions = {operator.lower(): partial(step.add, operator) for operator in _CELL_OPERATORS}
    constant = {"number": partial(np.array, dtype=np.float32)}
    next_state = cell.apply(functions | constant, x_gates, r_gates, inputs[:-1])
    outputs = [step.add("Identity", tensor) for tensor in (*next_state, next_state[0])]
    body = helper.make_graph(step.nodes, prefix, declare(inputs), declare(outputs), step.constants)

    wx = linear(graph, x, "kernel", bias=0)
    *final_state, hidden = graph.add_node(
        "Scan", *state, wx, outputs=len(outputs), body=body, num_scan_inputs=1
    )
    return [hidden, *final_state]


def _make_model(graph: _GraphBuilder, model: SavedModel) -> onnx.ModelProto:
    sizes, tensor = model.architecture, helper.make_tensor_value_info
    state: list[int | str] = [sizes.num_layers, sizes.cell.state_parts, "batch", sizes.rnn_size]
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
    metadata = describe_vocabulary(model)
    helper.set_model_props(result, {key: json.dumps(value) for key, value in metadata.items()})
    return result


def describe_vocabulary(model: SavedModel) -> dict[str, object]:
    return {
        "vocabulary": model.tokenizer.names,
        "cleaning": dataclasses.asdict(model.cleaning),
        "start_state": None if model.start_state is None else model.start_state.tolist(),
    }
