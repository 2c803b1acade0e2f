"""The world-model agent, its checkpoints, and the SB3 baselines."""
