"""The `rmworld` command."""
