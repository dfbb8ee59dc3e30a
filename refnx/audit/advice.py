"""What to do about each cause."""

_REPORT = "Check the kernel, or report it: --extract DIR writes a model that shows the fault."
_ACCUMULATOR = "Ask the runtime for an f32 accumulator, or keep this node in f32."
_STEPS = "Have the kernel compute in f32 and round once, or keep this node in f32."
_OPERANDS = "If this is not intended, hold the runtime to f32."
_GELU = "Turn off the runtime's substitution of GELU, or export the form that it computes."

_ADVICE = {
    "overflow": "Keep this node and those that read it in f32, or scale its inputs down.",
    "underflow": "Keep these values in f32, or raise the constant to one that the type holds.",
    "masked-row": "Leave a key in every row, or mask with a finite number that the type holds.",
    "fp16-accumulation": _ACCUMULATOR,
    "bf16-accumulation": _ACCUMULATOR,
    "fp16-steps": _STEPS,
    "bf16-steps": _STEPS,
    "fp16-operands": _OPERANDS,
    "bf16-operands": f"{_OPERANDS} For OpenVINO, set INFERENCE_PRECISION_HINT=f32.",
    "tf32-operands": f"{_OPERANDS} For ONNX Runtime on CUDA, set use_tf32=0.",
    "flush-to-zero": "Turn off the flushing of subnormals, or scale these values up.",
    "truncation": "Have the kernel round to nearest when it stores its result.",
    "ties-away": "Have the kernel round ties to even.",
    "grid-overflow": (
        "Leave this node unquantised, or mask with -10000 in place of -inf or f32's lowest."
    ),
    "undefined-conversion": "Clip the values before this node, and find where any NaN begins.",
    "softmax-scale": "If up to one step matters here, leave the Softmax unquantised.",
    "int8-weights": "If this is not intended, turn off the runtime's compression of weights.",
    "int8-activations": "If this costs too much, set the node's accuracy_level to 1.",
    "nibbles-swapped": f"The first of two 4-bit values is in a byte's low bits. {_REPORT}",
    "fp8-accumulation": "If this costs too much, turn off the kernel's fast accumulation.",
    "fn-fnuz": f"The FNUZ types have a bias that is larger by one, a factor of two. {_REPORT}",
    "scale-inverted": f"A scale multiplies the codes, and divides what is quantised. {_REPORT}",
    "saturation": f"Look at whether the conversion saturates. {_REPORT}",
    "zero-point-ignored": f"Look at where the zero points are read. {_REPORT}",
    "zero-point-off-by-one": f"GPTQ stores a zero point less one, and ONNX does not. {_REPORT}",
    "wrong-scale": f"Look at how the index of a block is derived. {_REPORT}",
    "rotary-layout": f"Look at whether the attribute for interleaving is read. {_REPORT}",
    "position-offset": f"The new tokens' positions begin after the cached ones. {_REPORT}",
    "wrong-kv-head": f"Query head h reads key head h // (heads / kv_heads). {_REPORT}",
    "softcap-ignored": f"Scores should pass through tanh before the softmax. {_REPORT}",
    "window-size": f"A window counts the query's own token. {_REPORT}",
    "winograd": "Have the runtime use a direct convolution, or Winograd in f32.",
    "int16-saturation": "Quantise the weights to 7 bits or unsigned, or use a CPU with VNNI.",
    "one-pass-variance": "Use a kernel that subtracts the mean first, or centre the input.",
    "tanh-gelu": _GELU,
    "erf-gelu": _GELU,
    "shape": f"Look at how the kernel derives the size of its result. {_REPORT}",
    "coordinate-tie": (
        "Runtimes break such ties differently. If the pixel matters, resize by a whole factor, or "
        "linearly."
    ),
    "reduction-ignored": (
        "The runtime lacks this reduction. For a mean, scatter the sums and the counts with `add`, "
        "and divide."
    ),
    "rounded-quotient": "If the last digits matter, take the remainder in a wider type.",
    "repeated-addition": "Compute the range as start + delta * i, from a range of integers.",
    "negative-padding": "Replace auto_pad with explicit pads.",
    "dropped-term": f"Look at the limits of the loop over the terms. {_REPORT}",
    "border": f"Look at how padding is handled. {_REPORT}",
    "tile-remainder": f"Look at the loop over the last, partial tile. {_REPORT}",
    "channel": f"Look at what is indexed by channel, such as the bias. {_REPORT}",
}


def advice_for(cause: str | None) -> str:
    return _ADVICE.get(cause or "", _REPORT)
