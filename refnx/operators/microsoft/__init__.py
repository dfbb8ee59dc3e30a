"""The fused operators that ONNX Runtime's optimisers write, most of them for GPUs."""
