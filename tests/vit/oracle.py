"""The four variants in PyTorch, written from the models' description, with random weights."""

import torch
from torch import nn
from torch.nn import functional


def group(**members):
    module = nn.Module()
    for name, member in members.items():
        setattr(module, name, member)
    return module


def attend(q, k, v, heads):
    q, k, v = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (q, k, v))
    return functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)


def up(inputs, outputs):
    grow = nn.ConvTranspose2d(inputs, outputs, 4, 2, 1, bias=False)
    return grow, nn.BatchNorm2d(outputs), nn.ReLU()


def block(width):
    return group(
        norm1=nn.LayerNorm(width, 1e-6),
        attn=group(qkv=nn.Linear(width, 3 * width), proj=nn.Linear(width, width)),
        norm2=nn.LayerNorm(width, 1e-6),
        mlp=group(fc1=nn.Linear(width, 4 * width), fc2=nn.Linear(4 * width, width)),
    )


def head_layer(context):
    def out():
        return nn.Sequential(nn.Linear(512, 1024))

    net = nn.Sequential(nn.Linear(1024, 96), nn.GELU(), nn.Dropout(), nn.Linear(96, 1024))
    branches = (
        group(to_qkv=nn.Linear(1024, 1536, bias=False), to_out=out()),
        group(to_q=nn.Linear(1024, 512, False), to_kv=nn.Linear(context, 1024), to_out=out()),
        group(net=net),
    )
    return nn.ModuleList(group(norm=nn.LayerNorm(1024), fn=fn) for fn in branches)


class Pose(nn.Module):
    def __init__(self, variant, width, heads, padding=2, blocks=2):
        super().__init__()
        torch.manual_seed(0)
        self.variant, self.heads = variant, heads
        self.backbone = group(
            patch_embed=group(proj=nn.Conv2d(3, width, 16, 16, padding)),
            pos_embed=nn.Parameter(torch.randn(1, 193, width)),
            blocks=nn.ModuleList(block(width) for _ in range(blocks)),
            last_norm=nn.LayerNorm(width, 1e-6),
        )
        if variant == "heatmaps":
            layers = nn.Sequential(*up(width, 256), *up(256, 256))
            self.keypoint_head = group(deconv_layers=layers, final_layer=nn.Conv2d(256, 17, 1))
        if variant == "wilor":
            half, quarter = width // 2, width // 4
            high = nn.Sequential(*up(half, quarter), *up(quarter, width // 8))
            deconv = nn.ModuleList([nn.Sequential(*up(half, quarter)), high])
            first = nn.Sequential(nn.Conv2d(width, half, 1))
            self.refine_net = group(deconv=group(first_conv=first, deconv=deconv))
        if variant == "hmr2":
            decoder = group(
                to_token_embedding=nn.Linear(1, 1024),
                pos_embedding=nn.Parameter(torch.randn(1, 1, 1024)),
                transformer=group(layers=nn.ModuleList(head_layer(width) for _ in range(6))),
            )
            self.smpl_head = group(transformer=decoder)
        # Norms start as the identity and attention as nearly uniform, which would hide mistakes.
        for name, tensor in self.state_dict().items():
            if tensor.ndim == 1:
                tensor += torch.rand_like(tensor) - 0.5
            elif name.endswith(("qkv.weight", "to_q.weight", "to_kv.weight")):
                tensor *= 3
        self.eval().requires_grad_(False)

    def forward(self, x):
        backbone = self.backbone
        if self.variant in ("heatmaps", "hmr2"):
            x = backbone.patch_embed.proj(x).flatten(2).transpose(1, 2)
            x = x + backbone.pos_embed[:, 1:] + backbone.pos_embed[:, :1]
        for b in backbone.blocks:
            x = x + b.attn.proj(attend(*b.attn.qkv(b.norm1(x)).chunk(3, -1), self.heads))
            x = x + b.mlp.fc2(functional.gelu(b.mlp.fc1(b.norm2(x))))
        x = backbone.last_norm(x)
        if self.variant == "tokens":
            return {"features": x}
        if self.variant == "hmr2":
            return {"features": self.decode(x)}
        image = x[:, -192:].unflatten(1, (16, 12)).permute(0, 3, 1, 2)
        if self.variant == "heatmaps":
            head = self.keypoint_head
            return {"heatmaps": head.final_layer(head.deconv_layers(image))}
        net = self.refine_net.deconv
        low = net.first_conv(image)
        return {"features": x, "low": low, "middle": net.deconv[0](low), "high": net.deconv[1](low)}

    def decode(self, context):
        decoder = self.smpl_head.transformer
        x = decoder.to_token_embedding(torch.zeros(1, 1, 1)) + decoder.pos_embedding
        for own, cross, last in decoder.transformer.layers:
            x = x + own.fn.to_out(attend(*own.fn.to_qkv(own.norm(x)).chunk(3, -1), 8))
            k, v = cross.fn.to_kv(context).chunk(2, -1)
            x = x + cross.fn.to_out(attend(cross.fn.to_q(cross.norm(x)), k, v, 8))
            x = x + last.fn.net(last.norm(x))
        return x.reshape(1024)
