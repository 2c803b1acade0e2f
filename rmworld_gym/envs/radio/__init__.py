"""UAVs that serve ground users: the env, its city, and the physics that it shares with the radio model."""
