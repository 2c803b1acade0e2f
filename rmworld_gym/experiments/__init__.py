"""Training runs, comparisons, statistics and reports."""
