"""Tests of what an answer takes for granted. One that fails withholds the answer, and says why."""

from offpolicy.audits.base import Audit, Objection, Setting
from offpolicy.audits.cuts import CUTS
from offpolicy.audits.features import FEATURES
from offpolicy.audits.pooling import POOLING
from offpolicy.audits.propensities import PROPENSITIES
from offpolicy.audits.slates import SCROLLING, SLATES
from offpolicy.audits.target_column import TARGET_COLUMN
from offpolicy.audits.training import TRAINING

__all__ = ["AUDITS", "CUTS", "Audit", "Objection", "Setting"]

AUDITS = (TARGET_COLUMN, TRAINING, POOLING, SCROLLING, PROPENSITIES, FEATURES, SLATES, CUTS)
"""Of several objections, the first is told."""
