"""Each failure as a model of one node, in the layout of ONNX's test data."""

from collections.abc import Mapping
from pathlib import Path

from ..frontends.onnx_writer import to_message
from ..storage.atomic import AtomicFolder
from ..storage.onnx_tensors import to_tensor
from .cases import Trial
from .verdicts import Judged


def write_reproducers(folder: Path, failures: Mapping[str, Judged]) -> None:
    """A subfolder for each. What the runner gave, if anything, is in actual_N.pb."""
    with AtomicFolder(folder) as staging:
        for name, failure in failures.items():
            # The same case and values, under plain names.
            trial = Trial(failure.trial.case, failure.trial.type, "")
            feeds = trial.samples[failure.result.values]
            actual = {n.removeprefix(failure.trial.tag): x for n, x in failure.outputs.items()}
            staging.write(Path(name, "model.onnx"), to_message(trial.model).SerializeToString())
            groups = {
                "test_data_set_0/input": feeds,
                "test_data_set_0/output": trial.expected(feeds),
                "actual": actual,
            }
            for stem, tensors in groups.items():
                for index, (tensor, array) in enumerate(tensors.items()):
                    content = to_tensor(array, tensor).SerializeToString()
                    staging.write(Path(name, f"{stem}_{index}.pb"), content)
        staging.publish()
