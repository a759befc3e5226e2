"""The GPUs whose best times `Query.gpu` can predict."""

from mage_tui.devices.data_sheets import DATA_SHEETS
from mage_tui.devices.peaks import prediction_for


def known_gpus() -> list[str]:
    return [sheet.key for sheet in DATA_SHEETS]


def check_gpu(name: str) -> None:
    """Raises MageError unless there is a data sheet for it."""
    prediction_for(name)
