"""The two methods, the safety filter, and noise and limits, each usable around any env or model."""

from rmworld_gym.envs.simulator import Simulator
from rmworld_gym.wrappers.admission import DecisionWeightedAdmission
from rmworld_gym.wrappers.feedback_policy import DisturbanceFeedbackPolicy
from rmworld_gym.wrappers.noise import AddLimits, AddNoise
from rmworld_gym.wrappers.pool import Pool
from rmworld_gym.wrappers.replay_buffer import AdmissionReplayBuffer
from rmworld_gym.wrappers.safety_filter import SafetyFilter

__all__ = [
    "AddLimits",
    "AddNoise",
    "AdmissionReplayBuffer",
    "DecisionWeightedAdmission",
    "DisturbanceFeedbackPolicy",
    "Pool",
    "SafetyFilter",
    "Simulator",
]
