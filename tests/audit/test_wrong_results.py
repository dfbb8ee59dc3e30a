"""For every operator and type, results that are plainly wrong never pass."""

import warnings
from collections import Counter

import ml_dtypes
import numpy as np
import pytest
from onnx.backend.test.loader import load_model_tests

import refnx
from refnx.frontends.sources import load_model
from refnx.operators.registry import OPERATORS, traits_of
from refnx.operators.traits import Trait
from tests.refnx.operators.test_node_tests import data_of

pytestmark = pytest.mark.slow
