"""Plans from any model: shooting finds the manoeuvre, and a convex problem refines it."""
