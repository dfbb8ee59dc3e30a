"""Benchmarks and generators. Run each from the repository root as `python -m tools.NAME`."""
