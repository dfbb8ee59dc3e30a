"""Recording the native engine's calls once, to run them again in C with no Python between."""
