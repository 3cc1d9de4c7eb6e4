"""Tables of regions as their tools write them, and how they are matched with images and series."""

import nibabel as nib
import numpy as np
import pytest

from bids_app.core.columns import Edges
from bids_app.core.errors import DataError, UsageError
from bids_app.inputs.atlases import load_atlas
from bids_app.inputs.region_labels import labels_of_values, read_labels
from bids_app.settings.model import Settings
from bids_app.study.region_names import choose_regions, described

NAMES = ("Left Amygdala", "NA", "Visual 2")
FSL = (
    '<?xml version="1.0" encoding="ISO-8859-1"?>\n<atlas><header><type>{}</type></header><data>'
    + "".join(f'<label index="{{}}" x="1" y="2" z="3">{name}</label>' for name in NAMES)
    + "</data></atlas>"
)
TABLES = {
    "bids.tsv": "index\tname\n0\tBackground\n30\tVisual 2\n10\tLeft Amygdala\n20\tNA\n",
    "excel.csv": "My atlas;;\n\nROI Label;ROI Name;\n10;Left Amygdala;\n20;NA;\n30;Visual 2;\n",
    "comments.csv": "# From FSL,\n30,Visual 2\n10,Left Amygdala\n20,NA\n",
    "colours.txt": "#No. Label Name: R G B A\n0  Unknown 0 0 0 0\n\n10  Left Amygdala\t1 2 3 0\n"
    "20  NA  1 2 3 0\n30 Visual 2 4 5 6 0\n40 Other 1 1 1 0\n",
    "spm.txt": "AMY\tLeft Amygdala\t10\nNAC\tNA\t20\nV2\tVisual 2\t30\n",
    "bare.txt": "Background\r\nLeft Amygdala\r\nNA\r\nVisual 2\r\n\r\n",
    "column.csv": 'name\n"Left Amygdala"\nNA\nVisual 2\n',
    "fsl.xml": FSL.format("Label", 10, 20, 30),
    "probabilistic.xml": FSL.format("Probabilistic", 9, 19, 29),
}


def write(path, text):
    path.write_text(text)
    return path


def write_image(path, values):
    labels = np.resize(values, (len(values), 2, 2)[::-1]).T.astype(np.int16)
    nib.Nifti1Image(labels, np.eye(4)).to_filename(path)
    return str(path)


@pytest.mark.parametrize("name", TABLES)
def test_a_table_names_the_image_beside_it_or_any_other(tmp_path, name):
    table = write(tmp_path / name, TABLES[name])
    beside = write_image(table.with_suffix(".nii.gz"), [10, 20, 30])
    assert load_atlas(beside, "").regions == NAMES
    assert load_atlas(write_image(tmp_path / "x.nii", [10, 20, 30]), "", table).regions == NAMES


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a\nb\n", "2 names for the atlas's 3"),
        ("index,name\n0,a\n1,b\n", "counts from 0"),
        ("1,a\n1,b\n2,c\n3,d\n", "several names"),
        ("7,a\n8,b\n9,c\n", "another atlas"),
        ("1,a\n2,b\nlost\n3,c\n", "line 3"),
        ("a,x\nb,y\nc,z\n", "none is called name"),
        ("index,network,x\n1,a,0\n2,b,0\n3,c,0\n", "none is called name"),
        ("1 2 3\n4 5 6\n", "numbers where"),
        ("", "names no region"),
    ],
)
def test_a_table_that_could_misname_regions_is_refused(tmp_path, text, cause):
    with pytest.raises(DataError, match=cause):
        labels_of_values(write(tmp_path / "labels.csv", text), [1, 2, 3])


def test_networks_and_coordinates_are_read(tmp_path):
    text = "x;y;z;name;net name\n-53,3;-8,9;32,4;L Aud;Aud\n1;2;3;Striate;Visual\n"
    first, _ = read_labels(write(tmp_path / "msdl.csv", text))
    assert (first.name, first.network, first.centre) == ("L Aud", "Aud", (-53.3, -8.9, 32.4))


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (("0", "1", "2"), NAMES),
        (("V2", "V1", "V3"), (NAMES[1], NAMES[0], NAMES[2])),
        (("#30", "#10"), (NAMES[2], NAMES[0])),
        (("visual 2", "NA"), (NAMES[2], NAMES[1])),
        (("1", "2"), None),
        (("5", "7", "11"), None),
        (("NA", "b", "c"), None),
    ],
)
def test_columns_are_matched_by_name_index_or_position(tmp_path, columns, expected):
    settings = Settings(atlas_labels=write(tmp_path / "labels.tsv", TABLES["bids.tsv"]))
    if expected:
        assert described(Edges(columns), settings, True).regions == expected
    else:
        with pytest.raises(DataError, match="cannot be matched"):
            described(Edges(columns), settings, True)


def test_regions_are_chosen_by_name_network_words_or_pattern():
    names = ("Left Amygdala", "Right Amygdala", "LH_Default_1", "LH_Default_10", "Parahippocampal")
    networks = ("limbic", "limbic", "", "", "limbic")
    for asked, expected in {
        "amygdala": [0, 1],
        "Limbic": [0, 1, 4],
        "LH_Default_1": [2],
        "Default": [2, 3],
        "*hippo*": [4],
    }.items():
        assert choose_regions([asked], names, networks).tolist() == expected
    with pytest.raises(UsageError, match="no region or network 'hippocampal'"):
        choose_regions(["hippocampal"], names, networks)


@pytest.mark.slow
def test_abides_table_is_in_another_order_than_its_series_and_lacks_a_row(data):
    folder = data / "abide"
    header = (folder / "as_published/Pitt_0050003_rois_ho.1D").read_text().split("\n")[0].split()
    labels = Settings(atlas_labels=folder / "ho_labels.csv")
    by_index = described(Edges(tuple(header)), labels, True)
    positions = Edges(tuple(map(str, range(111))))
    with pytest.raises(DataError, match="label image"):
        described(positions, labels, True)
    placed = described(positions, labels.updated(atlas=str(folder / "ho_roi_atlas.nii.gz")), True)
    for name, other, (x, _, _) in zip(
        by_index.regions, placed.regions, placed.coordinates, strict=True
    ):
        assert name == "#3455" or (name == other and name.startswith("Left") == (x < 0))
