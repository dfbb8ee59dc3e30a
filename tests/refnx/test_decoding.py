"""Prompts and greedy steps, on a decoder of one layer."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper
from rich.console import Console

import refnx
from refnx import RefnxError
from refnx.cli import main
from refnx.storage.golden_folders import open_samples
from tests.support import language_nodes as nodes
from tests.support.models import model_of

tokenizers = pytest.importorskip("tokenizers")

RANDOM = np.random.default_rng(1)
WEIGHTS = {
    name: RANDOM.standard_normal(shape, np.float32) / size
    for name, shape, size in [("table", (26, 128), 0.5), ("head", (64, 26), 4)]
}
WEIGHTS |= dict(zip(("cos", "sin"), nodes.tables(64, 8), strict=True))
WEIGHTS |= {"one": np.array(1), "axes": np.array([1])}
PROMPT, IDS = "refnx", [17, 4, 5, 13, 23]


@pytest.fixture
def decoder(tmp_path):
    make, caches = helper.make_node, ["past_key_values.0.key", "past_key_values.0.value"]
    outputs = ["logits", "present.0.key", "present.0.value"]
    inputs = ["x", "", "", *caches, "last", "total", "cos", "sin", "position_ids"]
    options = {"domain": "com.microsoft", "num_heads": 4, "kv_num_heads": 2, "do_rotary": 1}
    graph = [
        make("Gather", ["table", "input_ids"], ["x"]),
        make("ReduceSum", ["attention_mask", "axes"], ["count"], keepdims=0),
        make("Sub", ["count", "one"], ["last"]),
        make("ReduceMax", ["count"], ["total"], keepdims=0),
        make("GroupQueryAttention", inputs, ["y", *outputs[1:]], **options),
        make("MatMul", ["y", "head"], ["logits"]),
    ]
    model, port = model_of(graph, {}, outputs, weights=WEIGHTS), helper.make_tensor_value_info
    for name in ("input_ids", "attention_mask", "position_ids"):
        length = "total_" * ("mask" in name) + "sequence_length"
        model.graph.input.append(port(name, onnx.TensorProto.INT64, ["batch", length]))
    shape = ["batch", 2, "past_sequence_length", "kv_cache_dim"]
    model.graph.input.extend(port(name, onnx.TensorProto.FLOAT, shape) for name in caches)
    (tmp_path / "onnx").mkdir()
    onnx.save(model, path := tmp_path / "onnx" / "model.onnx")
    letters = tokenizers.models.BPE({chr(97 + code): code for code in range(26)}, [])
    # Many a tokenizer.json keeps the settings of training, which must not reach a prompt.
    cut = {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0}
    pad = {"direction": "Right", "strategy": {"Fixed": 9}, "pad_to_multiple_of": None}
    pad |= {"pad_id": 0, "pad_type_id": 0, "pad_token": "a"}
    saved = json.loads(tokenizers.Tokenizer(letters).to_str()) | {"truncation": cut, "padding": pad}
    (tmp_path / "tokenizer.json").write_text(json.dumps(saved))
    return path


def continued(ids, count):
    """With no cache, in binary64."""
    for _ in range(count):
        parts = np.split(WEIGHTS["table"][ids][None], [64, 96], 2)
        inputs = [*parts, *np.zeros((2, 1, 2, 0, 16)), None, None, WEIGHTS["cos"], WEIGHTS["sin"]]
        y = nodes.grouped_attention(inputs, nodes.ROTARY)[0]
        ids = [*ids, int((y[0, -1] @ WEIGHTS["head"]).argmax())]
    return ids[-count:]


def test_a_golden_of_a_prompt_and_its_steps(decoder, tmp_path, capsys):
    out, expected = tmp_path / "golden", continued(IDS, 7)
    assert len(set(expected)) > 2
    options = ["--prompt", PROMPT, "--steps", "6", "--out", str(out)]
    assert main(["golden", "--model", str(decoder), *options]) == 0
    assert f"tokens {' '.join(map(str, expected))}\n" in capsys.readouterr().out
    first, *_, last = open_samples(out)
    assert first["input_ids"].tolist() == [IDS]
    assert first["past_key_values.0.key"].shape == (1, 2, 0, 16)
    assert (last["position_ids"].tolist(), last["attention_mask"].shape) == ([[10]], (1, 11))
    assert refnx.verify(out)


def test_steps_follow_given_tokens_too(decoder, tmp_path):
    golden = refnx.write_golden(decoder, tmp_path / "g", inputs={"input_ids": [IDS[:3]]}, steps=2)
    assert list(golden.tokens) == continued(IDS[:3], 3)


def decoding_of(model, tmp_path, **options):
    report = refnx.run_audit(model, steps=3, json=tmp_path / "report.json", **options)
    return report, json.loads((tmp_path / "report.json").read_text())["decoding"]


def test_an_audit_of_steps_on_a_runner_and_of_their_dump(decoder, tmp_path):
    refnx.run(decoder, tmp_path / "dump", prompt=PROMPT, steps=3, keep="all")
    for source in ({"on": "fast", "prompt": PROMPT}, {"outputs": tmp_path / "dump"}):
        report, found = decoding_of(decoder, tmp_path, html=tmp_path / "report.html", **source)
        assert (report.verdict, found["first_difference"]) == ("ok", None)
        assert [step["token"] for step in found["steps"]] == continued(IDS, 4)
        assert max(step["kl_divergence"] for step in found["steps"]) < 1e-9


def test_the_report_names_the_step_at_which_the_tokens_part(decoder, tmp_path):
    refnx.write_golden(decoder, tmp_path / "golden", prompt=PROMPT, steps=3)
    outputs = [{n: x[n] for n in x.with_role("output")} for x in open_samples(tmp_path / "golden")]
    right = outputs[3]["logits"][0, 0].astype(float)
    outputs[3]["logits"] = wrong = outputs[3]["logits"] + 29 * np.eye(26, dtype="f4")[25]
    report, found = decoding_of(decoder, tmp_path, outputs=outputs, prompt=PROMPT)
    assert (report.verdict, found["first_difference"]) == ("fault", 3), report.first_bad
    shown = "".join(segment.text for segment in Console(width=400).render(report))
    assert "The tokens part at step 3: the run chose 25 'z'" in " ".join(shown.split())
    p, q = (np.exp(x) / np.exp(x).sum() for x in (right, wrong[0, 0].astype(float)))
    assert found["steps"][3]["kl_divergence"] == pytest.approx(p @ np.log(p / q))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"prompt": ""}, "the prompt has no token"),
        ({"prompt": "a\udc80"}, "the prompt: "),
        ({"steps": -1}, "steps cannot be -1"),
        ({"steps": 10**9}, "exceed the limit"),
        (
            {"prompt": "ab", "steps": 1, "inputs": {"attention_mask": [[1, 0]]}},
            "pad prompts on the",
        ),
        ({"prompt": "a" * 63, "steps": 2}, "sample 2: .*index 64 is out of range"),
    ],
)
def test_bad_options(options, cause, decoder, tmp_path):
    with pytest.raises(RefnxError, match=cause):
        refnx.write_golden(decoder, tmp_path / "golden", **options)
    assert not (tmp_path / "golden").exists()


def test_what_a_prompt_needs(decoder, tmp_path):
    with pytest.raises(RefnxError, match="need the input 'input_ids' and the output 'logits'"):
        refnx.write_golden("resblock", tmp_path / "golden", prompt="a")
    (tmp_path / "tokenizer.json").write_text("{")
    with pytest.raises(RefnxError, match=r"tokenizer\.json: EOF"):
        refnx.write_golden(decoder, tmp_path / "golden", prompt="a")
    (tmp_path / "tokenizer.json").unlink()
    with pytest.raises(RefnxError, match=r"needs a tokenizer\.json beside"):
        refnx.write_golden(decoder, tmp_path / "golden", prompt="a")
