"""A quantised model against ONNX Runtime.

One last-place difference can flip a rounding to 8 bits, and later layers magnify that: on this
model, ONNX Runtime differs from itself by up to 13% when its optimiser is turned off. So nodes are
compared on equal inputs.
"""

import numpy as np
import onnx
import pytest

import refnx
from tests.support.models import assert_identical, model_of

pytestmark = pytest.mark.slow

QUANTISED = ("DynamicQuantizeLinear", "MatMulInteger", "DequantizeLinear")


def test_each_quantised_node_of_minilm_gives_onnx_runtimes_bits():
    import onnxruntime
    from huggingface_hub import hf_hub_download

    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))
    nodes = [node for node in model.graph.node if node.op_type in QUANTISED]
    assert {node.op_type for node in nodes} == set(QUANTISED)
    names = sorted({name for node in nodes for name in (*node.input, *node.output)})
    ids = np.random.default_rng(0).integers(1000, 20_000, (2, 64))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    ours = dict(zip(names, refnx.Interpreter(model).run(names, feeds), strict=True))
    options = onnxruntime.SessionOptions()
    # Without it, products on AVX2 saturate at 16 bits.
    options.add_session_config_entry("session.x64quantprecision", "1")
    for node in nodes:
        inputs = {name: ours[name] for name in node.input}
        constant = node.input[1::2] if node.op_type == "MatMulInteger" else ()
        weights = {name: inputs.pop(name) for name in constant}
        alone = model_of([node], inputs, node.output, opset=11, weights=weights)
        theirs = onnxruntime.InferenceSession(alone.SerializeToString(), options).run(None, inputs)
        for name, expected in zip(node.output, theirs, strict=True):
            assert_identical(ours[name], expected)
