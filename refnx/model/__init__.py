"""Models: the graph that the rest of refnx reads, and the files and names it comes from."""
