"""The web dashboard: its files, and the paged lists that only it reads."""
