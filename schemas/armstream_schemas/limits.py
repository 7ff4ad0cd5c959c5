"""Limits on what users send. Past one, a record is dead-lettered and a file is refused."""

RECORD_BYTES = 256 * 1024
KEY_BYTES = 16 * 1024
NESTING = 32
# An id, a unit, an item or a reward's id, in bytes of UTF-8.
ID_BYTES = 256
# The name of an experiment, an arm, a feature or a source, in characters.
NAME_CHARS = 200
REWARD_SIZE = 1e15
REWARDS_PER_DECISION = 1_000
# 1973 in milliseconds, and the year 5138 in seconds. So a time in seconds falls below it.
EARLIEST_TIME = 10**11

EXPERIMENTS = 10_000
EXPERIMENT_BYTES = 900_000
EXPERIMENT_FILE_BYTES = 16 * 1024 * 1024
ARMS = 2_000
RETIRED_ARMS = 1_000
# An arm's value as JSON, all the values of one ranking together, and a value's levels.
VALUE_BYTES = 64 * 1024
RANKING_VALUE_BYTES = 256 * 1024
VALUE_NESTING = 20
ACTIONS = 4
FEATURES = 128
CATEGORIES = 256
# The vectors among an experiment's features and arm features, and the numbers in one.
VECTORS = 8
VECTOR_LENGTH = 4_096
POSITIONS = 50
VOIDED_PERIODS = 200
METRICS = 32
METRIC_NAME_CHARS = 64
# For each experiment with `per_item`. Past it, those that have been quiet longest are forgotten.
ITEMS = 10_000_000

# An experiment's history: its entries, their definitions together, and all of it when compressed.
HISTORY_ENTRIES = 100
HISTORY_BYTES = 16 * 1024 * 1024
PACKED_HISTORY_BYTES = 980_000
# How many deleted experiments keep their history.
DELETED_HISTORIES = 1_000
MESSAGE_CHARS = 2_000

SOURCES = 100
SOURCE_EXPERIMENTS = 1_000
EXPRESSION_CHARS = 2_000
SOURCE_RECORD_BYTES = 1024 * 1024
