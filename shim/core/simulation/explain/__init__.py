"""Why things are as they are, from the diagnoses of the plugins themselves."""
