"""What every run that is read leaves for quality control: its mean image, mask and motion."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bids_app.core.columns import Voxels
from bids_app.core.findings import ResultTable
from bids_app.inputs.bold import Bold
from bids_app.inputs.confounds import MOTION
from bids_app.inputs.runs import RunData
from bids_app.outputs.writer import Writer
from bids_app.workflows.families.base import Family


@dataclass(frozen=True)
class QualityFamily(Family):
    name: ClassVar[str] = "quality"

    def extract(self, data: RunData, bold: Bold, writer: Writer) -> None:
        everywhere = Voxels(data.grid, np.arange(data.grid.size))
        writer.image("mean", everywhere, bold.mean, "Mean of all volumes, unsmoothed.")
        writer.about({}, Type="Brain").image(
            "mask", data.mask, np.ones(len(data.mask), dtype=bool), "The run's brain mask."
        )
        if data.confounds is None or (displacement := data.confounds.displacement) is None:
            return
        columns = {"framewise_displacement": displacement}
        if (motion := data.confounds.motion) is not None:
            columns |= dict(zip(MOTION, motion.T, strict=True))
        writer.table("motion", ResultTable(columns, "Head motion, in millimetres and radians."))
