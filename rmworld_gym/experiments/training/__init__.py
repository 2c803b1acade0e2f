"""One training run: its folder, its summary and its diagnosis."""
