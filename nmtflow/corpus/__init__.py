"""From archives and users' files to clean, aligned text."""
