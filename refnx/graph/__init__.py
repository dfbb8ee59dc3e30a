"""The graph that every front end gives, and the values that flow along its edges."""
