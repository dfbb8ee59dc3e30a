"""Tensors on disk and from seeds: file formats, goldens' folders and atomic writes."""
