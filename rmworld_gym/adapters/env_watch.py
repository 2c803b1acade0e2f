"""Noticing that someone else has used the training env, as an `EvalCallback` on it does."""

from collections.abc import Callable
from functools import update_wrapper
from typing import Any

METHODS = "reset", "step", "step_async"


class EnvWatch:
    """Counts the resets and steps of an env or a vector env, beneath all wrappers, between on and off."""

    def __init__(self, env: Any):
        base = env.unwrapped
        self._targets = [base, *(each.unwrapped for each in getattr(base, "envs", ()))]
        self._spies: list[tuple[Any, str, _Spy]] = []
        self.calls = 0

    def on(self) -> None:
        for target in () if self._spies else self._targets:
            for name in (name for name in METHODS if hasattr(target, name)):
                spy = _Spy(self, getattr(target, name), name in vars(target))
                self._spies.append((target, name, spy))
                setattr(target, name, spy)

    def off(self) -> None:
        while self._spies:
            target, name, spy = self._spies.pop()
            if vars(target).get(name) is spy:
                setattr(target, name, spy.method) if spy.was_own else delattr(target, name)


class _Spy:
    def __init__(self, watch: EnvWatch, method: Callable[..., Any], was_own: bool):
        update_wrapper(self, method, updated=())
        self.watch, self.method, self.was_own = watch, method, was_own

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        self.watch.calls += 1
        return self.method(*arguments, **keywords)
