"""Auditing the capture of a PyTorch run. Nothing here imports PyTorch."""
