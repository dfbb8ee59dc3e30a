"""A golden in the layouts that other tools read."""

import json
import re
from collections import Counter
from pathlib import Path

import onnx
from google.protobuf.message import EncodeError

from ..arguments import FileName, checked_path
from ..errors import RefnxError, about, listed, one_of
from ..frontends import ffw
from ..frontends.onnx_writer import to_message
from ..frontends.sources import ModelSource
from ..graph.ir import Model
from ..storage import manifest
from ..storage.atomic import AtomicFolder
from ..storage.golden_folders import read_tensor, sample_folders
from ..storage.onnx_tensors import to_tensor
from ..storage.tensor_files.json_files import RAW_INDEX
from ..storage.tensor_files.numpy_files import encode_npy
from .verify import Models

_MODEL = Path("model.onnx")


def export(
    golden: FileName, out: FileName, *, format: str, model: ModelSource | None = None
) -> None:
    """Write a golden in a layout that other tools read.

    Args:
        golden: Its folder. A dump will do too.
        out: A new or empty folder.
        format: `onnx-test`, which includes the model, or `raw` files with an index.
        model: For `onnx-test`, the model if it is not where the manifest says.

    Example:
        >>> golden = refnx.write_golden("resblock", "small.golden", dims={"H": 4, "W": 4})
        >>> refnx.export(golden.folder, "small.raw", format="raw")
        >>> np.fromfile("small.raw/output_0_y.bin", "<f4").size
        1024
    """
    one_of("format", format, "onnx-test", "raw")
    folders, target = sample_folders(checked_path(golden, "golden")), checked_path(out, "out")
    with AtomicFolder(target) as exported:
        if format == "onnx-test":
            _write_test_data(exported, folders, model)
        else:
            for index, folder in enumerate(folders):
                _write_raw(exported, Path(str(index) if len(folders) > 1 else ""), folder)
        exported.publish()


def _write_raw(exported: AtomicFolder, subfolder: Path, folder: Path) -> None:
    index, counts = {}, Counter[str]()
    for name, entry in manifest.read(folder).tensors.items():
        # The number keeps apart the names that this, or a file system, makes alike.
        legible = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[-80:]
        file = f"{entry.role}_{counts[entry.role]}_{legible}".rstrip("_") + ".bin"
        counts[entry.role] += 1
        exported.write(subfolder / file, encode_npy(read_tensor(folder, name, entry))[1])
        index[name] = {"role": entry.role, "file": file, "dtype": entry.dtype, "shape": entry.shape}
    text = json.dumps({"tensors": index}, indent=2) + "\n"
    exported.write(subfolder / RAW_INDEX, text.encode())


def _write_test_data(
    exported: AtomicFolder, folders: list[Path], given: ModelSource | None
) -> None:
    models, first = Models(given), manifest.read(folders[0])
    model, problem = models.of(folders[0], first)
    if problem:
        raise RefnxError(problem)
    _write_model(exported, model, given)
    graph = model.graph
    for index, folder in enumerate(folders):
        content = manifest.read(folder)
        # Test runners go by position, and count only the inputs that have no default.
        ports = sorted(graph.inputs, key=lambda port: port.name in graph.weights)
        inputs = [p.name for p in ports if p.name not in graph.weights or p.name in content.tensors]
        outputs = [port.name for port in graph.outputs]
        with about(folder):
            if content.model_sha256 != first.model_sha256:
                raise RefnxError("it was made from another model than the first sample")
            if missing := [name for name in inputs + outputs if name not in content.tensors]:
                raise RefnxError(f"it lacks {listed(missing)}")
        for role, names in (("input", inputs), ("output", outputs)):
            for position, name in enumerate(names):
                array = read_tensor(folder, name, content.tensors[name])
                # Protobuf holds 2 GB at most.
                with about(folder), about(f"tensor {name!r}", ValueError, EncodeError):
                    data = to_tensor(array, name).SerializeToString()
                exported.write(Path(f"test_data_set_{index}", f"{role}_{position}.pb"), data)


def _write_model(exported: AtomicFolder, model: Model, given: ModelSource | None) -> None:
    data = model.files[0].read_bytes() if model.files else given
    if not isinstance(data, bytes) or data.startswith(ffw.MAGIC):
        proto = given if isinstance(given, onnx.ModelProto) else to_message(model)
        data = proto.SerializeToString()
    exported.write(_MODEL, data)
    # Loading the model has shown that these lie within its folder.
    for path in model.files[1:]:
        exported.write(path.relative_to(model.files[0].parent), path)
