"""XCP-D's maps of ALFF and ReHo, found by their BIDS names."""

from collections.abc import Sequence

from bids_app.core.errors import ExpectedError, UsageError
from bids_app.core.samples import Block
from bids_app.features import maps
from bids_app.features.base import Family, Request
from bids_app.inputs.discovery import Run
from bids_app.inputs.selection import choose_template
from bids_app.outputs.store import FeatureStore, StoredFile


class LocalMeasureFamily(Family):
    """One map for each run. The family's name is the measure's in the files' names."""

    gives_maps = True
    screened = True

    def why_not_applicable(self, runs: Sequence[Run]) -> ExpectedError:
        return UsageError(
            f"{self.name} maps are made by XCP-D. Run the group level on its output, with "
            f"--features {self.name}."
        )

    def find(self, store: FeatureStore) -> list[StoredFile]:
        # Older releases have the measure as the suffix.
        return store.find(self.name, "boldmap", stat=self.name) or store.find_foreign(
            rf"_{self.name}(\.dscalar\.nii|\.nii(\.gz)?)"
        )

    def select_files(self, files: Sequence[StoredFile]) -> list[StoredFile]:
        if self.design.conditions:
            raise UsageError(f"--decode needs a map of each condition, which {self.name} lacks.")
        in_space = choose_template(files, self.settings.space)
        # XCP-D also writes a smoothed copy, which --bids-filter-file can choose instead.
        unsmoothed = [file for file in in_space if file.entities.get("desc") != "smooth"]
        return maps.prefer_combined(unsmoothed or in_space, self.settings)

    def load(self, request: Request) -> dict[str, Block]:
        return maps.load_maps(self.name, {self.name: request.files_by_row()}, request)


class AlffFamily(LocalMeasureFamily):
    name = "alff"


class RehoFamily(LocalMeasureFamily):
    name = "reho"
