"""The peers' half of `benchmarks.peers`, run by the Python that has SCOPE-RL and obp.

python peers_side.py LOG.parquet TABLES.npz LENGTH GAMMA [--time]
"""

import json
import sys
import time

import numpy as np
import pandas as pd
from obp import ope as obp
from scope_rl.ope import discrete as scope

SCOPE_RL = {
    "ois": scope.TrajectoryWiseImportanceSampling,
    "wis": scope.SelfNormalizedTIS,
    "pdis": scope.PerDecisionImportanceSampling,
    "wpdis": scope.SelfNormalizedPDIS,
    "dr": scope.DoublyRobust,
    "wdr": scope.SelfNormalizedDR,
}
OPEN_BANDIT = {
    "ois": obp.InverseProbabilityWeighting,
    "wis": obp.SelfNormalizedInverseProbabilityWeighting,
    "dr": obp.DoublyRobust,
    "wdr": obp.SelfNormalizedDoublyRobust,
}


def load(log_path: str, tables_path: str) -> tuple[dict, np.ndarray, np.ndarray]:
    log = pd.read_parquet(log_path, columns=["state", "action", "reward", "propensity"])
    tables, state = np.load(tables_path), log["state"].to_numpy()
    names = {"action": "action", "reward": "reward", "pscore": "propensity"}
    columns = {name: log[column].to_numpy() for name, column in names.items()}
    return columns, tables["target"][state], tables["q"][state]


def main(log_path: str, tables_path: str, length: str, gamma: str, *timed: str) -> dict:
    began = time.perf_counter()
    columns, target, q = load(log_path, tables_path)
    if length == "1":
        columns |= {
            "action_dist": target[..., None],
            "estimated_rewards_by_reg_model": q[..., None],
        }
        return {name: kind().estimate_policy_value(**columns) for name, kind in OPEN_BANDIT.items()}
    columns |= {"step_per_trajectory": int(length), "gamma": float(gamma)}
    columns |= {"evaluation_policy_action_dist": target, "state_action_value_prediction": q}
    if not timed:
        return {name: kind().estimate_policy_value(**columns) for name, kind in SCOPE_RL.items()}
    for name in ("ois", "wis", "pdis", "wpdis", "dr"):
        SCOPE_RL[name]().estimate_interval(**columns, n_bootstrap_samples=1000, random_state=0)
    return {"seconds": time.perf_counter() - began}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:]), default=float))
