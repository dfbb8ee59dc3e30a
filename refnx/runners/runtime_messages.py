"""The errors of ONNX Runtime and OpenVINO, in words for a user."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import RefnxError, printable

_LONGEST = 1000
_ARGUMENTS = r"\((?:[^()]|\([^()]*\))*\)"
# What only the runtime's own developers can use: status codes, source lines and C++ signatures.
_NOISE = (
    r"\[ONNXRuntimeError\] : \d+ : \w+ : ",
    r"Exception during initialization: ",
    # The file, then the function as GCC and Clang name it, or without its types, as MSVC does.
    rf"(?<!\S)\S+\.(?:cc|cpp|cu|h):\d+ (?:[^()]{{0,200}}?::[^\s()]+{_ARGUMENTS}"
    rf"(?:::<lambda{_ARGUMENTS}>)?(?: const)?(?: \[with [^\]]*\])? |\S+::\S+ )?",
    # DirectML's, before its HRESULT.
    r"(?<!\S)\S+\(\d+\)\\\S+ \(caller: \w+\) Exception\(\d+\) tid\(\w+\) ",
    r"(?:Exception from|Check '[^']*' failed at) \S+:\d+: ",
)
_CONVERT = "`refnx convert MODEL --out NEW.onnx` writes it with the oldest"
# About the file as a whole.
_TOO_NEW = {
    r"Unsupported model IR version: (\d+), max supported IR version: (\d+)": (
        "its file has IR version {0}, and this ONNX Runtime loads up to {1}. "
        f"{_CONVERT} that fits its opset"
    ),
    r"Opset (\d+) is under development.*support for domain ai\.onnx is till opset (\d+)": (
        "it has opset {0}, and this ONNX Runtime loads up to {1}. Export it with opset {1} or "
        f"lower. If its operators have not changed since then, {_CONVERT} opset that has them"
    ),
}
_NO_KERNEL = r"Could not find an implementation for (\w+)\((\d+)\) node with name ('.*')"
_WHILE_RUNNING = (
    r"Non-zero status code returned while running (\S+) node\. Name:('.*?') Status \w+:"
)


class RuntimeFailure(RefnxError):
    """The runtime itself has failed, perhaps on a single node."""


@contextmanager
def runtime_errors() -> Iterator[None]:
    """Around a runtime's own calls alone. Its errors share no base class, and span many lines."""
    try:
        yield
    except Exception as error:
        text = " ".join(str(error)[: 8 * _LONGEST].split())
        for pattern, wording in _TOO_NEW.items():
            if found := re.search(pattern, text):
                raise RefnxError(wording.format(*found.groups())) from error
        raise RuntimeFailure(printable(_plain(text) or type(error).__name__)) from error


def _plain(text: str) -> str:
    text = re.sub(_NO_KERNEL, r"it has no kernel for the types of node \3 (\1, version \2)", text)
    text = re.sub(_WHILE_RUNNING, r"node \2 (\1):", text)
    for noise in _NOISE:
        text = re.sub(noise, "", text)
    return text[:_LONGEST]
