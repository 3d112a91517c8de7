"""A model as an ONNX graph: the standard LSTM, GRU or RNN operator, or a Scan over its cell."""

import dataclasses
import json
from functools import partial

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from charrnn.arrays import Floats
from charrnn.errors import CharRNNError
from charrnn.store.saved_model import SavedModel

_OPSET, _IR_VERSION = 17, 8  # old enough for every runtime in use
_MOST_PARAMETERS = 500_000_000  # one ONNX file holds 2 GB

# Where each of ONNX's gates is in Keras's order: i, o, f, g from i, f, g, o.
_GATE_ORDER = {"lstm": [0, 3, 1, 2], "gru": [0, 1, 2], "rnn": [0]}
_OPERATORS = ("Add", "Sub", "Mul", "Div", "Sigmoid", "Tanh", "Relu")

Input = str | np.ndarray | list[int]  # a name, or a constant


class _Graph:
    def __init__(self, prefix: str = "") -> None:
        self.prefix = prefix
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, operator: str, *inputs: Input, **attributes: object) -> str:
        return self.add_with(1, operator, *inputs, **attributes)[0]

    def add_with(
        self, outputs: int | list[str], operator: str, *inputs: Input, **attributes: object
    ) -> list[str]:
        """`outputs` are their names, or how many there are."""
        if isinstance(outputs, int):
            outputs = [f"{self.prefix}{operator}{len(self.nodes)}_{at}" for at in range(outputs)]
        node = helper.make_node(operator, list(map(self.name_of, inputs)), outputs)
        node.attribute.extend(helper.make_attribute(*each) for each in attributes.items())
        self.nodes.append(node)
        return outputs

    def name_of(self, value: Input) -> str:
        if isinstance(value, str):
            return value
        array = np.array(value, np.int64) if isinstance(value, list) else value
        name = f"{self.prefix}constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name


def onnx_file(model: SavedModel) -> bytes:
    sizes, weights, graph = model.architecture, model.weights, _Graph()
    if sizes.parameters > _MOST_PARAMETERS:
        raise CharRNNError(f"An ONNX file holds at most {_MOST_PARAMETERS:,} parameters.")

    # ONNX's recurrent operators are time-major, and take each part of the state as [1, B, H].
    x = graph.add("Gather", weights["embedding"], graph.add("Transpose", "ids", perm=[1, 0]))
    each, count = sizes.cell.state_parts, sizes.num_layers * sizes.cell.state_parts
    flat_state = graph.add("Reshape", "state", [count, -1, sizes.rnn_size])
    parts, next_parts = graph.add_with(count, "Split", flat_state, axis=0), []
    add_layer = _standard_layer if sizes.cell.standard in _GATE_ORDER else _scanned_layer
    for depth in range(sizes.num_layers):
        outputs, *last = add_layer(graph, model, depth, x, parts[depth * each : (depth + 1) * each])
        outputs = graph.add("Squeeze", outputs, [1])  # from [T, 1, B, H]
        x = graph.add("Add", x, outputs) if sizes.skips(depth) else outputs
        next_parts += last
    x = graph.add("MatMul", graph.add("Transpose", x, perm=[1, 0, 2]), weights["head.kernel"])
    graph.add_with(["logits"], "Add", x, weights["head.bias"])
    joined = graph.add("Concat", *next_parts, axis=0)
    graph.add_with(["next_state"], "Reshape", joined, list(sizes.state_shape(-1)))
    return _as_model(graph, model).SerializeToString()


def _standard_layer(
    graph: _Graph, model: SavedModel, depth: int, x: str, state: list[str]
) -> list[str]:
    kind, width = model.architecture.cell.standard or "", model.architecture.rnn_size

    def reordered(name: str) -> Floats:
        gates = np.split(model.weights[f"layer{depth}.{name}"], len(_GATE_ORDER[kind]), axis=-1)
        return np.concatenate([gates[index] for index in _GATE_ORDER[kind]], axis=-1)

    bias = reordered("bias")
    both_biases = bias if bias.ndim == 2 else np.stack([bias, np.zeros_like(bias)])
    return graph.add_with(
        1 + len(state),
        kind.upper(),
        x,
        reordered("kernel").T[None],
        reordered("recurrent_kernel").T[None],
        both_biases.reshape(1, -1),
        "",  # all rows have the full length
        *state,
        hidden_size=width,
        **({"linear_before_reset": 1} if kind == "gru" else {}),  # Keras's reset_after
    )


def _scanned_layer(
    graph: _Graph, model: SavedModel, depth: int, x: str, state: list[str]
) -> list[str]:
    cell, name = model.architecture.cell, f"layer{depth}."
    biases = list(model.weights[name + "bias"].reshape(cell.biases, -1)) if cell.biases else []

    def product(within: _Graph, inputs: str, kernel: str, bias: int) -> str:
        result = within.add("MatMul", inputs, model.weights[name + kernel])
        return within.add("Add", result, biases[bias]) if bias < len(biases) else result

    # One step: from the state's parts and the input's product, to the next parts and the output.
    step, inputs = _Graph(name), [f"{name}input{at}" for at in range(len(state) + 1)]
    r = product(step, inputs[0], "recurrent_kernel", 1) if cell.reads("r") else None
    by_gate = partial(step.add_with, cell.gates, "Split", axis=-1)
    gates = by_gate(step.add("Unsqueeze", inputs[-1], [0])), by_gate(r) if r else []
    functions = {operator.lower(): partial(step.add, operator) for operator in _OPERATORS}
    parts = cell.apply(functions | {"number": partial(np.array, dtype="f4")}, *gates, inputs[:-1])
    outputs = [step.add("Identity", part) for part in (*parts, parts[0])]

    def floats(names: list[str]) -> list[onnx.ValueInfoProto]:
        return [helper.make_tensor_value_info(each, TensorProto.FLOAT, None) for each in names]

    body = helper.make_graph(step.nodes, name, floats(inputs), floats(outputs), step.constants)
    products = product(graph, x, "kernel", 0)
    *last, hs = graph.add_with(len(outputs), "Scan", *state, products, body=body, num_scan_inputs=1)
    return [hs, *last]


def _as_model(graph: _Graph, model: SavedModel) -> onnx.ModelProto:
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
    facts = {"vocabulary": model.tokenizer.names, "cleaning": dataclasses.asdict(model.cleaning)}
    helper.set_model_props(result, {key: json.dumps(value) for key, value in facts.items()})
    return result
