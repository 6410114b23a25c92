"""Messages, exit codes, output paths and formats."""
