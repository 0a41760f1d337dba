"""Format 1 of the decision log. docs/log-format.md describes it for users."""

import pyarrow as pa

FORMAT_VERSION = 1

# Keys of each file's Parquet metadata.
FORMAT_KEY = b"propense.format"
EXPERIMENT_KEY = b"propense.experiment"
CLOSED_THROUGH_KEY = b"propense.closed_through"
CATALOGUE_PREFIX = b"propense.catalogue."  # then a digest

TIMESTAMP = pa.timestamp("us", tz="UTC")

# The experiment is a folder name and not a column: Arrow refuses a dataset that has it as both.
_COLUMNS: dict[str, pa.DataType] = {
    "decision_id": pa.string(),
    "timestamp": TIMESTAMP,
    "policy": pa.string(),
    "version": pa.int64(),
    "key": pa.string(),
    "context": pa.string(),
    "arms": pa.list_(pa.string()),
    "probabilities": pa.list_(pa.float64()),
    "arm": pa.string(),
    "propensity": pa.float64(),
    "reward": pa.float64(),
    "rewarded": pa.bool_(),
    "arm_features": pa.string(),
    "policy_parameters": pa.string(),
    "floor": pa.float64(),
    "reward_low": pa.float64(),
    "reward_high": pa.float64(),
    "closed_at": TIMESTAMP,
    "model": pa.string(),
    "catalogue": pa.string(),
    "other_probability": pa.float64(),
    "challenger": pa.string(),
    "challenger_model": pa.string(),
    "challenger_share": pa.float64(),
    "champion_propensity": pa.float64(),
    "challenger_propensity": pa.float64(),
}
SCHEMA = pa.schema(_COLUMNS)
# Null unless a trained model or a challenger took part in the decision.
SPECIAL_COLUMNS = SCHEMA.names[SCHEMA.names.index("model") :]
