"""Real Triton kernels that run on a CPU, in Triton's interpreter.

`own` and `liger` each have `KERNELS[name](dtype)`, a fresh `(Case, kernel)`; `WITH_BACKWARD`, the
names that have gradients; and `TYPES[name]`, the types that the interpreter computes as a GPU
would. Neither needs TRITON_INTERPRET (see `interpreter`), but nothing else may import Liger's
operators first.
"""
