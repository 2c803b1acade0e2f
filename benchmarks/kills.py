"""Kill `train.py --resume` 20 times, every other time during a save, and then let it finish.

python -m benchmarks.kills
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rmworld_gym import WorldModelAgent

KILLS, STEPS = 20, 8000


def main():
    rng, steps, torn = random.Random(0), [0], 0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = [
            sys.executable,
            "train.py",
            "--out",
            name,
            "--resume",
            "--steps",
            str(STEPS),
            "--save-every",
            "0.2",
        ]
        for kill in range(KILLS):
            old = set(folder.glob(".checkpoint.*"))
            with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
                if kill % 2:
                    while process.poll() is None and not set(folder.glob(".checkpoint.*")) - old:
                        time.sleep(0.0005)
                else:
                    time.sleep(rng.uniform(2, 6))
                if process.poll() is not None:
                    raise RuntimeError(f"run {kill} ended by itself, with status {process.returncode}")
                process.kill()
            torn += bool(set(folder.glob(".checkpoint.*")) - old)
            saved = folder / "checkpoint.zip"
            steps.append(WorldModelAgent.load(saved).num_timesteps if saved.exists() else 0)
        print(f"steps saved after each kill: {steps[1:]}; {torn} kills cut a save short")
        if steps != sorted(steps):
            raise RuntimeError("steps were lost")
        subprocess.run(command, check=True)


if __name__ == "__main__":
    main()
