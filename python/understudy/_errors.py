"""What `activate()` raises."""


class ActivationError(RuntimeError):
    """Understudy could not be activated."""


class TooLateError(ActivationError):
    """The process has already done something that activating would have had to come before."""
