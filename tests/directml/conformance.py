"""`refnx conformance` under Wine, where each session takes 500 MB and never returns it.

.ci/directml PYTHON -m tests.directml.conformance --json directml.json
"""

import sys

from refnx.cli import main
from refnx.conformance.device import Device

_run = Device.run


def run_in_fresh_processes(device, model, runs):
    if model is not device._model and device.sessions % 8 == 7:
        device._stop()
    return _run(device, model, runs)


if __name__ == "__main__":
    Device.run = run_in_fresh_processes
    sys.exit(main(["conformance", "--on", "directml", *sys.argv[1:]]))
