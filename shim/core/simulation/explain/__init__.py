"""Why things are as they are, from the diagnoses of the rules themselves."""
