"""The command line's grammar. It imports nothing heavy, so that help comes at once."""

from argparse import ArgumentParser, ArgumentTypeError

RUNNERS = "fast, cpu, cuda, directml, webgpu or openvino, with any options, as in directml:1"


def parser() -> ArgumentParser:
    top = ArgumentParser(
        prog="refnx",
        description="A bit-exact reference interpreter for neural networks.",
        epilog="Exit status: 0 all well, 1 a mismatch or finding, 2 bad usage or input, 3 a bug.",
        allow_abbrev=False,
    )
    text = "show the version, and how the C library was built"
    top.add_argument("--version", action="store_true", help=text)
    commands = top.add_subparsers(title="commands", metavar="COMMAND")

    def command(name: str, summary: str) -> ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(command=name)
        return sub

    golden = command("golden", "run a model, and store its bit-exact outputs")
    _model_and_inputs(golden)
    _decoding(golden)
    text = "exact (the default), stepwise, or a GPU: v100, a100, ada, h100, h200, b200"
    golden.add_argument("--arithmetic", default="exact", metavar="A", help=text)
    _engine(golden)
    _keep(golden)
    golden.add_argument("--out", metavar="DIR", help="default: the model's name, with .golden")

    verify = command("verify", "check a golden's hashes, and recompute it")
    verify.add_argument("golden", metavar="DIR")
    verify.add_argument("--model", metavar="M", help="default: where the manifest says it is")
    _engine(verify)

    diff = command("diff", "show the ULP and relative error of each tensor")
    diff.add_argument("a", metavar="A", help="a golden, or a file or folder of tensors")
    diff.add_argument("b", metavar="B", help="the same; errors are relative to A")

    export = command("export", "write a golden in a layout that other tools read")
    export.add_argument("golden", metavar="DIR")
    text = "ONNX's test data with the model, or little-endian files with an index"
    export.add_argument("--format", required=True, choices=["onnx-test", "raw"], help=text)
    export.add_argument("--out", required=True, metavar="DIR", help="a new or empty folder")
    export.add_argument("--model", metavar="M", help="default: where the manifest says it is")

    run = command("run", "run a model on the fast path or a GPU, and store the tensors")
    _model_and_inputs(run)
    _decoding(run)
    run.add_argument("--on", default="fast", metavar="RUNNER", help=f"{RUNNERS} (default: fast)")
    _threads(run)
    run.add_argument("--plan", action="store_true", help="print the fast runner's plan")
    _keep(run)
    _skip_failing(run)
    run.add_argument("--out", required=True, metavar="DIR", help="a new folder, or an earlier dump")

    audit = command("audit", "find which node of a run is wrong, and why")
    _model_and_inputs(audit, required=False)
    _decoding(audit)
    source = audit.add_mutually_exclusive_group(required=True)
    text = (
        "the tensors of a run, as FILE or NAME=FILE, in any format that inputs may have; or a "
        "folder from refnx.torch.capture, which needs no --model"
    )
    source.add_argument("--outputs", action="extend", nargs="+", metavar="DUMP", help=text)
    source.add_argument("--on", metavar="RUNNER", help=RUNNERS)
    text = 'a JSON file of the form {"name in the dump": "name in the model"}'
    audit.add_argument("--names", metavar="F", help=text)
    text = "with --on, narrow a fault of the plain run down by exposing a few tensors at a time"
    audit.add_argument("--bisect", action="store_true", help=text)
    text = "with --on, outputs audits the run as it is in use, with nothing exposed (default: all)"
    audit.add_argument("--keep", choices=["outputs", "all"], default="all", help=text)
    _skip_failing(audit)
    audit.add_argument("--baseline", metavar="M", help="the model that this one was converted from")
    text = "exit with status 1 if an output's relative L2 error is larger, against any baseline"
    audit.add_argument("--budget", type=float, metavar="REL_L2", help=text)
    _threads(audit)
    _reports(audit)
    audit.add_argument("--extract", metavar="DIR", help="write a case of the first bad node")
    _fail_on(audit)

    conformance = command("conformance", "judge every float operator on a runner, with no model")
    conformance.add_argument("--on", required=True, metavar="RUNNER", help=RUNNERS)
    text = "ONNX's names, or patterns such as 'Reduce*' (default: all)"
    conformance.add_argument("--operators", action="extend", nargs="+", metavar="OP", help=text)
    choices, text = ["f32", "f16", "bf16"], "default: all"
    conformance.add_argument("--types", action="extend", nargs="+", choices=choices, help=text)
    _threads(conformance)
    text = "after which a session of the runner counts as hung (default: 300)"
    conformance.add_argument("--timeout", type=float, default=300, metavar="SECONDS", help=text)
    _reports(conformance)
    text = "for a reproducer of each failure (default: a new folder named after the runner)"
    conformance.add_argument("--extract", metavar="DIR", help=text)
    _fail_on(conformance)

    forecast = command("forecast", "find what fp16, int8 or int4 does to a model, and repair it")
    _model_and_inputs(forecast)
    _prompt(forecast)
    text = "for a quantised model, the float one that the quantiser read"
    forecast.add_argument("--baseline", metavar="M", help=text)
    forecast.add_argument("--to", choices=["fp16", "bf16"], default="fp16", help="default: fp16")
    text = "whose tensor cores to forecast (default: h100)"
    forecast.add_argument(
        "--gpu", choices=["v100", "a100", "ada", "h100", "h200", "b200"], default="h100", help=text
    )
    text = "the relative L2 error allowed in the outputs (default: 1e-2)"
    forecast.add_argument("--budget", type=float, default=1e-2, metavar="REL_L2", help=text)
    text = "write a mixed-precision model that meets the budget"
    forecast.add_argument("--repair", metavar="OUT.onnx", help=text)
    _reports(forecast)
    _threads(forecast)

    convert = command("convert", "write a model as ONNX, with the oldest versions that fit")
    convert.add_argument("model", metavar="MODEL", help="an FFW or ONNX file, or a built-in")
    convert.add_argument("--out", required=True, metavar="M.onnx", help="weights go in M.onnx.data")

    vit = command("vit", "write the backbone of ViTPose, HMR2 or WiLoR as ONNX")
    text = "a PyTorch zip checkpoint or a safetensors file; no code in it is run"
    vit.add_argument("--checkpoint", required=True, metavar="F", help=text)
    vit.add_argument("--variant", required=True, choices=["tokens", "heatmaps", "wilor", "hmr2"])
    text = "mixed has the blocks' products in f16 (default: mixed)"
    vit.add_argument("--precision", choices=["mixed", "f32"], default="mixed", help=text)
    text = "default: 16 at width 1280, else width / 64"
    vit.add_argument("--heads", type=int, metavar="N", help=text)
    text = "the original models have 2 (the default), and some ports 0"
    vit.add_argument("--patch-padding", type=int, default=2, metavar="N", help=text)
    vit.add_argument("--out", required=True, metavar="M.onnx", help="weights go in M.onnx.data")

    command("devices", "list the runners and adapters, and try each")
    return top


def _model_and_inputs(sub: ArgumentParser, *, required: bool = True) -> None:
    text = "an ONNX or FFW file, hf://owner/repo[@revision]/path, or a built-in such as resblock"
    sub.add_argument("--model", required=required, metavar="M", help=text)
    text = (
        "FILE or NAME=FILE: .npz, .npy, .pb, .safetensors, raw .bin, Polygraphy's .json, ONNX test "
        "data or a golden. Files that give the same inputs are successive samples"
    )
    sub.add_argument("--inputs", action="extend", nargs="+", metavar="X", help=text)
    text = "draw the inputs that no file gives (default: 0, if there are no files)"
    sub.add_argument("--seed", type=int, metavar="N", help=text)
    text = "the size of a free dimension of seeded or raw inputs; may be repeated"
    sub.add_argument(
        "--dim", dest="dims", action="append", type=_dim, default=[], metavar="NAME=N", help=text
    )


def _prompt(sub: ArgumentParser) -> None:
    text = "for a language model with a tokenizer.json beside it; fills masks, positions and caches"
    sub.add_argument("--prompt", metavar="TEXT", help=text)


def _decoding(sub: ArgumentParser) -> None:
    _prompt(sub)
    text = "how many greedy steps follow the prompt or the inputs, each as a further sample"
    sub.add_argument("--steps", type=int, metavar="N", help=text)


def _engine(sub: ArgumentParser) -> None:
    text = "both give the same bits; soft uses integers only, and is slow (default: native)"
    sub.add_argument("--engine", choices=["native", "soft"], default="native", help=text)
    _threads(sub)


def _threads(sub: ArgumentParser) -> None:
    sub.add_argument("--threads", type=int, metavar="N", help="default: all cores")


def _keep(sub: ArgumentParser) -> None:
    text = "all also stores every intermediate tensor (default: outputs)"
    sub.add_argument("--keep", choices=["outputs", "all"], default="outputs", help=text)


def _skip_failing(sub: ArgumentParser) -> None:
    text = "leave the nodes that the runner fails on to the reference, and run the rest"
    sub.add_argument("--skip-failing", action="store_true", help=text)


def _reports(sub: ArgumentParser) -> None:
    sub.add_argument("--json", metavar="F", help="write the report as JSON")
    sub.add_argument("--html", metavar="F", help="write the report as one HTML file")


def _fail_on(sub: ArgumentParser) -> None:
    choices = ["precision", "range", "fault", "never"]
    text = "the mildest verdict that gives exit status 1 (default: precision)"
    sub.add_argument("--fail-on", choices=choices, default="precision", help=text)


def _dim(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or not size.isdecimal():
        raise ArgumentTypeError(f"expected NAME=N, got {text!r}")
    return name, int(size)
