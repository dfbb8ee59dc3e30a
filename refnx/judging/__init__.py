"""How kernels compute, what error that allows, and how errors are measured."""
