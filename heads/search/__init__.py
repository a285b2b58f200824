"""Population optimizers. They do not depend on any head."""

from typing import Literal

from heads.search.base import Optimiser, SearchResult, uniform
from heads.search.bbo import BBO
from heads.search.pso import PSO
from heads.search.random import RandomSearch
from heads.search.sca import SCA

SearchName = Literal["sca", "pso", "bbo", "random"]
OPTIMIZERS: dict[str, type[Optimiser]] = {
    "sca": SCA,
    "pso": PSO,
    "bbo": BBO,
    "random": RandomSearch,
}

__all__ = [
    "BBO",
    "OPTIMIZERS",
    "PSO",
    "SCA",
    "Optimiser",
    "RandomSearch",
    "SearchName",
    "SearchResult",
    "uniform",
]
