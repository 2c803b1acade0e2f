"""Compare with an SB3 policy that you have saved, on the same starts."""

from stable_baselines3 import PPO

from rmworld_gym.experiments import Contestant, Study, compare, print_results

if __name__ == "__main__":  # workers import this file again
    PPO("MlpPolicy", "CartPole-v1", seed=0).learn(2048).save("ppo.zip")
    contestants = [Contestant("world-model", steps=400, eval_every=400), Contestant("my PPO", "ppo.zip")]
    results = compare(Study("CartPole-v1", contestants, seeds=2, episodes=2), "runs/against-ppo", workers=1)
    print_results(results)
