import pytest

from sparkvec import Vectors


@pytest.mark.parametrize(
    ("word", "keys", "suggestions"),
    [
        ("sun", ["sunday", "sun-dried", "moon-n", "sun-n"], "'sun-n', 'sun-dried'"),
        ("sun", ["/c/en/sun", "tsun", "en/Sun", "en/moon"], "'en/Sun', '/c/en/sun'"),
        ("Sun", ["sun_NOUN", "sun"], "'sun', 'sun_NOUN'"),
        ("солнце", ["солнце_NOUN", "луна_NOUN"], "'солнце_NOUN'"),
        ("Москва", ["москва", "мост"], "'москва'"),
    ],
)
def test_unknown_word_error_suggests_affixed_keys_and_case_variants(word, keys, suggestions):
    with pytest.raises(KeyError, match=f"Did you mean {suggestions}"):
        Vectors(keys, [[1]] * len(keys))[word]
