"""The contract between placement and a model file.

Inputs: `features`, float32 [jobs, sites, FEATURES], and `kinds`, int32 [jobs, sites].
Output: `scores`, float32 [jobs, FIRST_SITE + sites]. Higher is better.
"""

SCHEMA = "1"
SCHEMA_KEY = "edgebroker.schema"
VERSION_KEY = "edgebroker.version"

WINDOW = 64
OPTIONS_PER_TIER = 2
OPTIONS = 3 * OPTIONS_PER_TIER
FEATURES = 42

# A kind is 0 for padding, or 1 + (tolerance * 3 + tier) * 2 + (1 if the site has room).
PADDING = 0
KINDS = 19

RANK, HOLD, FIRST_SITE = range(3)
SCORES = FIRST_SITE + OPTIONS
# By tolerance: the largest weight that the built-in flow controller gives a layer, in a model's units.
FEEDBACK_BOUNDS = (22.0, 14.0, 6.0)
