"""The colours and labels that all figures share."""

from collections.abc import Iterable

# Okabe and Ito's colours, which remain distinguishable with colour blindness.
COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000", "#999999")


def format_label(label: object, max_length: int = 28) -> str:
    """`label`, shortened to `max_length`, with no character that SVG forbids."""
    text = "".join(character if character.isprintable() else "\ufffd" for character in str(label))
    return text if len(text) <= max_length else f"{text[: max_length // 2 - 1]}…{text[-max_length // 2 :]}"


def assign_colors(labels: Iterable[str]) -> dict[str, str]:
    return {label: COLORS[index % len(COLORS)] for index, label in enumerate(labels)}
