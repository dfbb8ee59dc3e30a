"""Random graphs that ONNX's checker passes and ONNX Runtime runs. refnx has no say in them."""

from dataclasses import dataclass, field

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from tests.peers.known_faults import beyond_refnx, known_fault
from tests.peers.random_nodes import Draw, first_tensor, random_node

LEVELS = onnxruntime.GraphOptimizationLevel


def session(model, level=LEVELS.ORT_DISABLE_ALL, save_as=""):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath = level, str(save_as)
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def every_tensor(model, feeds):
    """What ONNX Runtime computes for each node, with its optimiser off."""
    exposed = onnx.ModelProto.FromString(model.SerializeToString())
    names = [name for node in model.graph.node for name in node.output if name]
    del exposed.graph.output[:]
    exposed.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    return dict(zip(names, session(exposed).run(names, feeds), strict=True))


@dataclass
class RandomGraph:
    opset: int
    feeds: dict
    nodes: list = field(default_factory=list)
    weights: dict = field(default_factory=dict)
    # For each node's name, what it was made from.
    drafts: dict = field(default_factory=dict)
    tensors: dict = field(default_factory=dict)
    # The name of the last node, if ONNX Runtime is known to get it wrong.
    excused: str | None = None

    def model(self):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feeds.items()
        ]
        read = {name for node in self.nodes for name in node.input}
        ends = [name for node in self.nodes for name in node.output if name not in read]
        weights = [numpy_helper.from_array(x, name) for name, x in self.weights.items()]
        outputs = list(map(helper.make_empty_tensor_value_info, ends))
        graph = helper.make_graph(self.nodes, "random", inputs, outputs, weights)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def with_node(self, draft, source, x):
        """None if the node is not valid here, or ONNX Runtime cannot run it."""
        name, weights, inputs = f"n{len(self.nodes)}", dict(self.weights), []
        for index, value in enumerate(draft.inputs):
            inputs.append("" if value is None else source if value is x else f"{name}.w{index}")
            if value is not None and value is not x:
                weights[inputs[-1]] = np.asarray(value)
        outputs = [f"{name}.y{index}" for index in range(draft.outputs)]
        node = helper.make_node(draft.op, inputs, outputs, name, **draft.attributes)
        drafts = self.drafts | {name: draft}
        grown = RandomGraph(self.opset, self.feeds, [*self.nodes, node], weights, drafts)
        # ONNX Runtime checks each node against its schema. Its errors share no base class.
        try:
            grown.tensors = every_tensor(grown.model(), self.feeds)
        except Exception:
            return None
        return grown


def random_graph(seed):
    """Each node reads the one before, unless that gave a tensor that is no use as an operand."""
    d = Draw(seed)
    source, x = "x", first_tensor(d)
    graph, size = RandomGraph(d.opset, {source: x}), d.randint(2, 6)
    for _ in range(30):
        draft = random_node(d, x, graph.nodes and graph.nodes[-1].op_type)
        if beyond_refnx(draft) or not (grown := graph.with_node(draft, source, x)):
            continue
        graph, y = grown, grown.tensors[name := grown.nodes[-1].output[0]]
        if known_fault(draft, y):
            graph.excused = graph.nodes[-1].name
        if len(graph.nodes) == size or graph.excused:
            break
        if 0 < y.size < 5000 and y.ndim < 6 and y.dtype != bool and (abs(y) < 1e4).all():
            source, x = name, y
    return graph
