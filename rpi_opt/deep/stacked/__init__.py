"""Many seeds trained as one stacked torch model, for sweeps. The agents never import this."""

from rpi_opt.deep.stacked.trainer import train_seeds

__all__ = ["train_seeds"]
