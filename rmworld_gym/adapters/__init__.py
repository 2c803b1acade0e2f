"""From users' envs, spaces and limits to the flat arrays that the agent works on."""
