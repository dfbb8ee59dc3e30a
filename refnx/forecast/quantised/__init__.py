"""The forecast of a quantised model: what it loses, and which nodes to leave in floats."""
