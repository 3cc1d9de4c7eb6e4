import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from bids.layout import BIDSLayout

from bids_app.core.errors import CannotWriteError
from bids_app.outputs.atomic import staged


@pytest.fixture
def output(command, cohort, tmp_path):
    out = shutil.copytree(cohort[1], tmp_path / "out")
    command(cohort[0], out, "group", "--repeats", "1", "--name", "a")
    return out


def test_the_official_validator_finds_no_error(output):
    validator = Path(sys.executable).with_name("bids-validator-deno")
    ran = subprocess.run([validator, output, "--json"], capture_output=True, text=True, check=False)
    issues = json.loads(ran.stdout)["issues"]["issues"]
    assert [issue for issue in issues if issue["severity"] == "error"] == []
    assert ran.returncode == 0


def test_pybids_finds_draft_names_and_their_sidecars(output, tmp_path):
    entities = [{"name": key, "pattern": f"_{key}-([a-zA-Z0-9]+)"} for key in ("contrast", "stat")]
    (tmp_path / "draft.json").write_text(json.dumps({"name": "draft", "entities": entities}))
    config = ["bids", "derivatives", str(tmp_path / "draft.json")]
    layout = BIDSLayout(output, validate=False, config=config)
    (effect,) = layout.get(subject="01", contrast="go", stat="effect", extension=".nii.gz")
    assert effect.entities["suffix"] == "statmap"
    assert effect.get_metadata()["Settings"]["smoothing_fwhm"] == 6
    assert len(layout.get(segmentation="Seitzman300", suffix="timeseries", extension=".tsv")) == 24


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (path := tmp_path / "result.txt").write_text("old")
    with pytest.raises(CannotWriteError, match="No space"), staged(path) as temporary:
        temporary.write_text("half")
        raise OSError(28, "No space left on device")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
