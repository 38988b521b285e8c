class IntonacoError(ValueError):
    """An error that the user can correct. The message is one sentence that names the cause."""
