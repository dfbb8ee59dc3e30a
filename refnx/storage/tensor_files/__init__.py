"""Files and folders of tensors, read one tensor at a time. Reading never runs a file's code."""
