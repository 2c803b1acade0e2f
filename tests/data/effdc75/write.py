"""Wrote the files beside it. It must be run on commit effdc75, from this folder."""

import json
from pathlib import Path

import gymnasium as gym

from rmworld_gym import WorldModelAgent
from rmworld_gym.cli import main

AGENTS = {  # env, its arguments, steps, settings
    "mlp": ("rmworld/NoisyCartPole-v0", {}, 300, {"admit_fraction": 0.5, "query_budget": 20}),
    "low-rank": ("InvertedPendulum-v5", {}, 150, {"posterior": "low-rank", "width": 16}),
    "gru": ("rmworld/NoisyPendulum-v0", {}, 150, {"model": "gru", "width": 16}),
    "radio": ("rmworld/MultiUAV-v0", {"preset": "small"}, 40, {"admit_fraction": 0.5}),
    "value": ("MountainCarContinuous-v0", {}, 1200, {"width": 32}),
    "actor": ("Pendulum-v1", {}, 260, {"actor": "always", "width": 16}),
}

if __name__ == "__main__":
    expected = {}
    for name, (env_id, arguments, steps, settings) in AGENTS.items():
        env = gym.make(env_id, **arguments)
        agent = WorldModelAgent(env, **settings).learn(steps)
        agent.save(name)
        obs = env.reset(seed=1)[0]
        action, state = agent.predict(obs)
        expected[name] = {
            "env": env_id,
            "arguments": arguments,
            "counts": [agent.num_timesteps, agent.num_labels, agent.query_cost],
            "alpha": agent.policy.alpha,
            "obs": obs.tolist(),
            "action": action.tolist(),
            "outcome": agent.model.step(state[0].state[None], state[0].action[None])[0].tolist(),
        }
    Path("expected.json").write_text(json.dumps(expected) + "\n")
    short = "--env rmworld/NoisyPendulum-v0 --env-args max_episode_steps=40 --width 16 --episodes 2"
    main(f"train {short} --steps 120 --out run".split())
    main(["compare", "--study", "study.toml", "--out", "study", "--workers", "0"])
    for unneeded in [*Path("run").glob("*.png"), *Path("run").glob("*.gif"), *Path().glob("*/.lock")]:
        unneeded.unlink()
