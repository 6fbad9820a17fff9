"""Finite MDPs: the model, the ways in and out, and a catalogue."""

from rpi_opt.mdps.catalogue import (
    CATALOGUE,
    chain_walk,
    controlled_queue,
    forest,
    garnet,
    grid_world,
    inventory,
    machine_replacement,
)
from rpi_opt.mdps.factored.catalogue import FACTORED_CATALOGUE, fleet, sysadmin
from rpi_opt.mdps.model import FiniteMDP

__all__ = [
    "CATALOGUE",
    "FACTORED_CATALOGUE",
    "FiniteMDP",
    "chain_walk",
    "controlled_queue",
    "fleet",
    "forest",
    "garnet",
    "grid_world",
    "inventory",
    "machine_replacement",
    "sysadmin",
]
