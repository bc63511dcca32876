"""A user's ONNX step, run in ONNX Runtime under a front end."""

import numpy as np
import onnxruntime
from helpers import SMALL_FRONT_END
from stapes.audio.front_ends.framing import FloatFrameLoop
from stapes.audio.front_ends.plain import PlainFrontEnd

MASK = {**SMALL_FRONT_END, "io": "mask"}
MASK_FRONT_END = PlainFrontEnd(io="mask", fft_size=64, hop=32, window="hann")
FLAGS = [f"--{key}={value}" for key, value in MASK.items()]


def unfused_session(path):
    """ONNX Runtime's fused int8 kernels saturate on x86 processors that lack VNNI."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options)


def in_onnx_runtime(path, front_end, samples):
    """The first port of each side is the audio, and the others are state in order."""
    session = unfused_session(path)
    ports = session.get_inputs()
    states = [np.zeros(port.shape, np.float32) for port in ports[1:]]

    def network(frames):
        results = []
        for frame in frames:
            given = [frame.reshape(ports[0].shape).astype(np.float32), *states]
            result, *states[:] = session.run(None, {port.name: each for port, each in zip(ports, given, strict=True)})
            results.append(result.reshape(frame.shape))
        return np.array(results)

    return FloatFrameLoop(front_end, front_end.enhancer([network]))(samples)
