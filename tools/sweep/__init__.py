"""Exhaustive checks of the one-argument primitives against independent oracles."""
