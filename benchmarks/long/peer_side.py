"""d3rlpy's side of `benchmarks.long.peer`, which runs in an environment of its own."""

import json
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import d3rlpy
import numpy as np
import torch

log, gamma, steps = dict(np.load(sys.argv[1])), float(sys.argv[2]), int(sys.argv[3])
states = ((log["x"] - log["x"].mean(axis=0)) / log["x"].std(axis=0)).astype(np.float32)
is_last = np.append(log["step"][1:] == 0, True)
dataset = d3rlpy.dataset.MDPDataset(
    states,
    log["action"],
    log["reward"].astype(np.float32),
    log["terminated"],
    is_last & ~log["terminated"],
)
chosen = {
    state.tobytes(): action for state, action in zip(states, log["best"].tolist(), strict=True)
}


def best_action(batch):
    """The policy by its logged choices. The state after an episode's end has none, nor a value."""
    return torch.tensor([chosen.get(state.tobytes(), 0) for state in batch.numpy()])


d3rlpy.seed(0)
policy = SimpleNamespace(impl=SimpleNamespace(predict_best_action=best_action))
evaluation = d3rlpy.ope.DiscreteFQE(policy, d3rlpy.ope.FQEConfig(gamma=gamma))
first, found = log["step"] == 0, []
began = time.perf_counter(), time.process_time()
quiet = {"show_progress": False, "logger_adapter": d3rlpy.logging.NoopAdapterFactory()}
for epoch, _ in evaluation.fitter(dataset, steps, n_steps_per_epoch=steps // 2, **quiet):
    value = float(evaluation.predict_value(states[first], log["best"][first]).mean())
    found.append(
        (epoch * steps // 2, value, time.perf_counter() - began[0], time.process_time() - began[1])
    )
Path("found.json").write_text(json.dumps(found))
