"""One small reader for each source of facts about this machine. None means that the source has no answer."""
