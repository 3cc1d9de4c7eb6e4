"""What was extracted, what is asked for and what is reported agree."""

import json
import shutil

import pytest

from tests.inputs.support import GLM, QUICK, one, rename
from tests.support import edit_table


def test_the_group_level_cannot_claim_another_extraction(extract, command, twelve, tmp_path):
    bids, plain = twelve
    group = (bids, tmp_path / "out", "group", *QUICK, "--features-dir")
    said = command(*group, plain.folder, "--denoise", "none", expect=64).err
    assert "made with --denoise basic, not none" in said
    command(*group, plain.folder, "--denoise", "basic")

    folder = extract(bids, *GLM, "--hrf", "glover").folder
    command(*group, folder)
    command(bids, folder, "participant", *GLM, "--overwrite", "--smoothing-fwhm", "9")
    command(*group, folder)
    written = [json.loads(path.read_text()) for path in tmp_path.glob("out/group/*/*settings.json")]
    made = sorted((values["hrf"], values["smoothing_fwhm"]) for values in written)
    assert made == [("glover", 6), ("spm", 6), ("spm", 9)]


def test_contrasts_of_earlier_calls_are_kept(extract, command, small):
    made = extract(small, *GLM, "--contrast", "a=go - failedStop")
    edit_table(one(small, "*run-1_events.tsv"), lambda table: table[1:])
    again = (small, made.folder, "participant", *GLM)
    assert "2 to do" in command(*again).err and "a" in made.conditions()
    command(*again, "--contrast", "b=2*go")
    assert {"a", "b"} < made.conditions()
    assert "--contrast" in command(*again, "--contrast", "a=3*go", expect=73).err


def test_a_subject_who_lacks_a_session_is_named(analyse, twelve, tmp_path):
    for session in ("pre", "post"):
        for path in twelve[1].folder.rglob("*-go_stat-effect*.gz"):
            if (path.name[:6], session) != ("sub-05", "post"):
                (folder := tmp_path / "maps" / path.name[:6] / f"ses-{session}").mkdir(parents=True)
                shutil.copy(path, folder)
                rename(folder, "*.gz", "_task", f"_ses-{session}_task")
    warnings = analyse(twelve[0], tmp_path / "maps", *QUICK, "--sessions", "average").metrics[
        "warnings"
    ]
    assert any("have 2 sessions" in text and text.endswith(": sub-05.") for text in warnings)


@pytest.mark.parametrize("name", ["participant_id=sub-03", "Participant_ID=3"])
def test_a_subject_is_left_out_by_name(analyse, twelve, name):
    result = analyse(twelve[0], twelve[1].folder, *QUICK, "--exclude", name)
    assert list(result.metrics["excluded"]) == ["sub-03"]


def test_named_pairs_are_held_out_together(analyse, twelve):
    predictions = analyse(twelve[0], twelve[1].folder, *QUICK, "--pair", "pair").table(
        "predictions"
    )
    pairs = (predictions["participant_id"].str[4:].astype(int) - 1) // 2
    assert (predictions.groupby(pairs)["fold"].nunique() == 1).all()
