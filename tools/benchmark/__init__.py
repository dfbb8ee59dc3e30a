"""Times refnx beside its peers: `python -m tools.benchmark [SUITE ...] [--models NAME ...]`."""
