"""`edgebroker reproduce`."""

from trainer.reproduce.placement.command import placement
from trainer.reproduce.scenarios.command import scenarios

COMMANDS = {"placement": placement, "scenarios": scenarios}
