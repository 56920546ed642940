"""Where the truth is kept: Redis for a deployment, SQLite on one laptop."""
