"""Nodes with random attributes and operands, each valid for the tensor `x` that it is to read."""

from dataclasses import dataclass, field
from math import prod
from random import Random

import numpy as np

MAKERS = []


@dataclass
class Draft:
    op: str
    # Arrays, with None for an input that is left out. `x` itself stands for the tensor read.
    inputs: list
    attributes: dict = field(default_factory=dict)
    outputs: int = 1


class Draw(Random):
    """The choices for one graph."""

    def __init__(self, seed):
        super().__init__(seed)
        self.numpy = np.random.default_rng(seed)
        self.opset = self.pick(6, 7, 9, 10, 11, 13, 13, 16, 17, 18, 19, 20, 21, 22, 23, 24)

    def pick(self, *choices):
        return self.choice(choices)

    def word(self, words):
        return self.choice(words.split())

    def ints(self, low, high, count):
        """`high` is included."""
        return [self.randint(low, high) for _ in range(count)]

    def like(self, x, *shape):
        if x.dtype.kind == "f":
            return self.numpy.standard_normal(shape).astype(x.dtype)
        return self.numpy.integers(1, 9, shape).astype(x.dtype)

    def broadcast(self, x):
        shape = [self.pick(size, size, 1) for size in x.shape]
        return self.like(x, *shape[self.pick(0, self.randint(0, x.ndim)) :])

    def axis(self, rank):
        return self.randrange(-rank * (self.opset >= 11), rank)

    def axes(self, rank):
        chosen = self.sample(range(rank), self.randint(1, rank))
        return [axis - rank * (self.opset >= 11) * self.pick(0, 1) for axis in chosen]

    def some(self, **attributes):
        """About half of them, so that defaults are tried too."""
        return {name: value for name, value in attributes.items() if self.pick(0, 1)}

    def since(self, opset, **attributes):
        return self.some(**attributes) if self.opset >= opset else {}

    def moved(self, opset, draft, **values):
        """With values that were attributes before `opset`, and are inputs from then on."""
        if self.opset < opset:
            draft.attributes |= {name: x for name, x in values.items() if x is not None}
        else:
            draft.inputs += [None if x is None else np.asarray(x) for x in values.values()]
        return draft


def maker(ranks=range(1, 6), weight=1):
    def register(function):
        MAKERS.extend([(function, ranks)] * weight)
        return function

    return register


IMAGES = range(3, 6)


@maker(range(6), 2)
def unary(d, x):
    names = "Abs Neg Sign Floor Ceil Round Exp Log Sqrt Reciprocal Erf Sin Cos Tan Asin Acos Atan"
    return Draft(d.word(f"{names} Sinh Cosh Tanh Asinh Acosh Atanh IsNaN Identity Size"), [x])


@maker(range(6), 2)
def activation(d, x):
    op = d.word(
        "Relu Sigmoid Tanh Softplus Softsign HardSwish Mish Gelu Shrink HardSigmoid Selu "
        "LeakyRelu Elu Celu ThresholdedRelu Swish"
    )
    a, b = d.uniform(0.1, 2), d.uniform(0.1, 1)
    options = {
        "Gelu": {"approximate": "tanh"},
        "Shrink": {"bias": a, "lambd": b},
        "HardSigmoid": {"alpha": a, "beta": b},
        "Selu": {"alpha": a, "gamma": b},
        **{name: {"alpha": a} for name in ("LeakyRelu", "Elu", "Celu", "ThresholdedRelu", "Swish")},
    }
    return Draft(op, [x], d.some(**options.get(op, {})))


@maker(range(6), 3)
def binary(d, x):
    op = d.word("Add Sub Mul Div Pow Mod PRelu Equal Less GreaterOrEqual Min Max Sum Mean")
    other = np.array(d.pick(2, 3, 0.5, -1), x.dtype) if op == "Pow" else d.broadcast(x)
    inputs = [x, other] if op in ("Pow", "PRelu") else d.sample([x, other], 2)
    if op in ("Min", "Max", "Sum", "Mean"):
        inputs += [d.broadcast(x) for _ in range(d.pick(0, 1, 2))]
    return Draft(op, inputs, d.some(fmod=1) if op == "Mod" else {})


@maker(range(6))
def clip(d, x):
    low, high = (d.pick(None, x.dtype.type(bound)) for bound in (d.pick(0, 1), 2))
    if d.opset < 11:
        low, high = (bound if bound is None else float(bound) for bound in (low, high))
    return d.moved(11, Draft("Clip", [x]), min=low, max=high)


@maker(range(6))
def cast(d, x):
    # ONNX leaves a float beyond an integer's range undefined.
    small = x.dtype.kind != "f" or np.abs(x).max() < 100
    return Draft("Cast", [x], {"to": d.pick(1, 1, 9, 10, 11, *(3, 5, 6, 7) * int(small))})


@maker(range(6))
def where(d, x):
    return Draft("Where", [d.numpy.random(d.broadcast(x).shape) < 0.5, x, d.broadcast(x)])


@maker(weight=3)
def reduction(d, x):
    op = "Reduce" + d.word("Sum Mean Max Min Prod L1 L2 SumSquare LogSum LogSumExp")
    if op == "ReduceProd" and x.size > 12:
        # A long product overflows, and how depends on its order.
        op = "ReduceSum"
    since = 13 if op == "ReduceSum" else 18
    draft = Draft(op, [x], d.some(keepdims=0) | d.since(since, noop_with_empty_axes=1))
    return d.moved(since, draft, axes=d.pick(None, d.axes(x.ndim), d.axes(x.ndim)))


@maker(weight=2)
def along_axis(d, x):
    op, axis = d.word("Softmax LogSoftmax Hardmax LpNormalization Flatten"), d.axis(x.ndim)
    return Draft(op, [x], {"axis": axis} | (d.some(p=1) if op == "LpNormalization" else {}))


@maker()
def ranking(d, x):
    axis = d.axis(x.ndim)
    if d.pick(0, 1):
        options = d.some(keepdims=0) | d.since(12, select_last_index=1)
        return Draft(d.pick("ArgMax", "ArgMin"), [x], {"axis": axis} | options)
    k = d.randint(1, x.shape[axis])
    draft = Draft("TopK", [x], {"axis": axis} | d.since(11, largest=0), 2)
    return d.moved(10, draft, k=k if d.opset < 10 else [k])


@maker()
def running_sum(d, x):
    return Draft("CumSum", [x, np.array(d.axis(x.ndim))], d.some(exclusive=1, reverse=1))


@maker(weight=2)
def reshaping(d, x):
    match d.word("Reshape Transpose Unsqueeze Squeeze Expand Tile Shape"):
        case "Reshape":
            shape = d.pick([0, -1], [-1], [1, -1, x.shape[-1]], list(x.shape[::-1]))
            return Draft("Reshape", [x, np.array(shape)])
        case "Transpose":
            return Draft("Transpose", [x], d.some(perm=d.sample(range(x.ndim), x.ndim)))
        case "Unsqueeze":
            return d.moved(13, Draft("Unsqueeze", [x]), axes=[d.axis(x.ndim + 1)])
        case "Squeeze":
            ones = [axis for axis, size in enumerate(x.shape) if size == 1]
            return d.moved(13, Draft("Squeeze", [x]), axes=ones[: d.pick(0, 1, 2)] or None)
        case "Expand":
            shape = [d.pick(1, size if size > 1 else 3) for size in (1, *x.shape)]
            return Draft("Expand", [x, np.array(shape[d.pick(0, 1) :])])
        case "Tile":
            return Draft("Tile", [x, np.array(d.ints(1, 2, x.ndim))])
    return Draft("Shape", [x], d.since(15, start=d.randint(-6, 6), end=d.randint(-6, 6)))


@maker()
def joining(d, x):
    axis = d.axis(x.ndim)
    shape, size = list(x.shape), x.shape[axis]
    if d.pick(0, 1):
        shape[axis] = d.randint(0, 3)
        return Draft("Concat", d.sample([x, x, d.like(x, *shape)], 3), {"axis": axis})
    if d.opset >= 18 and d.pick(0, 1):
        return Draft("Split", [x], {"axis": axis, "num_outputs": (count := d.pick(2, 3))}, count)
    cut = d.randint(0, size)
    return d.moved(13, Draft("Split", [x], {"axis": axis}, 2), split=[cut, size - cut])


@maker()
def slicing(d, x):
    axes = d.axes(x.ndim)
    starts, ends = ([d.pick(d.randint(-9, 9), end) for _ in axes] for end in (0, 1000))
    draft = d.moved(10, Draft("Slice", [x]), starts=starts, ends=ends, axes=axes)
    if d.opset >= 10 and d.pick(0, 1):
        draft.inputs.append(np.array([d.pick(1, 2, 3, -1, -2) for _ in axes]))
    return draft


@maker()
def padding(d, x):
    mode = d.pick("constant", "reflect", "edge", *["wrap"] * (d.opset >= 19))
    pads = [d.randint(-(size > 2), min(size - 1, 2)) for size in x.shape * 2]
    value = d.pick(None, 3.0 if d.opset < 11 else x.dtype.type(3))
    return d.moved(11, Draft("Pad", [x], {"mode": mode}), pads=pads, value=value)


@maker(weight=2)
def indexing(d, x):
    axis, op = d.axis(x.ndim), d.word("Gather GatherElements GatherND Compress Trilu Unique")
    size, low = x.shape[axis], -x.shape[axis] * (d.opset >= 11)
    if op == "Gather":
        indices = d.numpy.integers(low, size, d.ints(1, 3, d.pick(0, 1, 2)))
        return Draft(op, [x, np.asarray(indices, d.pick("i4", "i8"))], {"axis": axis})
    if op == "GatherElements":
        shape = [d.randint(1, n) for n in x.shape]
        return Draft(op, [x, d.numpy.integers(low, size, shape)], {"axis": axis})
    if op == "GatherND":
        sizes = np.array(x.shape[: d.randint(1, x.ndim)])
        return Draft(op, [x, d.numpy.integers(-sizes, sizes, (2, 3, len(sizes)))])
    if op == "Compress":
        return Draft(op, [x, d.numpy.random(size) < 0.7], d.some(axis=axis))
    if op == "Trilu":
        return Draft(op, [x, np.array(d.randint(-3, 3))], d.some(upper=0))
    return Draft(op, [x], d.some(axis=axis, sorted=0), 4)


@maker()
def scattering(d, x):
    reductions = {16: "add mul", 18: "max min mean"}
    known = " ".join(names for since, names in reductions.items() if d.opset >= since)
    options = d.some(reduction=d.word(known)) if known else {}
    # Without a reduction, ONNX lets no two updates meet.
    rows = d.ints(0, len(x) - 1, 4) if options else d.sample(range(len(x)), min(len(x), 2))
    updates = d.like(x, len(rows), *x.shape[1:])
    if d.opset >= 11 and d.pick(0, 1):
        return Draft("ScatterND", [x, np.array(rows)[:, None], updates], options)
    indices = np.broadcast_to(np.reshape(rows, (-1, *[1] * (x.ndim - 1))), updates.shape).copy()
    return Draft("ScatterElements" if d.opset >= 11 else "Scatter", [x, indices, updates], options)


@maker([4])
def blocks(d, x):
    if d.pick(0, 1):
        return Draft("SpaceToDepth", [x], {"blocksize": 2})
    return Draft("DepthToSpace", [x], {"blocksize": 2} | d.since(11, mode="CRD"))


@maker(range(6))
def making(d, x):
    if d.pick(0, 1):
        values = d.like(x, 2)
        indices, depth = d.numpy.integers(-3 * (d.opset >= 11), 5, (2, 3)), d.pick(4, 4.7)
        return Draft("OneHot", [indices, np.float32([depth]), values], d.some(axis=d.axis(3)))
    start, delta = d.randint(-9, 9) / 10, d.pick(0.1, 0.3, 0.25, -0.1, 0.7, 1)
    bounds = np.array([start, start + delta * d.randint(1, 12), delta], d.pick("f4", "f4", "f8"))
    return Draft("Range", list(map(np.asarray, bounds)))


@maker(weight=3)
def product(d, x):
    depth, width = x.shape[-1], d.randint(1, 20)
    if x.ndim == 2 and d.pick(0, 1, 1):
        options = d.some(alpha=0.7, beta=d.pick(0.0, 1.5), transA=1, transB=1)
        depth = x.shape[0] if "transA" in options else depth
        weight = d.like(x, *(depth, width)[:: -1 if "transB" in options else 1])
        return Draft("Gemm", [x, weight, d.like(x, *d.pick((), (width,), (1, width)))], options)
    if d.opset >= 12 and d.pick(0, 0, 1):
        equation = d.pick("...i,ij->...j", "...i,ij->j...", "...i,ij", "...i,ij->...ij")
        return Draft("Einsum", [x, d.like(x, depth, width)], {"equation": equation})
    shape = d.pick((depth,), (depth, width), (depth, width), (*x.shape[:-2], depth, width))
    return Draft("MatMul", [x, d.like(x, *shape)])


def window(d, x, dilates=True):
    rank = x.ndim - 2
    kernel = [d.randint(1, min(size, 4)) for size in x.shape[2:]]
    options = {"kernel_shape": kernel} | d.some(strides=d.ints(1, d.pick(2, 5), rank))
    if dilates:
        room = zip(x.shape[2:], kernel, strict=True)
        options |= d.some(dilations=[d.pick(1, 2) if n >= 2 * k else 1 for n, k in room])
    pads = {"pads": [d.randrange(size) for size in kernel * 2]}
    auto = {"auto_pad": d.word("SAME_UPPER SAME_LOWER VALID NOTSET")}
    return options | d.pick({}, pads, pads, auto, auto, auto | pads)


@maker(IMAGES, 4)
def convolution(d, x):
    options, channels = window(d, x), x.shape[1]
    group, filters = d.pick(1, 1, channels), d.randint(1, 3)
    kernel = d.pick(options.get, options.pop)("kernel_shape")
    bias = [d.like(x, filters * group)] * d.pick(0, 1)
    if d.pick(0, 1, 1):
        weight = d.like(x, filters * group, channels // group, *kernel)
        return Draft("Conv", [x, weight, *bias], options | {"group": group})
    strides = options.get("strides", [1] * len(kernel))
    options |= d.some(output_padding=[d.randrange(stride) for stride in strides])
    weight = d.like(x, channels, filters, *kernel)
    return Draft("ConvTranspose", [x, weight, *bias], options | {"group": group})


@maker(IMAGES, 4)
def pool(d, x):
    op = d.word("MaxPool AveragePool LpPool")
    if d.pick(0, 0, 0, 0, 1):
        return Draft(f"Global{op}", [x])
    dilations, ceil = {"MaxPool": (10, 10), "AveragePool": (19, 10), "LpPool": (18, 18)}[op]
    options = window(d, x, d.opset >= dilations) | d.since(ceil, ceil_mode=1)
    if op == "MaxPool":
        outputs = d.pick(1, 2) if d.opset >= 8 else 1
        return Draft(op, [x], options | d.since(8, storage_order=1), outputs)
    extra = d.some(p=d.pick(1, 3)) if op == "LpPool" else d.some(count_include_pad=1)
    return Draft(op, [x], options | extra)


@maker(IMAGES, 2)
def normalisation(d, x):
    channels, options = x.shape[1], d.some(epsilon=1e-3)
    scale, bias = d.like(x, channels), d.like(x, channels)
    match d.word("Batch Instance Group Layer RMS LRN MeanVariance"):
        case "Batch":
            statistics = [d.like(x, channels), abs(d.like(x, channels))]
            return Draft("BatchNormalization", [x, scale, bias, *statistics], options)
        case "Instance":
            return Draft("InstanceNormalization", [x, scale, bias], options)
        case "Group":
            options["num_groups"] = d.pick(1, channels)
            return Draft("GroupNormalization", [x, scale, bias], options)
        case "LRN":
            return Draft("LRN", [x], {"size": d.pick(1, 3, 5)} | d.some(alpha=0.1, bias=2.0))
        case "MeanVariance":
            return Draft("MeanVarianceNormalization", [x], {"axes": [0, *range(2, x.ndim)]})
        case kind:
            options["axis"] = axis = d.randrange(1, x.ndim)
            weights = [d.like(x, *x.shape[axis:]) for _ in range(1 + (kind == "Layer"))]
            return Draft(f"{kind}Normalization", [x, *weights], options)


@maker([3, 4, 4, 5], 5)
def resize(d, x):
    mode = d.pick("nearest", "nearest", "linear", *["cubic"] * (d.opset >= 11))
    factors = (0.3, 0.5, 0.7, 1 / 3, 0.9, 1, 1.2, 1.3, 1.5, 2, 2.4)[5 * (d.opset < 10) :]
    scales = np.float32([1, 1, *(d.choice(factors) for _ in x.shape[2:])])
    if d.opset < 10:
        draft = Draft("Upsample", [x], {"mode": mode})
        return d.moved(9, draft, scales=scales.tolist() if d.opset < 9 else scales)
    if d.opset == 10:
        return Draft("Resize", [x, scales], {"mode": mode})
    transformations = "half_pixel pytorch_half_pixel align_corners asymmetric tf_crop_and_resize"
    transformations += " half_pixel_symmetric" * (d.opset >= 19)
    options = {"mode": mode, "coordinate_transformation_mode": d.word(transformations)}
    if mode == "nearest":
        options |= d.some(nearest_mode=d.word("floor ceil round_prefer_ceil"))
    else:
        options |= d.since(18, antialias=1)
    if mode == "cubic":
        options |= d.some(exclude_outside=1, cubic_coeff_a=-0.5)
    none = np.float32([]) if d.opset < 13 else None
    roi, rank = none, x.ndim - 2
    if options["coordinate_transformation_mode"] == "tf_crop_and_resize":
        starts, ends = (np.float32(d.ints(*span, rank)) / 10 for span in ((-1, 4), (6, 11)))
        roi = np.float32([0, 0, *starts, 1, 1, *ends])
    if d.pick(0, 1):
        return Draft("Resize", [x, roi, scales], options)
    sizes = [*x.shape[:2], *(d.randint(1, 2 * size + 1) for size in x.shape[2:])]
    if d.opset >= 18 and roi is None and d.pick(0, 0, 1):
        options |= {"axes": list(range(2, x.ndim))}
        options |= d.some(keep_aspect_ratio_policy=d.pick("not_larger", "not_smaller"))
        sizes = sizes[2:]
    return Draft("Resize", [x, roi, none, np.array(sizes)], options)


@maker([4])
def sampling(d, x):
    if d.pick(0, 1):
        mode = d.word("nearest linear cubic" if d.opset >= 20 else "nearest bilinear bicubic")
        options = d.some(mode=mode, padding_mode=d.word("border reflection"), align_corners=1)
        return Draft("GridSample", [x, d.like(x, len(x), 3, 4, 2)], options)
    corners = d.numpy.uniform(0, 3, (3, 2, 2)).cumsum(1).reshape(3, 4).astype(x.dtype)
    options = d.some(output_height=2, output_width=3, sampling_ratio=2, spatial_scale=0.7)
    options |= d.some(mode="max") | d.since(16, coordinate_transformation_mode="output_half_pixel")
    return Draft("RoiAlign", [x, corners, np.array(d.ints(0, len(x) - 1, 3))], options)


@maker([3])
def recurrent(d, x):
    op, gates = d.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    options = {"hidden_size": 3} | d.some(direction=d.word("reverse bidirectional"), clip=0.7)
    ways = 1 + (options.get("direction") == "bidirectional")
    shapes = [(ways, gates * 3, x.shape[2]), (ways, gates * 3, 3), (ways, gates * 6)]
    lengths = d.pick(None, np.int32(d.ints(1, len(x), x.shape[1])))
    return Draft(op, [x, *(d.like(x, *shape) for shape in shapes), lengths], options, 2)


@maker([4])
def attention(d, x):
    batch, heads, queries, width = x.shape
    keys, shared = d.randint(1, 6), d.pick(1, heads)
    k, v = d.like(x, batch, shared, keys, width), d.like(x, batch, shared, keys, d.randint(1, 5))
    mask = d.pick(None, d.like(x, queries, keys))
    return Draft("Attention", [x, k, v, mask], d.some(scale=0.3, is_causal=1, softcap=2.0))


def first_tensor(d):
    rank = d.pick(1, 2, 2, 3, 3, 4, 4, 4, 4, 5)
    while prod(shape := [*d.ints(1, 4, min(rank - 1, 2)), *d.ints(1, 24, max(rank - 2, 1))]) > 2000:
        pass
    return d.like(np.empty(0, d.pick(*["f4"] * 7, "f2", "f2", "f8", "i4", "i8")), *shape)


def random_node(d, x, after):
    """An activation often follows a product, since optimisers fuse the two."""
    if after in ("Conv", "Gemm") and d.pick(0, 1):
        return d.pick(activation, activation, activation, clip, binary)(d, x)
    return d.choice([make for make, ranks in MAKERS if x.ndim in ranks])(d, x)
