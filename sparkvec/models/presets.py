"""The defaults for item logs. docs/recommendations.md gives the reasons and the measurements."""

from typing import Any

from sparkvec.config import Settings
from sparkvec.numerics.layout import Int64Array

MIN_EPOCH_COUNT = 5
MAX_EPOCH_COUNT = 20
UPDATES_PER_ITEM = 250
MIN_TRAINED_TOKEN_COUNT = 20_000_000


def get_preset_settings(settings: Settings) -> dict[str, Any]:
    """The defaults of `settings.preset` that apply to the model and the loss of `settings`."""
    if settings.preset != "items":
        return {}
    defaults: dict[str, Any] = {"min_count": 1, "init_weight": 3.0}  # many epochs would overfit a small refresh
    if settings.input_format != "counts":
        defaults |= {"max_repeats": 5, "skip_singletons": True}
    if settings.model == "glove":
        return defaults
    is_unordered = settings.group_by and not settings.order_by
    defaults |= {"sample": 0, "window": 10, "window_mode": "row" if is_unordered else "forward"}
    defaults["max_basket_size"] = 64
    if settings.loss != "hierarchical":
        defaults |= {"keep_output": True, "embedding": "sum"}
    if (settings.model, settings.loss) == ("skipgram", "negative"):
        defaults |= {"negative": 11, "rate": 0.05, "weight_decay": 1.0}
    return defaults


def derive_preset_settings(settings: Settings, counts: Int64Array) -> dict[str, Any]:
    """The defaults of `settings.preset` that depend on each item's count in the corpus."""
    if settings.preset != "items" or settings.epochs is not None or settings.model == "glove":
        return {}
    token_budget = max(UPDATES_PER_ITEM * int((counts > 0).sum()), MIN_TRAINED_TOKEN_COUNT)
    return {"epochs": min(max(round(token_budget / int(counts.sum())), MIN_EPOCH_COUNT), MAX_EPOCH_COUNT)}
