"""The log format of the three services: lines for people, or one JSON object a line."""

import json
import logging
import os
from datetime import UTC, datetime

LEVEL_VARIABLE = "EDGEBROKER_LOG"
FORMAT_VARIABLE = "EDGEBROKER_LOG_FORMAT"


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            # The message before its values were filled in, which is the same for each event of a kind.
            "event": str(record.msg),
            "values": record.args,
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)


def start_logging() -> None:
    level = logging.getLevelNamesMapping().get(os.environ.get(LEVEL_VARIABLE, "").upper(), logging.INFO)
    handler = logging.StreamHandler()
    if os.environ.get(FORMAT_VARIABLE, "").lower() == "json":
        handler.setFormatter(_JsonFormatter())
    logging.basicConfig(level=level, format="%(asctime)s %(levelname)s %(message)s", handlers=[handler])
