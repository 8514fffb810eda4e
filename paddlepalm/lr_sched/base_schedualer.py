"""The contract for a schedule, in the original's spelling."""

from palm.errors import PalmError


class Schedualer:
    def share(self, step: int) -> float:
        """The share of `lr` for the update that follows `step` finished ones."""
        raise PalmError(
            f"{type(self).__name__} must define share(step), which returns the share of `lr` as a "
            "number. Schedules written with paddle.fluid cannot run."
        )
