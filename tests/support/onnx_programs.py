"""Small ONNX models, written as lines of text."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from stapes import pipeline
from stapes.pipeline.loading.load import load
from stapes.pipeline.loading.model import float_loops


def graph_of(program, inputs, outputs, **constants):
    """Each line of `program` is `results = Operator operands`, then any attributes as a dict.

    A constant that is a tuple is the shape of random weights, and one that is a graph may be named in attributes.
    A port is a shape, or a type and a shape.
    """
    nodes, rng, tensors = [], np.random.default_rng(0), []
    for line in filter(None, map(str.strip, program.splitlines())):
        results, _, rest = line.partition(" = ")
        call, brace, attributes = rest.partition("{")
        kind, *operands = call.split()
        operands = ["" if each == "-" else each for each in operands]
        nodes.append(
            helper.make_node(kind, operands, results.split(), **eval(brace + attributes or "{}", dict(constants)))
        )
    for name, value in constants.items():
        if not isinstance(value, onnx.GraphProto):
            value = rng.normal(0, 0.3, value) if isinstance(value, tuple) else np.asarray(value)
            tensors.append(numpy_helper.from_array(value.astype("f4") if value.dtype == "f8" else value, name))
    ports = (
        [
            helper.make_tensor_value_info(name, *port if isinstance(port, tuple) else (TensorProto.FLOAT, port))
            for name, port in side.items()
        ]
        for side in (inputs, outputs)
    )
    return helper.make_graph(nodes, "step", *ports, tensors)


def save(program, inputs, outputs, opset=17, metadata=None, **constants):
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("ours", 1)]
    model = helper.make_model(graph_of(program, inputs, outputs, **constants), opset_imports=opsets, ir_version=10)
    helper.set_model_props(model, metadata or {})
    onnx.save(model, "step.onnx")


def loaded(model="step.onnx", **settings):
    """Its front end, and a fresh frame loop in float."""
    found = load(pipeline.Settings(model=model, **settings))
    return found.front_end, float_loops(found.floats[0].path)()
