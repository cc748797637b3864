"""Every setting, declared once. Flags, TOML keys, ML params, docstrings and the settings page derive from these.

Defaults and rules that depend on the model are in its trainer, and `models.registry.resolve_settings` applies them.
"""

from sparkvec.config.corpus_settings import CORPUS_SETTING_NAMES, VOCABULARY_SETTING_NAMES, CorpusSettings
from sparkvec.config.parsing import convert_validation_error, normalize_keys, parse_settings, read_toml
from sparkvec.config.training_settings import CACHE_KEY_SETTING_NAMES, Settings, get_implied_value

__all__ = [
    "CACHE_KEY_SETTING_NAMES",
    "CORPUS_SETTING_NAMES",
    "VOCABULARY_SETTING_NAMES",
    "CorpusSettings",
    "Settings",
    "convert_validation_error",
    "get_implied_value",
    "normalize_keys",
    "parse_settings",
    "read_toml",
]
