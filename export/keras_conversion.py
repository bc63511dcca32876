"""A script: converts the Keras file or SavedModel in its first argument to a float TFLite step.

It writes the second argument, or else why it could not into the third.
"""

import importlib
import sys
from pathlib import Path
from typing import Any


def _from_keras(tf: Any, source: Path) -> tuple[Any, Any, Any]:
    """The step as a function, its inputs, and what keeps its weights alive."""
    model = tf.keras.models.load_model(source, compile=False, safe_mode=True)
    for layer in model._flatten_layers():
        if isinstance(layer, tf.keras.layers.RNN):
            inputs = tf.nest.flatten(layer.input if layer._inbound_nodes else [])
            if layer.stateful or (len(inputs) == 1 and inputs[0].shape[1] in (None, 1)):
                raise ValueError(
                    f"the recurrent layer {layer.name!r} has no state input; "
                    "pass initial_state from an Input, and give its state as an output with return_state"
                )
            # Otherwise it becomes a loop, or an op that hides its state.
            layer.unroll = True

    def step(*inputs: Any) -> dict[str, Any]:
        results = tf.nest.flatten(model(tf.nest.pack_sequence_as(model.input, inputs)))
        names = getattr(model, "output_names", [])
        if len(set(names)) != len(results):
            names = [f"output_{at}" for at in range(len(results))]
        return dict(zip(names, results, strict=True))

    holder = tf.Module()
    holder.weights = [each.value for each in model.variables]
    return step, model.inputs, holder


def _from_saved_model(tf: Any, source: Path) -> tuple[Any, Any, Any]:
    loaded = tf.saved_model.load(str(source))
    signature = loaded.signatures["serving_default"]
    ports = signature.structured_input_signature[1]
    named = [tf.TensorSpec(port.shape, name=name) for name, port in ports.items()]
    return lambda *inputs: signature(**dict(zip(ports, inputs, strict=True))), named, loaded


def main(source: Path, result: Path, complaint: Path) -> None:
    tf: Any = importlib.import_module("tensorflow")
    try:
        step, ports, holder = (_from_saved_model if source.is_dir() else _from_keras)(tf, source)
        # An open axis is a batch or time, and a step takes one of each.
        specs = [tf.TensorSpec([length or 1 for length in port.shape], name=port.name) for port in ports]
        function = tf.function(step).get_concrete_function(*specs)
        result.write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([function], holder).convert())
    except Exception as error:
        complaint.write_text(f"{type(error).__name__}: {str(error).strip()[:400]}", encoding="utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
