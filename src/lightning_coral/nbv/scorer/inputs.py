"""The kinds of input that a view network can ask for, each computed from an observation."""

from collections.abc import Callable
from typing import Any

from lightning_coral.nbv.scenes.observation import Observation
from lightning_coral.nbv.scorer.cell_inputs import cell_inputs
from lightning_coral.nbv.scorer.features import view_features
from lightning_coral.nbv.scorer.raw_state import raw_state

INPUTS: dict[str, Callable[[Observation], Any]] = {"raw": raw_state, "features": view_features, "cells": cell_inputs}
