"""The paper's model-free experiments. Training needs the ``deep`` extra."""

from rpi_opt.experiments.control.protocols import CARTPOLE, PENDULUM, Protocol, train_group
from rpi_opt.experiments.control.report import read_scores, score_table, seed_scores, write_report

__all__ = [
    "CARTPOLE",
    "PENDULUM",
    "Protocol",
    "read_scores",
    "score_table",
    "seed_scores",
    "train_group",
    "write_report",
]
