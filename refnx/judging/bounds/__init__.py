"""Error bounds of a correct kernel. docs/explanation/bounds.md derives the rules."""
