"""Models as onnxruntime-genai's builder writes them, against ONNX Runtime and transformers."""

import json
import shutil

import onnx
import pytest

import refnx
from refnx.storage.golden_folders import open_samples
from tests.support.marks import thorough
from tools.language_models import PRETRAINED, SEEDED, built, checkpoint
from tools.pretrained import FOLDER

pytestmark = pytest.mark.slow

# Longer than the seeded models' windows.
PROMPT = "The capital of France is"
FAMILIES = ["llama", "qwen3", "gemma3", "phi3"]
OTHERS = [name for name in SEEDED if name not in FAMILIES]
# For DirectML, the builder's f32 models and its gpt-oss are not valid graphs. It quantises gpt-oss
# only from MXFP4.
BUILDS = [
    (name, precision, provider)
    for name in SEEDED
    for precision in ("fp32", "fp16", "int4")
    for provider in ("cpu", "webgpu", "dml")
    if (precision, provider) != ("fp32", "dml")
    and not (name == "gpt-oss" and (precision == "int4" or provider == "dml"))
]
USUAL = [build for build in BUILDS if build[0] in FAMILIES and build[1] == "int4"]
UNCAPPED = "gemma2", "fp32", "webgpu"
USUAL += [
    UNCAPPED,
    ("llama", "fp16", "webgpu"),
    ("gemma2", "fp16", "dml"),
    ("gpt-oss", "fp32", "cpu"),
]


@pytest.mark.parametrize("name", [*FAMILIES, "gpt-oss", *thorough(*OTHERS[:-1], PRETRAINED)])
def test_eight_greedy_tokens_are_those_of_transformers(name, tmp_path):
    import torch
    import transformers

    path = built(name, "fp32", "cpu", FOLDER)
    golden = refnx.write_golden(path, tmp_path / "golden", prompt=PROMPT, steps=7)
    ids = torch.tensor(open_samples(golden.folder)[0]["input_ids"])
    model = transformers.AutoModelForCausalLM.from_pretrained(
        checkpoint(name, FOLDER), dtype=torch.float32, attn_implementation="eager"
    )
    for _ in range(8):
        ids = torch.cat([ids, model(ids).logits[:, -1:].argmax(-1)], 1)
    assert list(golden.tokens) == ids[0, -8:].tolist()


def audit(name, precision, provider, **options):
    path = built(name, precision, provider, FOLDER)
    runner = "webgpu" if provider == "webgpu" else "cpu"
    report = refnx.run_audit(path, on=runner, prompt=PROMPT, **options)
    bad = {node.cause for node in report.nodes if node.verdict in ("fault", "unjudged")}
    # A true fault, which the test below shows. In f16 it is smaller than rounding.
    assert bad == ({"softcap-ignored"} if (name, precision, provider) == UNCAPPED else set())
    return report, json.loads(report.json())


@pytest.mark.parametrize(
    "build", [*USUAL, *thorough(*(x for x in BUILDS if x not in USUAL))], ids="-".join
)
def test_every_node_agrees_with_onnx_runtime(build, request):
    if build[2] == "webgpu":
        request.getfixturevalue("webgpu")
    # ONNX Runtime's CPU provider fails on the second step of these.
    stops = build[1:] == ("fp16", "cpu")
    _, found = audit(*build, steps=0 if stops else 2)
    assert max(step["kl_divergence"] for step in found["decoding"]["steps"]) < 0.05


def test_webgpu_s_attention_gives_the_same_bits_with_any_cap(webgpu, tmp_path):
    model, shown = onnx.load(path := built(*UNCAPPED, FOLDER)), []
    for cap in (50.0, 0.5):
        for attribute in (
            a for node in model.graph.node for a in node.attribute if a.name == "softcap"
        ):
            attribute.f = cap
        onnx.save(model, changed := path.with_name(f"cap-{cap}.onnx"))
        refnx.run(changed, on="webgpu", prompt=PROMPT, out=tmp_path / f"{cap}")
        shown.append(open_samples(tmp_path / f"{cap}")[0]["logits"].tobytes())
    assert shown[0] == shown[1]


def test_a_pretrained_model_with_int8_activations():
    report, found = audit(PRETRAINED, "int4", "cpu", steps=1)
    causes = {node.op: node.cause for node in report.nodes if node.verdict != "ok"}
    assert causes == {"MatMulNBits": "int8-activations"}
    assert max(step["kl_divergence"] for step in found["decoding"]["steps"]) < 0.05


def test_the_ranking_and_the_repair_of_int4_weights(tmp_path):
    quantised, floats = (built("qwen2", kind, "cpu", FOLDER) for kind in ("int4", "fp32"))
    options = {"prompt": PROMPT, "baseline": floats, "budget": 0.1}
    before = json.loads(refnx.run_audit(quantised, on="cpu", **options).json())["baseline"]
    assert {loss["nodes"][0].rpartition("/")[2] for loss in before["losses"]} == {
        "Gather",
        "MatMul",
    }
    refnx.run_forecast(quantised, repair=tmp_path / "repaired.onnx", **options)
    assert "MatMulNBits" in {
        node.op_type for node in onnx.load(tmp_path / "repaired.onnx").graph.node
    }
    shutil.copy(quantised.with_name("tokenizer.json"), tmp_path)
    after = refnx.run_audit(tmp_path / "repaired.onnx", on="cpu", **options)
    errors = [
        x["outputs"][-1]["relative_l2"] for x in (before, json.loads(after.json())["baseline"])
    ]
    assert errors[0] > 0.2
    assert errors[1] < 0.11
