"""ONNX's own test case for each operator. Each must give the standard's result, or be refused as bad input."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator
from onnx_programs import save
from random_onnx import onnx_to_tflite
from stapes.core.errors import InputError
from stapes.export.onnx.file import load_onnx
from stapes.export.tflite.runtime import call_in_litert

FINITE_ONLY = (
    "test_log1p_special_values_float32",
    "test_logcumsumexp_special_values",
    "test_logcumsumexp_special_values_expanded",
)
"""They take NaN and infinity, which TFLite's logarithm does not pass on. So they do not count as matching."""


def is_float(values):
    return isinstance(values, np.ndarray | np.generic) and values.dtype == np.float32


def is_new(case):
    """Stapes expands these by the same definition, so the long cases would run twice. So would the largest losses."""
    return not re.fullmatch(r"test_(linear_)?attention.*_expanded|.*d4d5.*_(expanded|log_prob)", case.name)


def as_step(case):
    """Its first input varies, and the others are weights. None unless it takes and gives floats.

    A state comes from the other inputs, so in a case that gives one, all floats vary.
    """
    given, results = case.data_sets[0]
    if not (given and all(map(is_float, (given[0], *results)))):
        return None
    if not all(isinstance(each, np.ndarray | np.generic) for each in given):
        return None
    model, feed = onnx.ModelProto.FromString(case.model.SerializeToString()), {}
    has_state = case.name.startswith("test_scan9") or any("present" in port.name for port in model.graph.output)
    for port, values in zip(list(model.graph.input), given, strict=True):
        if not feed or (has_state and is_float(values) and np.isfinite(values).all()):
            feed[port.name] = np.asarray(values)
        else:
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(values), port.name))
            model.graph.input.remove(port)
    return model, feed, results


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("every", "most_unmatched"), [(4, 34), pytest.param(1, 135, marks=pytest.mark.long)])
def test_each_matches_or_is_refused(tmp_path, every, most_unmatched):
    with warnings.catch_warnings(action="ignore"):
        steps = {case.name: step for case in collect_testcases(None) if is_new(case) and (step := as_step(case))}
    assert len(steps) > 1200
    steps, matching, wrong = dict(sorted(steps.items())[::every]), 0, {}
    for name, (model, feed, expected) in steps.items():
        onnx.save(model, tmp_path / "case.onnx")
        try:
            actual = call_in_litert(onnx_to_tflite(load_onnx(tmp_path / "case.onnx")))(feed)
            # An import leaves out an output that is a constant.
            wanted = dict(zip((port.name for port in model.graph.output), expected, strict=True))
            for port, values in actual.items():
                if name in FINITE_ONLY:
                    values = np.where(np.isfinite(wanted[port]), values, wanted[port])
                # TFLite stops at the largest float, short of infinity.
                np.testing.assert_allclose(
                    *map(np.nan_to_num, (values, wanted[port])), rtol=1e-3, atol=1e-4, strict=True
                )
            matching += actual.keys() == wanted.keys() and name not in FINITE_ONLY
        except InputError:
            continue
        except Exception as error:
            wrong[name] = " ".join(repr(error).split())[:150]
    print(f"{matching} of {len(steps)} match")
    assert not wrong, "\n".join(f"{name}: {error}" for name, error in wrong.items())
    assert len(steps) - matching <= most_unmatched


def assert_is_as_defined(x):
    wanted = ReferenceEvaluator("step.onnx").run(None, {"x": x})[0]
    actual = call_in_litert(onnx_to_tflite(load_onnx(Path("step.onnx"))))({"x": x})["y"]
    np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("seed", range(24))
def test_dilated_windows_that_leave_their_pads_unstated(seed):
    rng, kind = np.random.default_rng(seed), ("Conv", "MaxPool", "AveragePool")[seed % 3]
    length, taps, stride, gap = (int(rng.integers(*each)) for each in ((9, 20), (2, 5), (1, 4), (2, 4)))
    # ONNX Runtime refuses a pool whose pads are as long as its kernel.
    gap = gap if kind == "Conv" else 2
    # ONNX's reference gives a MaxPool of SAME_LOWER too few results.
    side = "SAME_LOWER" if seed % 2 and kind != "MaxPool" else "SAME_UPPER"
    x = rng.normal(size=(1, 2, length)).astype("f4")
    window = {"kernel_shape": [taps], "strides": [stride], "dilations": [gap], "auto_pad": side}
    save(f"y = {kind} x {'w' * (kind == 'Conv')} {window}", {"x": [*x.shape]}, {"y": None}, 22, w=(3, 2, taps))
    assert_is_as_defined(x)


@pytest.mark.parametrize(
    "program",
    [
        "a = Abs x \n b = Add a two \n y = Acosh b",
        "y = Asinh x",
        "a = Tanh x \n b = Acos a \n c = Asin a \n y = Mul b c",
        "y = Shrink x {'lambd': 0.7}",
        "a = Sign x \n y = Hardmax a {'axis': 1}",
        "y = Swish x {'alpha': 1.7}",
        "a = Expm1 x \n b = Abs a \n y = Log1p b",
        "a = Greater x two \n b = Cast a {'to': 7} \n c = ReduceSum b last \n y = Cast c {'to': 1}",
    ],
)
def test_beyond_the_cases_inputs(program):
    save(program, {"x": [2, 5, 7]}, {"y": None}, 29, two=2.0, last=[-1])
    assert_is_as_defined(np.random.default_rng(0).normal(0, 1.5, (2, 5, 7)).astype("f4"))
