"""One module for each file format, with `read_file` and `write_file`. Each is imported when a file needs it."""
