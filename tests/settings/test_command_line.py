import re
import shlex

import numpy as np
import pytest

from bids_app.cli import main
from bids_app.settings.model import OPTIONS
from bids_app.settings.options import flag
from bids_app.settings.parser import EXAMPLES, parse
from bids_app.settings.resolve import resolve
from tests import designs
from tests.effect_maps import write_maps


def test_flags_override_analysis_tables_which_override_their_file(tmp_path):
    config = tmp_path / "study.toml"
    config.write_text(
        'folds = 3\nrepeats = 2\nphenotypes = "more.tsv"\n'
        '[[analysis]]\nmodel = "svm"\nFolds = 4\n[[analysis]]\nrandom-seed = 1\n'
    )
    first, second = resolve(parse(["--random_seed", "7"]), config)
    assert (first.model, first.folds, first.repeats, first.random_seed) == ("svm", 4, 2, 7)
    assert (second.model, second.folds, second.random_seed) == ("ridge", 3, 7)
    assert first.phenotypes == (tmp_path / "more.tsv",)


def test_each_decode_set_is_an_analysis():
    analyses = resolve(parse(["--decode", "a", "b", "--decode", "c", "d", "e"]))
    assert [one.decode for one in analyses] == [(("a", "b"),), (("c", "d", "e"),)]


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["in", "out", "grop"], 17, "Did you mean 'group'"),
        (["in", "out"], 64, "usage"),
        (["in", "out", "group", "--permutation", "9"], 64, "Did you mean '--permutations'"),
        (["in", "out", "group", "--model", "ridg"], 64, "Did you mean 'ridge'"),
        (["in", "out", "group", "--folds", "1"], 64, "--folds"),
        (["in", "out", "group", "--include", "site"], 64, "NAME=VALUE"),
        (["in", "out", "participant"], 66, "not a folder"),
    ],
)
def test_mistakes_get_their_exit_code_and_a_remedy(
    words, code, message, capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert main(words) == code
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        (("--features", "ica", "--atlas", "grid"), "--atlas changes nothing without"),
        (("--svm-c", "3"), "--svm-c changes nothing without --model svm"),
        (("--cv", "leave-one-out", "--folds", "3"), "--folds changes nothing"),
        (("--site", "age", "--site", "sex"), "'sex' replaces 'age'"),
        (("--atlas", "grid", "--ica-components", "5", "--target", "age"), None),
        (("--recipe", "stop-signal-ica", "--model", "ridge"), None),
    ],
)
def test_an_option_without_effect_is_pointed_out(command, tiny, tmp_path, options, warning):
    said = command(tiny, tmp_path / "out", "participant", "--dry-run", *options).err
    assert warning in said if warning else "warning" not in said


def test_a_name_that_fits_in_no_file_name_is_refused(command, tiny, tmp_path):
    refusal = command(tiny, tmp_path / "out", "group", "--name", "x" * 300, expect=64)
    assert "Shorten it" in refusal.err


def test_extraction_options_are_pointed_out_beside_another_tools_features(command, tmp_path):
    root, maps = write_maps(tmp_path / "bids", (1, 1), size=4)
    options = ("--features-dir", maps, "--smoothing-fwhm", "8", "--dry-run")
    assert (
        "--smoothing-fwhm changes nothing" in command(root, tmp_path / "o", "group", *options).err
    )


def test_advice_can_be_pasted_into_a_shell(analyse, tmp_path):
    root, column = tmp_path / "bids", "IQ $(reboot); it's"
    scores = np.random.default_rng(0).normal(size=60) + np.arange(60) % 2
    designs.write_maps(root, designs.noisy_maps(np.random.default_rng(1), scores))
    dataset = designs.write_people(root, group=designs.two_groups(60), **{column: scores})
    warnings = analyse(*dataset, "--audit", column, "--permutations", "0").metrics["warnings"]
    (advice,) = (text.partition(", try ")[2] for text in warnings if column in text)
    assert shlex.split(advice.removesuffix("."))[:2] == ["--covariates", column]


def test_the_help_opens_with_the_common_options_and_lists_every_option_once(capsys):
    assert main(["--help"]) == 0
    text = capsys.readouterr().out
    listed = re.findall(r"^  (--[\w-]+)", text, re.MULTILINE)
    assert listed[:3] == ["--target", "--classes", "--decode"]
    assert [name for name in OPTIONS if listed.count(flag(name)) != 1] == []
    assert "--sessions {average,separate,change}" in text


def test_the_examples_in_the_help_are_valid():
    lines = EXAMPLES.replace("\\\n", " ").splitlines()
    calls = [parse(words[1:]) for line in lines if (words := shlex.split(line, comments=True))]
    assert [call.pop("level") for call in calls] == ["participant", "group", "group"]
    assert [resolve(call)[0].target for call in calls] == [None, "diagnosis", "hamd"]
