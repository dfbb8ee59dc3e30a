"""Other implementations of a model, behind one interface. docs/runners.md describes them.

To run one, `choice.open_runner`. To store a run as a dump, `dump.run`; `dump.read_record` tells how
a dump was made. To add one, subclass `base.Runner` and name it in `choice.RUNNERS`.
"""
