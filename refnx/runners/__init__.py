"""Other implementations of a model, behind one interface. See docs/reference/runners.md."""
