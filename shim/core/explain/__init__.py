"""Why things are as they are, from the verdicts of the rules themselves."""
