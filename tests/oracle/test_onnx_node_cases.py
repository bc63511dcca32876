"""ONNX's own test case for each operator. Each must give the standard's result, or be refused as bad input."""

import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from random_onnx import onnx_to_tflite
from stapes.core.errors import InputError
from stapes.export.onnx.file import load_onnx
from stapes.export.tflite.runtime import call_in_litert

LEAST_MATCHING = 985


def is_float(values):
    return isinstance(values, np.ndarray | np.generic) and values.dtype == np.float32


def is_new(case):
    """Stapes expands attention by the same definition, so those long cases would run twice."""
    return not (case.name.startswith(("test_attention", "test_linear_attention")) and case.name.endswith("_expanded"))


def as_step(case):
    """Its first input varies, and the others are weights. None unless it takes and gives floats."""
    (first, *others), results = case.data_sets[0][0] or [None], case.data_sets[0][1]
    if not (
        all(map(is_float, (first, *results))) and all(isinstance(each, np.ndarray | np.generic) for each in others)
    ):
        return None
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    for port, values in zip(model.graph.input[1:], others, strict=True):
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(values), port.name))
    del model.graph.input[1:]
    return model, {model.graph.input[0].name: np.asarray(first)}, results


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_each_matches_or_is_refused(tmp_path):
    with warnings.catch_warnings(action="ignore"):
        steps = {case.name: step for case in collect_testcases(None) if is_new(case) and (step := as_step(case))}
    matching, wrong = 0, {}
    for name, (model, feed, expected) in steps.items():
        onnx.save(model, tmp_path / "case.onnx")
        try:
            actual = call_in_litert(onnx_to_tflite(load_onnx(tmp_path / "case.onnx")))(feed)
            # With one input varying, some outputs are constants, which an import leaves out.
            wanted = dict(zip((port.name for port in model.graph.output), expected, strict=True))
            for port, values in actual.items():
                # TFLite stops at the largest float, short of infinity.
                np.testing.assert_allclose(
                    *map(np.nan_to_num, (values, wanted[port])), rtol=1e-3, atol=1e-4, strict=True
                )
            matching += actual.keys() == wanted.keys()
        except InputError:
            continue
        except Exception as error:
            wrong[name] = " ".join(repr(error).split())[:150]
    print(f"{matching} of {len(steps)} match")
    assert not wrong, "\n".join(f"{name}: {error}" for name, error in wrong.items())
    assert matching >= LEAST_MATCHING
