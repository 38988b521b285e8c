"""File-in, file-out jobs and their records."""
