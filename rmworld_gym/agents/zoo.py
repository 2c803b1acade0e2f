"""RL Zoo's published settings for the classic-control, Box2D and MuJoCo tasks, by algorithm and env id.

The values are those of `rl_zoo3` 2.9.2 (https://github.com/DLR-RM/rl-baselines3-zoo, MIT licence,
Antonin Raffin), less the step budget and the policy's name. "lin_X" falls linearly from X to zero.
"""

from typing import Any

from torch import nn

# fmt: off
ZOO: dict[str, dict[str, dict[str, Any]]] = {
    "sac": {
        "default": {},
        "Pendulum-v1": {"learning_rate": 0.001},
        "MountainCarContinuous-v0": {
            "learning_rate": 0.0003, "buffer_size": 50000, "batch_size": 512, "ent_coef": 0.1,
            "train_freq": 32, "gradient_steps": 32, "gamma": 0.9999, "tau": 0.01, "learning_starts": 0,
            "use_sde": True, "policy_kwargs": {"log_std_init": -3.67, "net_arch": [64, 64],
            "use_expln": True},
        },
        "LunarLanderContinuous-v3": {
            "batch_size": 256, "learning_rate": "lin_7.3e-4", "buffer_size": 1000000, "ent_coef": "auto",
            "gamma": 0.99, "tau": 0.01, "train_freq": 1, "gradient_steps": 1, "learning_starts": 10000,
            "policy_kwargs": {"net_arch": [400, 300]},
        },
        "BipedalWalker-v3": {
            "learning_rate": 0.00073, "buffer_size": 300000, "batch_size": 256, "ent_coef": "auto",
            "gamma": 0.98, "tau": 0.02, "train_freq": 64, "gradient_steps": 64, "learning_starts": 10000,
            "use_sde": True, "policy_kwargs": {"log_std_init": -3, "net_arch": [400, 300],
            "use_expln": True},
        },
        "HalfCheetah-v4": {"learning_starts": 10000},
        "Ant-v4": {"learning_starts": 10000},
        "Hopper-v4": {"learning_starts": 10000},
        "Walker2d-v4": {"learning_starts": 10000},
        "Humanoid-v4": {"learning_starts": 10000},
        "Swimmer-v4": {"learning_starts": 10000, "gamma": 0.999},
    },
    "td3": {
        "default": {"train_freq": 1, "gradient_steps": 1, "noise_type": "normal", "noise_std": 0.1},
        "Pendulum-v1": {
            "gamma": 0.98, "buffer_size": 200000, "learning_starts": 10000, "noise_type": "normal",
            "noise_std": 0.1, "gradient_steps": 1, "train_freq": 1, "learning_rate": 0.001,
            "policy_kwargs": {"net_arch": [400, 300]},
        },
        "MountainCarContinuous-v0": {
            "noise_type": "ornstein-uhlenbeck", "noise_std": 0.5, "gradient_steps": 1, "train_freq": 1,
            "learning_rate": 0.001, "batch_size": 256, "policy_kwargs": {"net_arch": [400, 300]},
        },
        "LunarLanderContinuous-v3": {
            "gamma": 0.98, "buffer_size": 200000, "learning_starts": 10000, "noise_type": "normal",
            "noise_std": 0.1, "gradient_steps": 1, "train_freq": 1, "learning_rate": 0.001,
            "policy_kwargs": {"net_arch": [400, 300]},
        },
        "BipedalWalker-v3": {
            "gamma": 0.98, "buffer_size": 200000, "learning_starts": 10000, "noise_type": "normal",
            "noise_std": 0.1, "gradient_steps": 1, "train_freq": 1, "learning_rate": 0.001,
            "policy_kwargs": {"net_arch": [400, 300]},
        },
        "HalfCheetah-v4": {
            "learning_starts": 10000, "noise_type": "normal", "noise_std": 0.1, "train_freq": 1,
            "gradient_steps": 1, "learning_rate": 0.001, "batch_size": 256,
            "policy_kwargs": {"net_arch": [400, 300]},
        },
        "Ant-v4": {
            "learning_starts": 10000, "noise_type": "normal", "noise_std": 0.1, "train_freq": 1,
            "gradient_steps": 1, "learning_rate": 0.001, "batch_size": 256,
            "policy_kwargs": {"net_arch": [400, 300]},
        },
        "Hopper-v4": {
            "learning_starts": 10000, "noise_type": "normal", "noise_std": 0.1, "train_freq": 1,
            "gradient_steps": 1, "learning_rate": 0.001, "batch_size": 256,
            "policy_kwargs": {"net_arch": [400, 300]},
        },
        "Walker2d-v4": {
            "learning_starts": 10000, "noise_type": "normal", "noise_std": 0.1, "train_freq": 1,
            "gradient_steps": 1, "learning_rate": 0.001, "batch_size": 256,
            "policy_kwargs": {"net_arch": [400, 300]},
        },
        "Humanoid-v4": {
            "learning_starts": 10000, "noise_type": "normal", "noise_std": 0.1, "train_freq": 1,
            "gradient_steps": 1, "learning_rate": 0.001, "batch_size": 256,
            "policy_kwargs": {"net_arch": [400, 300]},
        },
        "Swimmer-v4": {
            "learning_starts": 10000, "noise_type": "normal", "noise_std": 0.1, "train_freq": 1,
            "gradient_steps": 1, "learning_rate": 0.001, "batch_size": 256,
            "policy_kwargs": {"net_arch": [400, 300]}, "gamma": 0.9999,
        },
    },
    "ppo": {
        "default": {},
        "Pendulum-v1": {
            "n_envs": 4, "n_steps": 1024, "gae_lambda": 0.95, "gamma": 0.9, "n_epochs": 10, "ent_coef": 0.0,
            "learning_rate": 0.001, "clip_range": 0.2, "use_sde": True, "sde_sample_freq": 4,
        },
        "CartPole-v1": {
            "n_envs": 8, "n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20,
            "ent_coef": 0.0, "learning_rate": "lin_0.001", "clip_range": "lin_0.2",
        },
        "MountainCar-v0": {
            "normalize": True, "n_envs": 16, "n_steps": 16, "gae_lambda": 0.98, "gamma": 0.99,
            "n_epochs": 4, "ent_coef": 0.0,
        },
        "MountainCarContinuous-v0": {
            "normalize": True, "n_envs": 1, "batch_size": 256, "n_steps": 8, "gamma": 0.9999,
            "learning_rate": 7.77e-05, "ent_coef": 0.00429, "clip_range": 0.1, "n_epochs": 10,
            "gae_lambda": 0.9, "max_grad_norm": 5, "vf_coef": 0.19, "use_sde": True,
            "policy_kwargs": {"log_std_init": -3.29, "ortho_init": False},
        },
        "Acrobot-v1": {
            "normalize": True, "n_envs": 16, "n_steps": 256, "gae_lambda": 0.94, "gamma": 0.99,
            "n_epochs": 4, "ent_coef": 0.0,
        },
        "LunarLander-v3": {
            "n_envs": 16, "n_steps": 1024, "batch_size": 64, "gae_lambda": 0.98, "gamma": 0.999,
            "n_epochs": 4, "ent_coef": 0.01,
        },
        "LunarLanderContinuous-v3": {
            "n_envs": 16, "n_steps": 1024, "batch_size": 64, "gae_lambda": 0.98, "gamma": 0.999,
            "n_epochs": 4, "ent_coef": 0.01,
        },
        "BipedalWalker-v3": {
            "normalize": True, "n_envs": 32, "n_steps": 2048, "batch_size": 64, "gae_lambda": 0.95,
            "gamma": 0.999, "n_epochs": 10, "ent_coef": 0.0, "learning_rate": 0.0003, "clip_range": 0.18,
        },
        "HalfCheetah-v4": {
            "normalize": True, "n_envs": 1, "batch_size": 64, "n_steps": 512, "gamma": 0.98,
            "learning_rate": 2.0633e-05, "ent_coef": 0.000401762, "clip_range": 0.1, "n_epochs": 20,
            "gae_lambda": 0.92, "max_grad_norm": 0.8, "vf_coef": 0.58096,
            "policy_kwargs": {"log_std_init": -2, "ortho_init": False, "activation_fn": nn.ReLU,
            "net_arch": {"pi": [256, 256], "vf": [256, 256]}},
        },
        "Ant-v4": {"normalize": True},
        "Hopper-v4": {
            "normalize": True, "n_envs": 1, "batch_size": 32, "n_steps": 512, "gamma": 0.999,
            "learning_rate": 9.80828e-05, "ent_coef": 0.00229519, "clip_range": 0.2, "n_epochs": 5,
            "gae_lambda": 0.99, "max_grad_norm": 0.7, "vf_coef": 0.835671,
            "policy_kwargs": {"log_std_init": -2, "ortho_init": False, "activation_fn": nn.ReLU,
            "net_arch": {"pi": [256, 256], "vf": [256, 256]}},
        },
        "Walker2d-v4": {
            "normalize": True, "n_envs": 1, "batch_size": 32, "n_steps": 512, "gamma": 0.99,
            "learning_rate": 5.05041e-05, "ent_coef": 0.000585045, "clip_range": 0.1, "n_epochs": 20,
            "gae_lambda": 0.95, "max_grad_norm": 1, "vf_coef": 0.871923,
        },
        "Humanoid-v4": {
            "normalize": True, "n_envs": 1, "batch_size": 256, "n_steps": 512, "gamma": 0.95,
            "learning_rate": 3.56987e-05, "ent_coef": 0.00238306, "clip_range": 0.3, "n_epochs": 5,
            "gae_lambda": 0.9, "max_grad_norm": 2, "vf_coef": 0.431892,
            "policy_kwargs": {"log_std_init": -2, "ortho_init": False, "activation_fn": nn.ReLU,
            "net_arch": {"pi": [256, 256], "vf": [256, 256]}},
        },
        "Swimmer-v4": {
            "normalize": True, "gamma": 0.9999, "n_envs": 4, "n_steps": 1024, "batch_size": 256,
            "learning_rate": 0.0006, "gae_lambda": 0.98,
        },
        "InvertedPendulum-v2": {
            "normalize": True, "n_envs": 1, "batch_size": 64, "n_steps": 32, "gamma": 0.999,
            "learning_rate": 0.000222425, "ent_coef": 1.37976e-07, "clip_range": 0.4, "n_epochs": 5,
            "gae_lambda": 0.9, "max_grad_norm": 0.3, "vf_coef": 0.19816,
        },
        "InvertedDoublePendulum-v2": {
            "normalize": True, "n_envs": 1, "batch_size": 512, "n_steps": 128, "gamma": 0.98,
            "learning_rate": 0.000155454, "ent_coef": 1.05057e-06, "clip_range": 0.4, "n_epochs": 10,
            "gae_lambda": 0.8, "max_grad_norm": 0.5, "vf_coef": 0.695929,
        },
        "Reacher-v2": {
            "normalize": True, "n_envs": 1, "batch_size": 32, "n_steps": 512, "gamma": 0.9,
            "learning_rate": 0.000104019, "ent_coef": 7.52585e-08, "clip_range": 0.3, "n_epochs": 5,
            "gae_lambda": 1.0, "max_grad_norm": 0.9, "vf_coef": 0.950368,
        },
    },
    "dqn": {
        "default": {},
        "CartPole-v1": {
            "learning_rate": 0.0023, "batch_size": 64, "buffer_size": 100000, "learning_starts": 1000,
            "gamma": 0.99, "target_update_interval": 10, "train_freq": 256, "gradient_steps": 128,
            "exploration_fraction": 0.16, "exploration_final_eps": 0.04, "policy_kwargs": {"net_arch": [256,
            256]},
        },
        "MountainCar-v0": {
            "learning_rate": 0.004, "batch_size": 128, "buffer_size": 10000, "learning_starts": 1000,
            "gamma": 0.98, "target_update_interval": 600, "train_freq": 16, "gradient_steps": 8,
            "exploration_fraction": 0.2, "exploration_final_eps": 0.07, "policy_kwargs": {"net_arch": [256,
            256]},
        },
        "Acrobot-v1": {
            "learning_rate": 0.00063, "batch_size": 128, "buffer_size": 50000, "learning_starts": 0,
            "gamma": 0.99, "target_update_interval": 250, "train_freq": 4, "gradient_steps": -1,
            "exploration_fraction": 0.12, "exploration_final_eps": 0.1, "policy_kwargs": {"net_arch": [256,
            256]},
        },
        "LunarLander-v3": {
            "learning_rate": 0.00063, "batch_size": 128, "buffer_size": 50000, "learning_starts": 0,
            "gamma": 0.99, "target_update_interval": 250, "train_freq": 4, "gradient_steps": -1,
            "exploration_fraction": 0.12, "exploration_final_eps": 0.1, "policy_kwargs": {"net_arch": [256,
            256]},
        },
    },
    "tqc": {
        "default": {},
        "Pendulum-v1": {"learning_rate": 0.001},
        "MountainCarContinuous-v0": {
            "learning_rate": 0.0003, "buffer_size": 50000, "batch_size": 512, "ent_coef": 0.1,
            "train_freq": 32, "gradient_steps": 32, "gamma": 0.9999, "tau": 0.01, "learning_starts": 0,
            "use_sde": True, "policy_kwargs": {"log_std_init": -3.67, "net_arch": [64, 64],
            "use_expln": True},
        },
        "LunarLanderContinuous-v3": {
            "learning_rate": "lin_7.3e-4", "buffer_size": 1000000, "batch_size": 256, "ent_coef": "auto",
            "gamma": 0.99, "tau": 0.01, "train_freq": 1, "gradient_steps": 1, "learning_starts": 10000,
            "policy_kwargs": {"net_arch": [400, 300]},
        },
        "BipedalWalker-v3": {
            "learning_rate": 0.00073, "buffer_size": 300000, "batch_size": 256, "ent_coef": "auto",
            "gamma": 0.98, "tau": 0.02, "train_freq": 64, "gradient_steps": 64, "learning_starts": 10000,
            "use_sde": True, "policy_kwargs": {"log_std_init": -3, "net_arch": [400, 300],
            "use_expln": True},
        },
        "HalfCheetah-v4": {"learning_starts": 10000},
        "Ant-v4": {"learning_starts": 10000},
        "Hopper-v4": {"learning_starts": 10000, "top_quantiles_to_drop_per_net": 5},
        "Walker2d-v4": {"learning_starts": 10000},
        "Humanoid-v4": {"learning_starts": 10000},
        "Swimmer-v4": {"learning_starts": 10000, "gamma": 0.999},
    },
    "crossq": {
        "default": {},
        "Pendulum-v1": {"policy_delay": 2, "policy_kwargs": {"net_arch": [256, 256]}},
        "MountainCarContinuous-v0": {
            "learning_rate": 0.0007, "buffer_size": 50000, "train_freq": 32, "gradient_steps": 32,
            "gamma": 0.9999, "learning_starts": 100, "use_sde": True, "policy_delay": 2,
            "policy_kwargs": {"use_expln": True, "log_std_init": -1, "net_arch": [64, 64]},
        },
        "LunarLanderContinuous-v3": {"buffer_size": 1000000, "learning_starts": 10000},
        "BipedalWalker-v3": {
            "buffer_size": 300000, "gamma": 0.98, "learning_starts": 10000,
            "policy_kwargs": {"net_arch": {"pi": [256, 256], "qf": [1024, 1024]}},
        },
        "HalfCheetah-v4": {
            "buffer_size": 1000000, "learning_rate": 0.001, "learning_starts": 5000, "policy_delay": 3,
            "policy_kwargs": {"net_arch": {"pi": [256, 256], "qf": [2048, 2048]}},
        },
        "Ant-v4": {
            "buffer_size": 1000000, "learning_rate": 0.001, "learning_starts": 5000, "policy_delay": 3,
            "policy_kwargs": {"net_arch": {"pi": [256, 256], "qf": [2048, 2048]}},
        },
        "Hopper-v4": {
            "buffer_size": 1000000, "learning_rate": 0.001, "learning_starts": 5000, "policy_delay": 3,
            "policy_kwargs": {"net_arch": {"pi": [256, 256], "qf": [2048, 2048]}},
        },
        "Walker2d-v4": {
            "buffer_size": 1000000, "learning_rate": 0.001, "learning_starts": 5000, "policy_delay": 3,
            "policy_kwargs": {"net_arch": {"pi": [256, 256], "qf": [2048, 2048]}},
        },
        "Humanoid-v4": {
            "buffer_size": 1000000, "learning_rate": 0.001, "learning_starts": 5000, "policy_delay": 3,
            "policy_kwargs": {"net_arch": {"pi": [256, 256], "qf": [2048, 2048]}},
        },
        "Swimmer-v4": {
            "buffer_size": 1000000, "learning_rate": 0.001, "learning_starts": 5000, "policy_delay": 3,
            "policy_kwargs": {"net_arch": {"pi": [256, 256], "qf": [2048, 2048]}}, "gamma": 0.999,
        },
    },
}
# fmt: on
