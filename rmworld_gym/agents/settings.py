"""Every setting of the world-model agent that is a plain value."""

from dataclasses import asdict, dataclass, fields
from typing import Any, Literal

from rmworld_gym.acquisition.settings import AdmissionSettings
from rmworld_gym.models.settings import NetworkSettings
from rmworld_gym.planning.settings import PolicySettings
from rmworld_gym.settings import within


@dataclass(frozen=True)
class AgentSettings(PolicySettings, AdmissionSettings, NetworkSettings):
    model: Literal["auto", "mlp", "gru", "radio"] = "auto"
    """A network, one with memory for sensor noise, or a radio map; auto is radio for UAVs and else mlp."""
    exploration: float = within(1.0, 0, 10)
    """How much training seeks what the model is unsure of, and dithers its actions; both fade."""
    actor: Literal["auto", "never", "always"] = "auto"
    """How far plans rely on the learned policy; auto is as far as they lose to it in the ensemble."""

    @classmethod
    def of(cls, given: dict[str, Any]) -> "AgentSettings":
        names = [spec.name for spec in fields(cls)]
        if unknown := sorted(set(given) - set(names)):
            raise ValueError(f"unknown setting {unknown[0]!r}; the settings are {', '.join(names)}")
        return cls(**given)

    def part(self, kind: type) -> dict[str, Any]:
        """The values of the fields that `kind` declares."""
        values = asdict(self)
        return {spec.name: values[spec.name] for spec in fields(kind)}
