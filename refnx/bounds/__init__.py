"""How far an honest kernel may be from the true result. docs/bounds.md derives the rules."""
