"""Agreement with SCOPE-RL and Open Bandit Pipeline, and speed beside SCOPE-RL.

    python -m benchmarks.peers PEERS_PYTHON

The peers need an environment of their own; docs/performance.md says how to make it.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import offpolicy as op
from benchmarks.logs import Shape
from benchmarks.timing import print_table, race

GAMMA = 0.99
FIVE = ["ois", "wis", "pdis", "wpdis", "dr"]
PREDICTED = {"q_hat": "q_hat", "v_hat": "v_hat"}


class Match:
    """One log with predictions on disk, in the forms that both sides read."""

    def __init__(self, shape: Shape, folder: Path, python: str) -> None:
        self.shape, self.python, self.policy = shape, python, shape.policy()
        self.log, self.tables = folder / "log.parquet", folder / "tables.npz"
        target = self.policy["probability"].to_numpy().reshape(shape.states, -1)
        q = np.random.default_rng(0).normal(size=target.shape)
        rows = shape.frame()
        predictions = {
            "q_hat": q[rows["state"], rows["action"]],
            "v_hat": (q * target).sum(1)[rows["state"]],
        }
        rows.hstack(pl.DataFrame(predictions)).write_parquet(self.log)
        np.savez(self.tables, target=target, q=q)

    def ours(self, **options: object) -> dict[str, float]:
        logs = op.scan_logs(self.log, bandit=self.shape.length == 1)
        estimates = op.evaluate(logs, self.policy, gamma=GAMMA, **options).estimates
        return dict(estimates.select("estimator", "value").rows())

    def theirs(self, *flags: str) -> dict[str, float]:
        script = Path(__file__).with_name("peers_side.py")
        words = [self.python, "-P", script, self.log, self.tables, self.shape.length, GAMMA, *flags]
        done = subprocess.run(list(map(str, words)), stdout=subprocess.PIPE, check=True)
        return json.loads(done.stdout.splitlines()[-1])


def main(python: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        gaps = []
        for peer, length in (("SCOPE-RL", 5), ("Open Bandit Pipeline", 1)):
            match = Match(Shape(10_000, length, states=20), Path(folder), python)
            theirs = match.theirs()
            ours = match.ours(estimators=list(theirs), **PREDICTED)
            gaps += [(peer, name, abs(ours[name] - value)) for name, value in theirs.items()]
        print_table(["Peer", "Estimator", "Difference"], gaps)

        match = Match(Shape(2_000_000), Path(folder), python)
        peer = min(match.theirs("--time")["seconds"] for _ in range(2))
        times = {"SCOPE-RL: five estimates, 1,000 resamples": peer} | race(
            {
                "offpolicy: the same five, with intervals": lambda: match.ours(
                    estimators=FIVE, **PREDICTED
                ),
                "offpolicy: `ois`, `wis`, `pdis` and `wpdis`": lambda: match.ours(
                    estimators=FIVE[:4]
                ),
                "offpolicy: defaults, with a fitted Q": match.ours,
            }
        )
        header = ["100,000 episodes × 20 steps", "Seconds", "Times as fast as SCOPE-RL"]
        print_table(header, [(name, seconds, peer / seconds) for name, seconds in times.items()])


if __name__ == "__main__":
    main(sys.argv[1])
