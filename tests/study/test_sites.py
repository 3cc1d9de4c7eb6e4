import numpy as np
import pandas as pd
import pytest

from bids_app.core.errors import UsageError
from bids_app.inputs.phenotypes import Phenotypes
from bids_app.settings.model import Settings
from bids_app.study.sites import default_site

ROW = np.arange(24)
HALVES, QUARTERS, CROSSED = ROW // 12, ROW // 6, ROW % 2
SUBJECTS = [f"sub-{number:02}" for number in ROW]


@pytest.fixture
def choose(tmp_path):
    def run(columns, ids=SUBJECTS, exclude=()):
        table = pd.DataFrame({"participant_id": SUBJECTS, **columns})
        table.to_csv(tmp_path / "participants.tsv", sep="\t", index=False, na_rep="n/a")
        phenotypes = Phenotypes(tmp_path, SUBJECTS, Settings(bids_dir=tmp_path))
        return default_site(phenotypes, ids, exclude)

    return run


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"Institution": QUARTERS}, "Institution"),
        ({"centre": HALVES, "StudySite": QUARTERS}, "StudySite"),
        ({"site": HALVES, "site_name": 5 - HALVES}, "site"),
        ({"site": HALVES, "manufacturer": CROSSED}, "site"),
        ({"site": HALVES, "ScannerSerialNumber": QUARTERS}, "ScannerSerialNumber"),
        ({"scanner": HALVES, "site": HALVES}, "site"),
        ({"site": "here", "manufacturer": CROSSED}, "manufacturer"),
        ({"site": ROW}, None),
        ({"site": np.where(ROW < 8, np.nan, CROSSED)}, None),
        ({"injury_site": HALVES, "cut_site": HALVES, "scanner_anxiety": QUARTERS}, None),
        ({"coil": HALVES}, None),
    ],
)
def test_the_default_site(choose, columns, expected):
    assert choose(columns) == expected


def test_crossed_sites_are_a_question_unless_one_is_out_of_the_running(choose):
    columns = {"site": HALVES, "hospital": CROSSED}
    with pytest.raises(UsageError, match="--site COL, or give --site none"):
        choose(columns)
    assert choose(columns, exclude=["Site"]) == "hospital" == choose(columns, SUBJECTS[:12])
