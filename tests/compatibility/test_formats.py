"""Every release must open the models and participant outputs of every earlier format."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from bids_app.outputs.names import FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_saved_models_still_predict_from_saved_features(analyse, tmp_path, version):
    archive = Path(__file__).with_name(f"format-{version}.tar.xz")
    shutil.unpack_archive(archive, root := tmp_path / "fixture", filter="data")
    expected = pd.read_table(root / "expected.tsv")
    assert set(expected["model"]) == {path.name for path in (root / "models").iterdir()}
    for name, rows in expected.groupby("model"):
        options = ("--apply", root / "models" / name, "--permutations", "0")
        found = analyse(root / "bids", root / "features", *options).table("predictions")
        for column in found.columns.intersection(["score", "probability"]):
            assert found[column].tolist() == pytest.approx(rows[column].tolist(), abs=1e-3), name
