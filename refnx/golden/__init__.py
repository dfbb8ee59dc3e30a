"""Goldens: a model's tensors for one sample, stored so that anyone can check every bit."""
