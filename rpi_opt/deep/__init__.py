"""Model-free RPI: the critic loss, and Stable-Baselines3 agents that use it."""

from importlib.util import find_spec

if not all(map(find_spec, ("torch", "stable_baselines3"))):
    raise ModuleNotFoundError(
        "Model-free RPI needs torch and stable-baselines3. "
        "Install them from a clone with: pip install '.[deep]'",
        name=__name__,
    )

from rpi_opt.deep.agents import RPIDDPG, RPIDQN, DoubleDQN
from rpi_opt.deep.baselines import make_agent
from rpi_opt.deep.bridge import q_table
from rpi_opt.deep.evaluation import EvaluationCallback, evaluate
from rpi_opt.deep.loss import ExpectileLoss, HuberLoss, RPILoss, SquaredLoss
from rpi_opt.deep.settings import DDPGSettings, DQNSettings, settings_for
from rpi_opt.deep.tasks import Task

__all__ = [
    "RPIDDPG",
    "RPIDQN",
    "DDPGSettings",
    "DQNSettings",
    "DoubleDQN",
    "EvaluationCallback",
    "ExpectileLoss",
    "HuberLoss",
    "RPILoss",
    "SquaredLoss",
    "Task",
    "evaluate",
    "make_agent",
    "q_table",
    "settings_for",
]
