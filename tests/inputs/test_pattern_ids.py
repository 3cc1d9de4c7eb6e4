"""Underscores in IDs and in other labels."""

import pytest

from bids_app.inputs.patterns import match_pattern


@pytest.mark.parametrize(
    "pattern", ["{subject}_{condition}.nii", "{condition}_{subject}_{run}.nii"]
)
@pytest.mark.parametrize(
    ("subjects", "conditions"),
    [
        (["001_S_0100", "001_S_0200", "002_S_0300"], ["heat", "warm"]),
        (["S_01", "S_02", "S_03"], ["heat", "warm"]),
        (["01", "02", "03"], ["heat", "warm"]),
    ],
)
def test_an_id_keeps_its_underscores(tmp_path, pattern, subjects, conditions):
    for subject in subjects:
        for condition in conditions:
            (tmp_path / pattern.format(subject=subject, condition=condition, run=1)).touch()
    assert {entities["sub"] for entities in match_pattern(tmp_path, pattern).values()} == set(
        subjects
    )


def test_a_condition_keeps_its_underscores(tmp_path):
    for name in ("01_hot_face", "01_cold_face", "02_hot_face", "02_cold_face"):
        (tmp_path / f"{name}.nii").touch()
    found = match_pattern(tmp_path, "{subject}_{condition}.nii").values()
    assert {entities["sub"] for entities in found} == {"01", "02"}
