"""The paper's model-free experiments. Training needs the ``deep`` extra."""

from rpi_opt.experiments.paper.model_free import CARTPOLE, PENDULUM

__all__ = ["CARTPOLE", "PENDULUM"]
