"""Running a graph on an engine."""
