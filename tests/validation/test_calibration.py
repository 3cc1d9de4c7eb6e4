"""A small, seeded part of the calibration study, under the same criteria."""

import pytest

from benchmarks.calibration import failures, run_cell
from benchmarks.calibration_cells import CELLS, Cell
from benchmarks.calibration_data import is_available
from bids_app.registry import MODELS


def test_the_study_has_every_model():
    assert {cell.model for cell in CELLS} == set(MODELS)


def test_ridge_is_calibrated_for_classes_and_numbers():
    cells = [Cell("ridge", "5-fold", 40, "3:1"), Cell("ridge", "leave-one-out", 20, "number")]
    assert failures({cell.name: run_cell(cell, 60, 30) for cell in cells}) == []


def test_noise_that_rises_with_a_skewed_target_is_no_prediction():
    cell = Cell("ridge", "test set", 60, "number", "skewed with rising noise")
    assert failures({cell.name: run_cell(cell, 200, 20)}) == []


@pytest.mark.slow
def test_every_small_cell_is_calibrated():
    small = [cell for cell in CELLS if cell.n <= 40 and is_available(cell.data)]
    results = {cell.name: run_cell(cell, 40, 20) for cell in small}
    pooled = {
        kind: {
            "datasets": sum(one[kind]["datasets"] for one in results.values()),
            "rejected": sum(one[kind]["rejected"] for one in results.values()),
            "covered": [sum(min(one[kind]["covered"]) for one in results.values())],
            "bias": sum(one[kind]["bias"] for one in results.values()) / len(results),
            "bias_error": 0,
        }
        for kind in ("null", "effect")
    }
    assert failures({"all": pooled}) == []


def test_the_criteria_can_fail():
    bad = {
        "datasets": 500,
        "rejected": 50,
        "covered": [480, 400],
        "bias": 0.05,
        "bias_error": 0.005,
    }
    assert len(failures({"cell": {"null": bad}})) == 3
