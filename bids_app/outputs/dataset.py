"""The files that make the output folder a BIDS derivative dataset."""

import json
from pathlib import Path

from bids_app import __version__
from bids_app.core.errors import CannotWriteError
from bids_app.outputs.atomic import write_json, write_text
from bids_app.outputs.names import BIDSIGNORE

NAME = "fmripredict"


def made_by_us(root: Path) -> bool:
    try:
        description = json.loads((root / "dataset_description.json").read_text(encoding="utf-8"))
        return description["GeneratedBy"][0]["Name"] == NAME
    except (OSError, ValueError, LookupError, TypeError):
        return False


def check_output_dir(output_dir: Path, bids_dir: Path) -> None:
    """Refuse a folder that is, or lies in, somebody else's dataset."""
    output, source = output_dir.resolve(), bids_dir.resolve()
    if output.is_relative_to(source) and source / "derivatives" not in output.parents:
        raise CannotWriteError(
            f"{output_dir} lies in the input dataset. Choose a folder outside it, or "
            f"{bids_dir / 'derivatives' / NAME}."
        )
    if (output / "dataset_description.json").exists() and not made_by_us(output):
        raise CannotWriteError(f"{output_dir} holds another dataset. Choose an empty folder.")


def describe_dataset(output_dir: Path) -> None:
    """Write the shared files. Their content is the same for every call, so jobs may race."""
    write_json(
        output_dir / "dataset_description.json",
        {
            "Name": "fmripredict features and predictions",
            "BIDSVersion": "1.10.0",
            "DatasetType": "derivative",
            "GeneratedBy": [{"Name": NAME, "Version": __version__}],
        },
    )
    write_text(output_dir / ".bidsignore", "\n".join(BIDSIGNORE) + "\n")
