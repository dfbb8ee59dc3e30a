"""Which node of a run is wrong, whether it is rounding or a bug, and why."""
