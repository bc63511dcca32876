"""TensorFlow's converter from its calibration on, since it cannot read ONNX. It needs a process to itself.

python tensorflow_quantizer.py FLOAT.tflite FEEDS.npz int8|int16 RESULT.tflite
"""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.lite.python import convert
from tensorflow.lite.python.optimize import calibrator

source, feeds, kind, result = sys.argv[1:]
content = Path(source).read_bytes()
names = [port["name"] for port in tf.lite.Interpreter(model_content=content).get_input_details()]
arrays = dict(np.load(feeds))


def dataset():  # noqa: ANN201
    return map(list, zip(*(arrays[name] for name in names), strict=True))


if kind == "int8":
    quantized = convert.mlir_quantize(calibrator.Calibrator(content).calibrate(dataset))
else:
    quantized = calibrator.Calibrator(content).calibrate_and_quantize(
        dataset, tf.float32, tf.float32, True, tf.int16, tf.int64
    )
Path(result).write_bytes(quantized)
