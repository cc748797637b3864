"""The exceptions that sparkvec raises deliberately."""


class SparkvecError(Exception):
    """An error that the user can fix. The message names the cause and the remedy."""


class DivergedError(SparkvecError):
    """The loss or the weights grew without bound."""

    @classmethod
    def from_rate(cls, rate: float, epoch: int | None = None) -> DivergedError:
        epoch_text = "" if epoch is None else f" in epoch {epoch + 1}"
        return cls(f"Training diverged{epoch_text}, and no vectors were saved. Lower --rate, which was {rate:g}.")


class LockLostError(SparkvecError):
    """A newer driver has acquired the run directory's lock."""
