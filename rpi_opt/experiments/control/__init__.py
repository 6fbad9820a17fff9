"""The paper's model-free experiments. Training needs the ``deep`` extra."""

from rpi_opt.experiments.control.protocols import CARTPOLE, PENDULUM, Protocol, train_group
from rpi_opt.experiments.control.report import score_table, write_report
from rpi_opt.experiments.control.scores import read_scores, seed_scores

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
