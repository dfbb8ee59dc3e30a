"""Pattern matchers, which find the groups of nodes that one kernel computes."""
