"""Seeded random ONNX graphs: chains of layers, with moves between them that scramble the layout."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from stapes.export.foreign import bare
from stapes.export.onnx.file import run_node
from stapes.export.onnx.original import OnnxOriginal
from stapes.export.tflite.writer import write_tflite

MOVES = ("transpose", "sliced", "padded", "gathered", "shuffled", "scattered", "tiled", "joined", "enlarged")
LAYERS = (
    *("conv", "transposed_conv", "product", "gemm", "einsum", "attention"),
    *("broadcast", "unary", "reduced", "pooled", "norm", "rnn", "chosen"),
)


def onnx_to_tflite(model):
    return write_tflite(bare(OnnxOriginal(model)))


class RandomOnnx:
    """Values are names. `samples` holds an example of each, for its shape."""

    def __init__(self, seed, opset=18):
        self.rng, self.opset = np.random.default_rng(seed), opset
        self.nodes, self.constants, self.inputs, self.samples = [], [], [], {}

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def pick(self, *options):
        return options[self.number(0, len(options) - 1)]

    def shape(self, x):
        return self.samples[x].shape

    def keep(self, sample):
        name = f"v{len(self.samples)}"
        self.samples[name] = sample
        return name

    def fresh(self, *shape):
        shape = shape or [self.number(1, 6) for _ in range(self.number(2, 4))]
        self.inputs.append(self.keep(self.rng.normal(size=shape).astype(np.float32)))
        return self.inputs[-1]

    def constant(self, values, dtype=np.int64):
        name = self.keep(np.array(values, dtype))
        self.constants.append(numpy_helper.from_array(self.samples[name], name))
        return name

    def weights(self, *shape):
        return self.constant(self.rng.normal(0, 0.4, shape), np.float32)

    def op(self, kind, *inputs, results=1, **attributes):
        node = helper.make_node(kind, inputs, [self.keep(None) for _ in range(results)], **attributes)
        self.nodes.append(node)
        feed = {name: self.samples[name] for name in inputs if name}
        self.samples |= zip(node.output, run_node(self.model([]), node, feed), strict=True)
        return node.output[0] if results == 1 else list(node.output)

    def model(self, outputs):
        inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, self.shape(name)) for name in self.inputs]
        results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "random", inputs, results, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)

    def chain(self, steps, x=None):
        x = x or self.fresh()
        for step in steps:
            if self.samples[x].size > 600:
                x = self.op("Slice", self.with_rank(x, 2), self.constant([0, 0]), self.constant([12, 18]))
            x = getattr(self, step)(x)
        return x

    def with_rank(self, x, rank):
        shape = (1,) * rank + self.shape(x)
        return self.op("Reshape", x, self.constant([-1, *shape[len(shape) - rank + 1 :]]))

    def axis(self, x):
        axis = self.number(0, len(self.shape(x)) - 1)
        return axis, self.shape(x)[axis]

    def transpose(self, x):
        return self.op("Transpose", x, perm=self.rng.permutation(len(self.shape(x))).tolist())

    def sliced(self, x):
        (axis, length), step = self.axis(x), self.pick(1, 2, -1, -2)
        start = self.number(0, length // 3)
        bounds = (start, 99) if step > 0 else (length - 1 - start, -99)
        return self.op("Slice", x, *(self.constant([each]) for each in (*bounds, axis, step)))

    def padded(self, x):
        mode = self.pick("constant", "reflect", "edge")
        pads = [self.number(0, min(length - 1, 1)) for length in self.shape(x) * 2]
        return self.op("Pad", x, self.constant(pads), self.weights(), mode=mode)

    def gathered(self, x):
        axis, length = self.axis(x)
        return self.op("Gather", x, self.constant(self.rng.integers(-length, length, self.number(1, 24))), axis=axis)

    def shuffled(self, x):
        x = self.with_rank(x, 3)
        both = self.op("Concat", *(self.with_rank(each, 4) for each in (x, self.op("Tanh", x))), axis=0)
        return self.with_rank(self.op("Transpose", both, perm=(1, 0, 2, 3)), 3)

    def scattered(self, x):
        rows, *rest = self.shape(x)
        return self.op("ScatterND", x, self.constant([[self.number(0, rows - 1)]]), self.fresh(1, *rest))

    def tiled(self, x):
        return self.op("Tile", x, self.constant([self.number(1, 2) for _ in self.shape(x)]))

    def joined(self, x):
        others = self.fresh(*self.shape(x)), self.weights(*self.shape(x))
        return self.op("Concat", x, self.pick(x, *others), self.pick(x, *others), axis=self.axis(x)[0])

    def enlarged(self, x):
        scales = self.constant([1, 1, 1, self.pick(2, 1.5)], np.float32)
        return self.op("Resize", self.with_rank(x, 4), self.constant([], np.float32), scales)

    def window(self, x):
        """An image, its channels, a number of groups, a kernel, and attributes without padding."""
        rank = self.number(1, 2)
        x = self.with_rank(x, rank + 2)
        channels = self.shape(x)[1]
        groups = self.pick(1, *(count for count in range(1, channels + 1) if channels % count == 0))
        kernel, strides, dilations = ([self.number(1, most) for _ in range(rank)] for most in (3, 2, 2))
        return x, channels, groups, kernel, {"strides": strides, "dilations": dilations, "group": groups}

    def conv(self, x):
        x, channels, groups, kernel, attributes = self.window(x)
        rows = groups * self.number(1, 3)
        short = np.multiply(np.subtract(kernel, 1), attributes["dilations"]) + 1 - self.shape(x)[2:]
        pads = [max(int(each), self.number(0, 1)) for each in short] + [self.number(0, 1) for _ in kernel]
        same = {"auto_pad": self.pick("SAME_UPPER", "SAME_LOWER"), "dilations": [1] * len(kernel)}
        attributes |= self.pick({"pads": pads}, {"pads": pads}, same)
        if "auto_pad" in attributes:
            kernel = np.maximum(kernel, attributes["strides"])
        return self.op("Conv", x, self.weights(rows, channels // groups, *kernel), self.weights(rows), **attributes)

    def transposed_conv(self, x):
        x, channels, groups, kernel, attributes = self.window(x)
        attributes["pads"] = [self.number(0, (taps - 1) // 2) for taps in kernel * 2]
        attributes["output_padding"] = [self.number(0, step - 1) for step in attributes["strides"]]
        rows = self.number(1, 3)
        bias = self.pick([], [self.weights(rows * groups)])
        return self.op("ConvTranspose", x, self.weights(channels, rows, *kernel), *bias, **attributes)

    def product(self, x):
        rows, columns = self.shape(x)[-2:]
        if self.pick(True, False):
            return self.op("MatMul", self.weights(self.number(1, 5), rows), x)
        count = self.number(1, 5)
        return self.op("Add", self.op("MatMul", x, self.weights(columns, count)), self.weights(count))

    def gemm(self, x):
        x, turns = self.with_rank(x, 2), self.number(0, 1)
        weights = self.weights(4, self.shape(x)[1 - turns])
        return self.op("Gemm", x, weights, self.weights(4), transA=turns, transB=1, alpha=self.pick(1.0, 0.5), beta=2.0)

    def einsum(self, x):
        if self.opset < 12:
            return x
        x = self.with_rank(x, 3)
        other = self.pick(self.weights, self.fresh)(*self.shape(x)[1:], 3)
        return self.op("Einsum", x, other, equation=f"tgi,gih->{self.pick('tgh', 'hgt', 'ht', 'tihg')}")

    def pooled(self, x):
        x = self.with_rank(x, self.number(3, 4))
        kernel = [self.number(1, min(length, 3)) for length in self.shape(x)[2:]]
        strides = [self.number(1, 2) for _ in kernel]
        return self.op(self.pick("AveragePool", "MaxPool"), x, kernel_shape=kernel, strides=strides)

    def attention(self, x):
        x = self.with_rank(x, 3)
        scores = self.op("MatMul", self.op("Tanh", x), self.op("Transpose", x, perm=(0, 2, 1)))
        return self.op("MatMul", self.op("Softmax", scores, axis=self.pick(1, -1)), x)

    def broadcast(self, x):
        shape = [self.pick(1, length) for length in self.shape(x)][self.number(0, 1) :]
        other, kind = self.pick(self.fresh, self.weights)(*shape), self.pick("Add", "Sub", "Mul", "Max", "Min", "Div")
        if kind == "Div":
            return self.op(kind, x, self.op("Exp", other))
        return self.op(kind, *self.pick((x, other), (other, x)))

    def unary(self, x):
        kind = self.pick(
            *("Abs", "Cos", "Sin", "Relu", "Sigmoid", "Tanh", "Neg", "LeakyRelu", "Elu", "Softplus", "HardSigmoid"),
            *("Sqrt", "Log", "Reciprocal", "Pow", "Clip", "PRelu", "HardSwish" if self.opset >= 14 else "Relu"),
            *("Erf", "Atan", *["Mish", "Gelu", "Softsign"] * (self.opset >= 20)),
        )
        if kind in ("Sqrt", "Log", "Reciprocal", "Pow"):
            x = self.op("Exp", self.op("Tanh", x))
        extra = {
            "Pow": [self.constant(self.pick(2, 3, 0.5, -0.5, 0.3, -2), np.float32)],
            "Clip": [self.pick("", self.constant(-0.3, np.float32)), self.constant(0.5, np.float32)],
            "PRelu": [self.weights(self.shape(x)[-2], 1)],
        }
        return self.op(kind, x, *extra.get(kind, []))

    def chosen(self, x):
        kind = self.pick("Greater", "Less", *["GreaterOrEqual"] * (self.opset >= 12))
        test = self.op(kind, x, self.pick(self.constant(0, np.float32), self.weights(self.shape(x)[-1])))
        scaled = self.op("Mul", self.weights(self.shape(x)[-1]), x)
        if self.pick(True, False, False):
            return self.op("Mul", self.op("Cast", self.op("Not", test), to=TensorProto.FLOAT), scaled)
        return self.op("Where", test, *self.pick((x, scaled), (scaled, x)))

    def reduced(self, x):
        kind = self.pick("ReduceMean", "ReduceSum", "ReduceMax", "ReduceL2")
        axes = sorted({self.axis(x)[0] - len(self.shape(x)) for _ in range(2)})
        if self.opset >= (13 if kind == "ReduceSum" else 18):
            return self.op("Sub", x, self.op(kind, x, self.constant(axes)))
        return self.op("Sub", x, self.op(kind, x, axes=axes))

    def norm(self, x):
        x = self.with_rank(x, self.number(3, 4))
        channels = self.shape(x)[1]
        affine = [self.weights(channels) for _ in range(3)]
        kind = self.pick("Batch", "Instance", *["Layer"] * (self.opset >= 17), *["Group"] * (self.opset >= 21))
        variance = self.constant(self.rng.uniform(0.5, 2, channels), np.float32)
        inputs, attributes = {
            "Batch": ([*affine, variance], {}),
            "Instance": (affine[:2], {}),
            "Layer": ([self.weights(*self.shape(x)[-2:]) for _ in range(2)], {"axis": -2}),
            "Group": (affine[:2], {"num_groups": 2 - channels % 2}),
        }[kind]
        return self.op(f"{kind}Normalization", x, *inputs, epsilon=0.01, **attributes)

    def rnn(self, x):
        x = self.op("Slice", self.with_rank(x, 3), self.constant([0]), self.constant([5]))
        (_, batch, features), units = self.shape(x), self.number(1, 5)
        kind, direction = self.pick("GRU", "LSTM"), self.pick("forward", "reverse", "bidirectional")
        sides, rows, count = 1 + (direction == "bidirectional"), units * len(kind), len(kind) - 2
        parameters = (
            self.weights(sides, rows, features),
            self.weights(sides, rows, units),
            self.weights(sides, 2 * rows),
        )
        states = ["", *(self.fresh(sides, batch, units) for _ in range(count))]
        states = self.pick(states, [] if len(self.samples[x]) > 1 else states)
        attributes = {"linear_before_reset": self.number(0, 1)} if kind == "GRU" else {}
        attributes |= {"hidden_size": units, "direction": direction}
        return self.op("Sum", *self.op(kind, x, *parameters, *states, results=1 + count, **attributes))
