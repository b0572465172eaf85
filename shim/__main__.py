"""`python -m shim`."""

from shim.cli.main import main

main()
