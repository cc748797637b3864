"""From a log of events to sequences of items."""
