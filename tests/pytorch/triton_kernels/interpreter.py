"""Triton's interpreter for some kernels, in a process whose other kernels are still compiled.

`triton.jit` reads TRITON_INTERPRET when it decorates a function, so the variable is set only while
our kernels are defined. Left set, it would reach `torch.compile` and child processes.

In Triton 3.9 the interpreter gets float32 and float16 right, but not bfloat16. It adds, multiplies
and compares the bit patterns as integers, truncates on the way from float32, and garbles
subnormals on the way back.
"""

import contextlib
import functools

import triton
import triton.language as tl
from triton.runtime import interpreter

_convert_argument = interpreter._implicit_cvt
_interpreted = functools.cache(interpreter.InterpretedFunction)


@contextlib.contextmanager
def interpreting():
    """A context in which `triton.jit` makes interpreted kernels."""
    with triton.knobs.runtime.scope():
        triton.knobs.runtime.interpret = True
        yield


def jit(function):
    with interpreting():
        return triton.jit(function)


def call_library_function(self, *args, **kwargs):
    """Interprets `tl.sum` and the like, which were decorated when Triton was imported.

    That cannot be controlled, since `torch._dynamo` imports it. The method that this replaces
    only raises an error.
    """
    patches = interpreter._patch_lang(self.fn)
    try:
        return _interpreted(self.fn).rewrite()(*args, **kwargs)
    finally:
        patches.restore()


def convert_argument(argument):
    """A compiled kernel gets a Python float as a float32. The interpreter leaves it as it is."""
    if isinstance(argument, float):
        return tl.tensor(interpreter.interpreter_builder.get_fp32(argument), tl.float32)
    return _convert_argument(argument)


triton.JITFunction.__call__ = call_library_function
interpreter._implicit_cvt = convert_argument
