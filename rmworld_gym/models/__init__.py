"""World models, their Bayesian head, the buffer that they learn from, and their residual statistics."""
