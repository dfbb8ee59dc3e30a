"""Graphs from what torch.save writes, against PyTorch and transformers."""

import argparse
import collections
import random
import re

import numpy as np
import pytest

import refnx
from refnx.frontends.sources import load_model
from refnx.frontends.vit.checkpoint import open_checkpoint
from tests.support.command import assert_refused, refnx_command
from tests.vit.support import assert_precision_rules

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def torch():
    import torch

    return torch


def pose(*arguments, **options):
    from tests.vit.oracle import Pose

    return Pose(*arguments, **options)


def built(torch, content, folder, variant, *options, precision="f32"):
    torch.save(content, folder / "pose.ckpt")
    command = ("vit", "--checkpoint", folder / "pose.ckpt", "--variant", variant)
    outcome = refnx_command(
        *command, "--precision", precision, "--out", folder / "m.onnx", *options
    )
    assert outcome.status == 0, outcome
    return folder / "m.onnx"


def largest_error(path, x, expected, interpreter=None):
    model = load_model(path)
    run = (interpreter or refnx.Interpreter)(model).run
    outputs = run(None, {model.graph.inputs[0].name: x.numpy()})
    assert [(p.name, p.shape[-1]) for p in model.graph.outputs] == [
        (name, theirs.shape[-1]) for name, theirs in expected.items()
    ]
    assert [ours.shape for ours in outputs] == [theirs.shape for theirs in expected.values()]
    pairs = zip(outputs, expected.values(), strict=True)
    return max(np.abs(ours - theirs.numpy()).max() for ours, theirs in pairs)


@pytest.mark.parametrize(
    ("variant", "shape", "width", "heads", "padding", "options"),
    [
        ("tokens", (1, 7, 1280), 1280, 16, 2, ()),
        ("heatmaps", (1, 3, 256, 192), 128, 2, 2, ()),
        ("heatmaps", (1, 3, 256, 192), 96, 4, 0, ("--heads", 4, "--patch-padding", 0)),
        ("wilor", (1, 210, 192), 192, 3, 2, ()),
        ("hmr2", (1, 3, 256, 192), 128, 2, 2, ()),
    ],
)
def test_variants(torch, tmp_path, variant, shape, width, heads, padding, options):
    import refnx.fast

    model = pose(variant, width, heads, padding)
    x = torch.randn(shape)
    path = built(torch, {"state_dict": model.state_dict()}, tmp_path, variant, *options)
    for interpreter in (refnx.Interpreter, refnx.fast.Interpreter):
        assert largest_error(path, x, model(x), interpreter) < 1e-4
    path = built(torch, model.state_dict(), tmp_path, variant, *options, precision="mixed")
    assert_precision_rules(path)
    assert 1e-6 < largest_error(path, x, model(x)) < 2e-2


def ours_from(theirs, rules):
    """A checkpoint from the weights of transformers, whose versions name them differently."""
    import torch

    state = {}
    for name, tensor in theirs.items():
        for pattern, replacement in rules.items():
            name = re.sub(pattern, replacement, name)
        state[name] = tensor
    for name in [name for name in state if ".attn.q." in name]:
        parts = [state.pop(name.replace(".q.", f".{part}.")) for part in "qkv"]
        state[name.replace(".q.", ".qkv.")] = torch.cat(parts)
    return state


BLOCKS = {
    r"^(backbone\.)?(encoder\.)?layers?\.": "backbone.blocks.",
    r"attention\.(attention\.)?([qkv])(uery|ey|alue|_proj)": r"attn.\2",
    r"attention\.(output\.dense|o_proj)": "attn.proj",
    r"intermediate\.dense": "mlp.fc1",
    r"output\.dense": "mlp.fc2",
    "layernorm_before": "norm1",
    "layernorm_after": "norm2",
    r"^(backbone\.)?layernorm": "backbone.last_norm",
}


def test_heatmaps_match_vitpose(torch, tmp_path):
    from transformers import VitPoseBackboneConfig, VitPoseConfig, VitPoseForPoseEstimation

    sizes = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
    backbone = VitPoseBackboneConfig(**sizes, layer_norm_eps=1e-6, out_indices=[2])
    config = VitPoseConfig(backbone_config=backbone, use_simple_decoder=False, num_labels=17)
    torch.manual_seed(0)
    model = VitPoseForPoseEstimation(config).eval().requires_grad_(False)
    for tensor in model.state_dict().values():
        if tensor.ndim:
            tensor += (torch.rand_like(tensor) - 0.5) * (1 if tensor.ndim == 1 else 0.15)
    rules = BLOCKS | {
        "embeddings.position_embeddings": "pos_embed",
        "embeddings.patch_embeddings.projection": "patch_embed.proj",
        "^head.conv": "keypoint_head.final_layer",
    }
    for index, layer in {0: "deconv1", 1: "batchnorm1", 3: "deconv2", 4: "batchnorm2"}.items():
        rules[f"^head.{layer}"] = f"keypoint_head.deconv_layers.{index}"
    path = built(torch, ours_from(model.state_dict(), rules), tmp_path, "heatmaps")
    x = torch.randn(1, 3, 256, 192)
    heatmaps = model(x).heatmaps
    assert largest_error(path, x, {"heatmaps": heatmaps}) < 1e-4 < 0.1 < heatmaps.std()


def test_tokens_match_the_encoder_of_vit_base(torch, tmp_path):
    from transformers import ViTModel

    name = "google/vit-base-patch16-224"
    model = ViTModel.from_pretrained(name, add_pooling_layer=False, layer_norm_eps=1e-6)
    model.eval().requires_grad_(False)
    path = built(torch, ours_from(model.state_dict(), BLOCKS), tmp_path, "tokens")
    image = torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    tokens = model.embeddings(image)
    # In binary64, since the real model's large activations cost PyTorch's f32 digits too.
    expected = {"features": model.double()(image.double()).last_hidden_state}
    assert largest_error(path, tokens, expected) < 1e-4


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_training_checkpoint_is_read_as_data(torch, tmp_path, protocol):
    flat = torch.arange(600.0)
    tagged = torch.ones(3)
    tagged.note = "a tensor with attributes is rebuilt by another function"
    state = collections.OrderedDict(
        whole=flat,
        view=flat[100:160].view(6, 10),
        strided=flat.view(20, 30).t()[3::2, 1:],
        expanded=flat[7:9].expand(3, 2),
        scalar=flat[5],
        parameter=torch.nn.Parameter(flat[:8].clone()),
        tagged=tagged,
        **{str(kind): flat.to(kind) for kind in (torch.half, torch.bfloat16, torch.double)},
    )
    state._metadata = {"": {"version": 1}}
    loop = []
    loop.append(loop)
    others = {
        "trap": Trap(tmp_path / "sprung"),
        "options": argparse.Namespace(rate=0.1, sizes={1, 2}, frozen=frozenset("a"), loop=loop),
        "optimizer": {"state": {0: {"step": torch.tensor(3)}}, (1, 2): b"bytes"},
        "numpy": [np.arange(3), np.float64(1), bytearray(3), 1 << 80, None, True],
        "module": torch.nn.Linear(2, 2),
        "counts": collections.Counter("abc"),
    }
    torch.save(others | {"state_dict": state}, tmp_path / "c.pt", pickle_protocol=protocol)
    checkpoint = open_checkpoint(tmp_path / "c.pt")
    assert list(checkpoint) == list(state)
    for name, tensor in state.items():
        assert checkpoint[name].read().dtype.name == str(tensor.dtype).removeprefix("torch.")
        assert checkpoint[name].read().astype(float).tolist() == tensor.tolist()
    assert not (tmp_path / "sprung").exists()


def test_a_checkpoint_saved_without_checksums(torch, tmp_path):
    weights = {"whole": torch.arange(6.0), "part": torch.arange(9.0)[2:5]}
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(weights, tmp_path / "pose.ckpt")
    finally:
        torch.serialization.set_crc32_options(True)
    found = open_checkpoint(tmp_path / "pose.ckpt")
    assert {name: weight.read().tolist() for name, weight in found.items()} == {
        name: tensor.tolist() for name, tensor in weights.items()
    }


def test_damaged_checkpoints_are_refused(torch, tmp_path):
    path, state = tmp_path / "c.pt", pose("tokens", 64, 1, blocks=1).state_dict()
    command = ("vit", "--checkpoint", path, "--variant", "tokens", "--out", tmp_path / "m.onnx")
    torch.save(state, path, _use_new_zipfile_serialization=False)
    assert_refused(refnx_command(*command), "bare pickle")
    torch.save(torch.nn.Linear(2, 2), path)
    assert_refused(refnx_command(*command), "state_dict()")
    torch.save(state | {"backbone.last_norm.bias": torch.ones(64, dtype=torch.int32)}, path)
    assert_refused(refnx_command(*command), "'backbone.last_norm.bias'", "type")
    torch.save(state, path)
    whole = path.read_bytes()
    path.write_bytes(whole[:-100])
    assert_refused(refnx_command(*command), "c.pt", "truncated")
    at = whole.index(state["backbone.blocks.0.mlp.fc1.weight"].numpy().tobytes())
    path.write_bytes(whole[:at] + b"\0\0" + whole[at + 2 :])
    assert_refused(refnx_command(*command), "mlp.fc1.weight", "damaged")
    assert list(tmp_path.iterdir()) == [path]
    # Anywhere in the archive's directory, a changed byte is harmless or refused.
    chance = random.Random(0)
    for at in chance.sample(range(len(whole) - 1500, len(whole)), 150):
        path.write_bytes(whole[:at] + chance.randbytes(1) + whole[at + 1 :])
        assert refnx_command(*command).status in (0, 2)
