"""Other implementations of a model, behind one interface. See docs/runners.md."""
