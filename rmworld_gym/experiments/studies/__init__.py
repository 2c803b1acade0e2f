"""Paired studies of several agents: their jobs, workers, statistics and reports."""
