"""What a runner really computes: every float operator, judged with no model at hand."""
