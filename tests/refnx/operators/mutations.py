"""A valid node for every version of every operator, and seeded ways to damage one."""

import inspect
import warnings
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache
from math import prod
from typing import get_args

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend.test.loader import load_model_tests

from refnx import RefnxError, backend
from refnx.graph.ir import Node
from refnx.graph.values import DTYPES
from refnx.operators.registry import OPERATORS, find
from tests.refnx.operators.test_control import parsed
from tests.refnx.operators.test_node_tests import data_of
from tests.refnx.test_microsoft import WITH_KERNELS
from tests.refnx.test_microsoft_quantised import QUANTISED
from tests.support.language_nodes import LANGUAGE_NODES
from tests.support.models import f32, normal


@dataclass(frozen=True)
class Case:
    op: str
    # An array, a list of them for a sequence, or None for an input that is left out.
    inputs: list
    attributes: dict
    opset: int
    outputs: int = 1
    domain: str = ""

    @property
    def node(self):
        names = tuple("" if x is None else f"in{i}" for i, x in enumerate(self.inputs))
        results = tuple(f"out{i}" for i in range(self.outputs))
        return Node(self.op, names, results, self.attributes, domain=self.domain)

    @property
    def operator(self):
        return find(self.node, {self.domain: self.opset})

    def model_and_feeds(self):
        ours, feeds = self.node, {}
        node = helper.make_node(self.op, ours.inputs, ours.outputs, domain=self.domain)
        for name, value in self.attributes.items():
            kind = onnx.AttributeProto.INTS if isinstance(value, list) and not value else None
            node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
        graph = helper.make_graph([node], "case", [], [])
        for name, value in zip(ours.inputs, self.inputs, strict=True):
            if name:
                feeds[name] = value
                graph.input.append(_port(name, value))
        graph.output.extend(map(helper.make_empty_tensor_value_info, ours.outputs))
        opsets = [helper.make_opsetid(*pair) for pair in {"": 17, self.domain: self.opset}.items()]
        return helper.make_model(graph, opset_imports=opsets), feeds

    def run(self, **options):
        return list(backend.run_model(*self.model_and_feeds(), **options))

    def __str__(self):
        def shown(x):
            if not isinstance(x, np.ndarray):
                return str(x and [shown(item) for item in x])
            return f"{x.dtype}{list(x.shape)}{x.ravel().tolist() if x.size < 9 else ''}"

        plain = {k: v for k, v in self.attributes.items() if not isinstance(v, onnx.GraphProto)}
        return f"{self.op}-{self.opset}({', '.join(map(shown, self.inputs))}) {plain}"


def _port(name, value):
    if isinstance(value, np.ndarray):
        return helper.make_empty_tensor_value_info(name)
    code = helper.np_dtype_to_tensor_dtype(value[0].dtype) if value else onnx.TensorProto.FLOAT
    return helper.make_tensor_sequence_value_info(name, code, None)


def _node_tests():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = load_model_tests(kind="node")
    for test in tests:
        (node, *others), opset = test.model.graph.node, test.model.opset_import[0].version
        if others or node.domain:
            continue
        names = [port.name for port in test.model.graph.input]
        given = dict(zip(names, data_of(test)[0], strict=True))
        inputs = [
            x if isinstance(x, list | None) else np.asarray(x) for x in map(given.get, node.input)
        ]
        values = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        values = {name: x.decode() if isinstance(x, bytes) else x for name, x in values.items()}
        if all(getattr(x, "size", 0) < 5000 for x in inputs):
            yield Case(node.op_type, inputs, values, opset, len(node.output))


def _others():
    """What ONNX's tests lack: older forms, random and sequence operators, and com.microsoft."""
    x, image, row, one = normal(2, 3), normal(1, 4, 2, 4), normal(4), np.array(1)
    step = parsed("g (a, b) => (c, d) { c = Add(a, b) d = Neg(c) }").graph
    counted = parsed("g (i, c, a) => (go, b, float d) { go = Identity(c) b = Neg(a) d = Neg(b) }")
    norm = {"groups": 2, "activation": 1}
    yield from (
        Case("Slice", [x], {"starts": [0, 1], "ends": [2, 3], "axes": [0, 1]}, 9),
        Case("Pad", [x], {"pads": [0, 1, 1, 0]}, 10),
        Case("Unsqueeze", [x], {"axes": [1]}, 11),
        Case("Squeeze", [image], {"axes": [0]}, 11),
        Case("TopK", [x], {"k": 2}, 9, 2),
        Case("Resize", [image, f32(1, 1, 2, 0.5)], {}, 10),
        Case("Upsample", [image], {"scales": [1.0, 1.0, 2.0, 2.0]}, 7),
        Case("GroupNormalization", [image, row[:2], row[2:]], {"num_groups": 2}, 18),
        Case("GlobalLpPool", [image], {"p": 3}, 22),
        Case("Multinomial", [x], {"sample_size": 2}, 22),
        Case("Loop", [np.array(2), np.array(True), x], {"body": counted.graph}, 21, 2),
        Case("Scan", [one[None], x[:1], x[None]], {"body": step, "num_scan_inputs": 1}, 8, 2),
        Case("Clip", [x], {"min": 0.0}, 7),
        Case("Reshape", [x], {"shape": [3, -1]}, 4),
        Case("MemcpyFromHost", [x], {}, 17),
        Case("MemcpyToHost", [x], {}, 17),
        Case("Mish", [x], {}, 22),
        Case("RoiAlign", [image, f32([0, 0, 3, 1]), np.array([0])], {"output_width": 2}, 10),
        Case("SequenceEmpty", [], {}, 11),
        Case("SequenceConstruct", [x, x], {}, 11),
        Case("SequenceLength", [[x, x]], {}, 11),
        Case("ConcatFromSequence", [[x, x]], {"axis": 1}, 11),
        Case("Optional", [x], {}, 15),
    )
    yield from (Case(op, [x], {"axes": [1]}, 11) for _, op in OPERATORS if op.startswith("Reduce"))
    geometry = {"shape": [2, 2], "strides": [1, 3], "offset": 1}
    for op, inputs, attributes in [
        ("View", [x], geometry),
        ("Overwrite", [x, normal(2, 2)], geometry),
        ("MayRound", [x], {"to": onnx.TensorProto.FLOAT16}),
        ("ArgSort", [x], {"axis": 1, "descending": 1, "stable": 0}),
    ]:
        yield Case(op, inputs, attributes, 1, 1, "refnx")
    small, fp8 = normal(3, 32).astype(DTYPES["float8_e4m3fn"]), onnx.TensorProto.FLOAT8E4M3FN
    for scales in ([f32(2), f32(3)], [normal(3, 2), normal(2, 3)]):
        yield Case("ScaledMatMul", [small, small.T, *scales], {"block_size": 16}, 1, 1, "refnx")
    for scaling, outputs in (("row", 2), ("mx", 2), ("nvfp4", 3)):
        yield Case(
            "Quantize", [normal(3, 32)], {"to": fp8, "scaling": scaling}, 1, outputs, "refnx"
        )
    for op in ("SequenceAt", "SequenceErase"):
        yield Case(op, [[x, x], one], {}, 11)
    for op in ("RandomUniform", "RandomNormal"):
        yield from (Case(op, [], {"shape": [2, 9]}, 22), Case(f"{op}Like", [x], {}, 22))
    for op, inputs, outputs, attributes in [
        *WITH_KERNELS,
        *QUANTISED,
        *((op, inputs, count, attributes) for op, count, inputs, attributes in LANGUAGE_NODES),
        ("GroupNorm", [image, row, row], 1, norm),
        ("SkipGroupNorm", [image, row, row, row[None], row], 2, norm),
        ("BiasAdd", [image, row, image], 1, {}),
        ("BiasSplitGelu", [image, row], 1, {}),
        ("NhwcConv", [image, normal(4, 2, 2, 4), row], 1, {}),
    ]:
        opset, domain = (1, "com.microsoft") if ("com.microsoft", op) in OPERATORS else (17, "")
        yield Case(op, inputs, attributes, opset, outputs, domain)


@cache
def valid_cases():
    """For each (domain, operator, first opset of a version), the cases that run."""
    found = defaultdict(list)
    for case in (*_node_tests(), *_others()):
        for version in OPERATORS.get((case.domain, case.op), ()):
            own = version is case.operator or case.domain
            moved = case if own else replace(case, opset=max(version.since, 7))
            try:
                moved.run()
            except RefnxError:
                continue
            found[case.domain, case.op, version.since].append(moved)
    return dict(found)


_INTEGERS = [
    0,
    0,
    1,
    1,
    -1,
    -1,
    2,
    2,
    3,
    -2,
    4,
    5,
    -5,
    7,
    33,
    70,
    2**31,
    2**62,
    2**63 - 1,
    -(2**63),
]
_FLOATS = [0.0, -0.0, 0.5, 1.0, -1.0, 2.0, 1e-30, 1e30, -1e30, np.inf, -np.inf, np.nan]
_COMMON_TYPES = ["float32", "float16", "float64", "int64", "int32", "uint8", "uint64", "bool"]
_WORDS = ["", "x", "SAME_UPPER", "VALID", "cubic", "linear", "mean", "max", "ii", "i,i", "...->"]


def _as_type(x, dtype):
    with np.errstate(all="ignore"):
        return x.astype(np.float64).astype(dtype)


def _resized(x, shape):
    """With many axes a small change makes a huge array, and then `x` stays as it is."""
    return np.resize(x, shape) if prod(size or 1 for size in shape) < 100_000 else x


def _any_type(random):
    return DTYPES[random.choice(random.choice([_COMMON_TYPES, list(DTYPES)]))]


def _damaged_array(x, random):
    shape, axis = list(x.shape), random.randrange(x.ndim + 1)
    match random.randrange(9):
        case 0:
            return _as_type(x, _any_type(random))
        case 1 | 2 if x.size:
            x, floats = x.copy(), "float" in x.dtype.name
            value = np.array(random.choice(_FLOATS if floats else _INTEGERS))
            with np.errstate(all="ignore"):
                x.reshape(-1)[random.randrange(x.size)] = value.astype(x.dtype)
            return x
        case 3 if x.ndim < 64:
            shape.insert(axis, random.choice([1, 1, 2]))
        case 4:
            del shape[axis - 1 : axis]
        case 5:
            shape = random.choice([[], [0], [1], [x.size], shape[::-1], shape[:1], shape[:2]])
        case _ if shape:
            size = shape[axis - 1]
            shape[axis - 1] = random.choice([0, 0, 1, 2, size + 1, 2 * size, max(size - 1, 0), 40])
    return _resized(x, shape)


def _attribute_types(operator):
    functions = filter(None, (operator.function, operator.attributes_of))
    return {
        name: (parameter.annotation, *get_args(parameter.annotation))
        for function in functions
        for name, parameter in inspect.signature(function, eval_str=True).parameters.items()
        if parameter.kind == parameter.KEYWORD_ONLY
    }


def _damaged_attribute(value, types, random):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.from_array(_damaged_array(numpy_helper.to_array(value), random))
    for kind, choices in ((float, _FLOATS), (int, _INTEGERS), (str, _WORDS)):
        if kind in types:
            return random.choice(choices)
        if list[kind] in types:
            items = list(value or random.choices(choices[:8], k=random.randrange(1, 5)))
            at = random.randrange(len(items))
            items[at : at + random.choice([0, 1, 1])] = random.choices(
                choices, k=random.random() < 0.8
            )
            return items
    return None


def _damaged_once(case, random):
    inputs, attributes = list(case.inputs), dict(case.attributes)
    arrays = [i for i, x in enumerate(inputs) if isinstance(x, np.ndarray)]
    at, types = random.randrange(len(inputs) + 1), _attribute_types(case.operator)
    match random.randrange(13):
        case 0 | 1 | 2 if types:
            name = random.choice(list(types))
            attributes[name] = _damaged_attribute(attributes.get(name), types[name], random)
        case 3:
            spare = [None, np.array(1), f32(1), [], *case.inputs]
            inputs[at : at + 1] = [random.choice(spare)]
        case 4:
            return replace(case, outputs=random.randrange(1, case.outputs + 3))
        # The next three keep the inputs consistent with each other, to get past the first checks.
        case 5 if arrays:
            old, new = inputs[random.choice(arrays)].dtype, _any_type(random)
            for i in arrays:
                inputs[i] = _as_type(inputs[i], new) if inputs[i].dtype == old else inputs[i]
        case 6 | 7 if sizes := [n for i in arrays for n in inputs[i].shape]:
            old, new = random.choice(sizes), random.choice([0, 0, 1, 3])
            for i in arrays:
                inputs[i] = _resized(inputs[i], [new if n == old else n for n in inputs[i].shape])
        case 8 if arrays:
            rank, new = (
                inputs[random.choice(arrays)].ndim,
                random.choice([0, 1, 2, 3, 4, 5, 9, 20, 64]),
            )
            for i in arrays:
                if inputs[i].ndim == rank:
                    inputs[i] = _resized(inputs[i], (*inputs[i].shape, *[1] * new)[:new])
        case _ if inputs:
            x = inputs[at - 1]
            if isinstance(x, np.ndarray):
                inputs[at - 1] = _damaged_array(x, random)
            elif x:
                inputs[at - 1] = [*x[:-1], _damaged_array(x[-1], random)]
    kept = {name: value for name, value in attributes.items() if value is not None}
    return replace(case, inputs=inputs, attributes=kept)


def damaged(case, random):
    """The case with one to three changes to its inputs, attributes or number of outputs."""
    for _ in range(random.choice([1, 1, 2, 3])):
        case = _damaged_once(case, random)
    return case
