"""The bundled environments and their noise processes."""

import gymnasium as gym

gym.register("rmworld/NoisyPendulum-v0", "rmworld_gym.envs.pendulum:NoisyPendulum", max_episode_steps=200)
gym.register("rmworld/NoisyCartPole-v0", "rmworld_gym.envs.cartpole:NoisyCartPole", max_episode_steps=200)
gym.register("rmworld/MultiUAV-v0", "rmworld_gym.envs.radio.env:MultiUAV", max_episode_steps=100)
