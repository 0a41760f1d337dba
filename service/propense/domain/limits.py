"""Limits on what a client may send. docs/api.md states them."""

HEAD_BYTES = 64 * 1024  # a request's first line and its headers
BODY_BYTES = 2 * 1024 * 1024
PUBLIC_BODY_BYTES = 64 * 1024  # with a public key
ARMS = 5_000  # configured in an experiment, or candidates in one request
CATALOGUE = 50_000  # arms configured for a trained model; one in the model file has no limit
MODEL_BYTES = 256 * 1024 * 1024
ITEMS = 2_000_000  # in a catalogue
FILTER_TERMS, FILTER_VALUES, LIKE = 16, 1_000, 50
SLOTS = 50
DECISION_BYTES = 4 * 1024 * 1024  # of the arms, features and probabilities that a page stores
BATCH = 1_000
METRICS = 32
CAPS = 30
REWARDS = 1_000  # that one decision takes, those for metrics included
REMEMBERED_ARMS = 100_000  # past this, the arm that has gone unplayed longest is forgotten
# In a context, or in one arm's features. A list of tags or a vector is one field.
FIELDS = 1_024
NUMBERS = 8_192  # and as many tags
DEPTH = 8
ID_LENGTH = 256  # arm ids, keys and field names
TEXT_LENGTH = 65_536  # a text value in a context or in features
EXAMPLE_ID_LENGTH = 4_096
IN_FLIGHT = 1_024  # requests to /choose and /reward that one worker holds at a time
IN_FLIGHT_BYTES = 64 * 1024 * 1024
BACKLOG = 2_048  # connections that wait to be accepted
REQUEST_TIMEOUT_S = 30.0
# Longer than load balancers keep an idle connection, so that they never reuse a closed one.
KEEP_ALIVE_S = 620
TAUGHT_ROWS = 10_000_000  # that one experiment remembers, so as to count none twice
EXAMPLE_WEIGHT = 1e6  # the rows that one taught row may stand for
KEYS_SAMPLED = 100_000  # whose sides are kept, to tell who lost a reward that came late by key
VERSIONS = 10_000  # of one experiment's configuration; the oldest go first
VERSION_BYTES = 16 * 1024 * 1024  # in all, unless that leaves fewer than these:
LEAST_VERSIONS = 10
AUDIT_EVENTS = 100_000
NAME_LENGTH = 64
REWARD_MAGNITUDE = 1e12
WINDOW_S = 180 * 24 * 3600
MOVE_AFTER_S = 480.0  # the age at which an open decision leaves Redis, by default
EVENT_NAME_LENGTH = 128
EVENT_NAMES = 32  # that one experiment's reward and metrics name
UNIT_EVENTS = 10_000  # the latest, which a unit's record keeps
UNIT_ITEMS = 10_000  # the latest different ones, for each name of event
REMEMBERED_ITEMS = 5_000  # in place of REMEMBERED_ARMS, on a catalogue
HISTORY_DAYS = 400  # for which it keeps them
MERGED_IDS = 100  # of one person
