"""A model's inputs, from arrays, files or a seed."""
